"""Comparing, sorting and parsing the names of classes, domains, splits and files."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache

from msda_dist.errors import InputError, unknown

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "crossval"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_NUMBER = re.compile(r"(^|[-_.])(0\d{2,})$")
_SHARD_DIGITS = 5
_PLACEHOLDERS = frozenset(
    {"na", "n/a", "#n/a", "<na>", "nan", "null", "-1", "?"}
    | {"no_label", "no label", "no-label", "nolabel", "unlabelled", "unlabeled"}
)


@lru_cache(2**16)
def name_key(name: str) -> str:
    """Names with the same key count as one name. Letter case and Unicode form are ignored."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold()).strip()


def loose_key(name: str) -> str:
    """Like `name_key`, but also ignores spaces and punctuation: `Back Pack` is `backpack`."""
    return re.sub(r"[\W_]+", "", name_key(name))


def natural_order(name: str) -> tuple[str, str]:
    """A sort key for alphabetical order, in which 2 comes before 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name_key(name)), name_key(name)


def commonest_spellings(names: Iterable[str]) -> dict[str, str]:
    """Map each `name_key` to its most frequent spelling."""
    counts = Counter(names)
    return {name_key(name): name for name in sorted(counts, key=lambda n: (counts[n], n))}


def clean_name(name: str) -> str:
    """Return the name in composed Unicode, and as valid text even if the disk's bytes are not."""
    return unicodedata.normalize("NFC", name.encode(errors="replace").decode())


def label_text(written: str) -> str | None:
    """Tidy a label, or return None if it is empty. pandas may write the label 1 as 1.0."""
    return re.sub(r"^(-?\d+)\.0$", r"\1", clean_name(written.strip())) or None


def is_placeholder(label: str) -> bool:
    """Whether tools write this where there is no label. `none` and `unknown` are often classes."""
    return name_key(label) in _PLACEHOLDERS


def whole_number(label: str) -> int | None:
    match = re.fullmatch(r"([+-]?[0-9]{1,18})(\.0*)?", label.strip())
    return int(match[1]) if match else None


def domain_and_split(stem: str) -> tuple[str, str | None]:
    """Parse a file's name, such as `art_painting_crossval_kfold` or `site-train-000012`.

    Without a split's name, a number is part of the domain's name, as in `site_001`.
    """
    words = re.split(r"([-_. ]+)", _NUMBER.sub("", clean_name(stem)).removesuffix("_kfold"))
    for position in reversed(range(0, len(words), 2)):
        if split := SPLITS.get(words[position].lower()):
            others = words[: max(position - 1, 0)] + words[position + 1 :]
            return "".join(others).strip("-_. "), split
    return clean_name(stem).removesuffix("_kfold"), None


def is_numbered(stem: str) -> bool:
    return _NUMBER.search(stem) is not None


def without_shard_number(stem: str, is_present: Callable[[str], bool]) -> str:
    """Strip a shard's number, which counts from 0 or has many digits, unlike `site_001`.

    `is_present` says whether a file with another stem lies beside this one.
    """
    if match := _NUMBER.search(stem):
        digits = len(match[2])
        if digits >= _SHARD_DIGITS or is_present(stem[:-digits] + "0" * digits):
            return stem[: match.start()]
    return stem


def parse_domain_names(text: str, domains: Collection[str], option: str) -> tuple[str, ...]:
    """`a,b` names two domains, unless one has just that name."""
    names = [text] if text in domains else sorted({each.strip() for each in text.split(",")} - {""})
    for name in names or [text]:
        if name not in domains:
            raise InputError(f"{option}: " + unknown("domain", name, domains))
    if len(names) > 1 and ",".join(names) in domains:
        raise InputError(f"{option}: '{','.join(names)}' is a domain too. Rename it.")
    return tuple(names)
