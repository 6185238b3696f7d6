"""When two names are one: of classes, domains, splits and files."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "crossval"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@lru_cache(2**16)
def name_key(name: str) -> str:
    """Names with one key are one name: letter case and Unicode form do not count."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold()).strip()


def loose_key(name: str) -> str:
    """Nor do spaces and signs: `Back Pack` is `backpack`."""
    return re.sub(r"[\W_]+", "", name_key(name))


def natural_order(name: str) -> tuple[str, str]:
    """Alphabetical, with 2 before 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name_key(name)), name_key(name)


def commonest_spellings(names: Iterable[str]) -> dict[str, str]:
    """By key."""
    counts = Counter(names)
    return {name_key(name): name for name in sorted(counts, key=lambda n: (counts[n], n))}


def typed(name: str) -> str:
    """A name as users type it: composed, and valid even if the disk's bytes are not."""
    return unicodedata.normalize("NFC", name.encode(errors="replace").decode())


def label_text(written: str) -> str | None:
    """pandas writes a column of whole numbers with gaps as 1.0."""
    return re.sub(r"^(-?\d+)\.0$", r"\1", typed(written.strip())) or None


def domain_and_split(stem: str) -> tuple[str, str | None]:
    """From a file's name, such as `art_painting_crossval_kfold` or `site-train-000012`."""
    words = re.split(r"([-_. ]+)", re.sub(r"(^|[-_.])0\d{2,}$|_kfold$", "", typed(stem)))
    for place in reversed(range(0, len(words), 2)):
        if split := SPLITS.get(words[place].lower()):
            return "".join(words[: max(place - 1, 0)] + words[place + 1 :]).strip("-_. "), split
    return "".join(words), None
