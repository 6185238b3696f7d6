"""The manual is true: its links lead somewhere, its commands parse, and the quick ones run.

A block of code is run if the line before it is `<!-- run -->`.
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from benchmarks import tables
from msda_dist.cli import main, parse
from msda_dist.config.resolving import config_from_words
from msda_dist.studies.spec import read_spec
from tests.jobs import ROOT, result_of, tiny, train
from tests.pictures import draw_domains

PAGES = {page: page.read_text() for page in tables.PAGES}
SMALL = [
    "data.image_size=16",
    "train.steps=4",
    "model.backbone=small_cnn",
    "tracking.enabled=false",
]


def blocks(text, language, before=""):
    return re.findall(rf"{before}```{language}\n(.*?)```", text, re.S)


def commands(block):
    """The arguments of `msda`, from each line that has no placeholder or variable."""
    for line in block.replace("\\\n", " ").splitlines():
        line = re.sub(r"^torchrun .*-m msda_dist\.?", "msda ", line).partition("  #")[0]
        if line.startswith("msda ") and not re.search(r"[…$[]|RECIPE", line):
            yield shlex.split(line.removesuffix(">&2"))[1:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = page.parent / file if file else page
        assert path.exists()
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_command_has_valid_flags_and_keys():
    for folder in "examples", "tune":
        shutil.copytree(ROOT / folder, folder)
    Path("threshold.yaml").write_text(blocks(PAGES[ROOT / "docs/tutorial-paper.md"], "yaml")[0])
    found = [words for text in PAGES.values() for b in blocks(text, "sh") for words in commands(b)]
    assert len(found) > 30, "the pattern has stopped finding them"
    for words, parsed in zip(found, map(parse, found), strict=True):
        if words[0] == "train" and not words[1].endswith("best.yaml"):
            # A dry run needs no shards.
            config_from_words([*parsed.words, *(["data.root=none"] if parsed.dry_run else [])])
        elif words[0] == "tune":
            read_spec(parsed.spec, parsed.words)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "<!-- run -->" in PAGES[p]], ids=lambda p: p.name
)
def test_the_quick_commands_run(page):
    draw_domains(Path("images"), {"photo": 30, "sketch": 30, "new_site": 12})
    for file in list(Path().glob("images/new_site/*/*")):
        file.rename(Path("images/new_site", file.name))
    shutil.copytree(ROOT / "examples", "examples")
    for block in blocks(PAGES[page], "sh", "<!-- run -->\n"):
        for words in commands(block):
            small = SMALL if words[0] in ("train", "adapt") else []
            assert main([*words, *small]) == 0, words


def test_the_method_written_from_nothing_trains(shards):
    Path("mine.py").write_text(blocks(PAGES[ROOT / "docs/writing-a-method.md"], "python")[0])
    train(tiny(shards, "method.name=mine.py"))
    assert result_of()["method"] == "smoothed"


def test_the_study_file_is_valid():
    Path("study.yaml").write_text(blocks(PAGES[ROOT / "docs/studies.md"], "yaml")[0])
    assert read_spec("study.yaml", [])[0].per_method["cmsda"].space
