"""No label is lost, misplaced, or brought back from an older table."""

import json
import shutil
import tempfile
from contextlib import chdir, suppress
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from msda_dist.errors import InputError
from tests.adapt.labelling import LabelledSite, rows_of, write_table
from tests.pictures import CLASSES


@pytest.fixture
def site():
    return LabelledSite()


def as_released(site):
    """Its sample as earlier releases listed it: by number alone, and with no content id."""
    record, rows = json.loads((site.out / "sample.json").read_text()), []
    for number, listed in enumerate(record["listed"], 1):
        path = f"sample/{number:03d}.png"
        (site.out / listed["path"]).rename(site.out / path)
        rows.append({"path": path, "label": "", "original": listed.pop("original")})
        listed["path"] = path
    (site.out / "sample.json").write_text(json.dumps(record))
    write_table(site.out / "sample.csv", rows)
    return site


@pytest.mark.parametrize(
    ("columns", "place"),
    [
        (["path", "label", "original", "content_id"], "b/out/sample.csv"),
        (["path", "label", "original", "content_id"], "a/out/sample.csv"),
        (["path", "label", "original", "content_id"], "mine.csv"),
        (["path", "label"], "mine.csv"),
    ],
)
def test_another_sites_table_is_refused_though_its_images_have_our_names(site, columns, place):
    site.run(site.by_path({0: "cat"}))
    theirs = rows_of(LabelledSite("b", seed=1).filled_in({0: "dog", 1: "dog"}))
    write_table(place, [{column: row[column] for column in columns} for row in theirs])
    with pytest.raises(InputError, match="is not an image of 'site'"):
        site.run(Path(place))
    assert site.labels == {0: "cat"}


def test_so_is_one_without_ids_that_lies_beside_its_images_or_could_be_anyones(site):
    other = as_released(LabelledSite("b", seed=1))
    as_released(site)
    for table, expected in [
        (other.filled_in({0: "dog"}), "another site's table"),
        (other.by_path({0: "dog"}, other.source / "labels.csv"), "another site's table"),
        (write_table("x.csv", [{"path": "sample/001.png", "label": "dog"}]), "whose this is"),
    ]:
        with pytest.raises(InputError, match=expected):
            site.run(table)
    assert site.run(site.filled_in({1: "eel"}, "copy.csv")) == {1: "eel"}


def test_a_file_is_never_read_again_unless_it_is_given(site):
    site.run(site.by_path({0: "cat"}))
    site.by_path({0: "dog", 1: "dog"})
    assert site.run() == {0: "cat"}
    Path("mine.csv").unlink()
    assert site.run() == {0: "cat"}


def test_renamed_images_keep_their_labels_under_the_same_command(site):
    site.filled_in({3: "eel"})
    labels = site.run(table := site.by_path({0: "cat", 1: "dog", 2: "dog"}))
    site.swap_names(0, 1)
    site.swap_names(3, 4)
    site.rename(2, "new.png")
    assert site.run(table) == site.run() == labels
    site.filled_in({4: "cat"})
    assert site.run() == labels | {4: "cat"}


def test_a_correction_outlasts_the_table_that_it_corrected(site):
    site.run(table := site.by_path({0: "cat", 1: "cat"}))
    site.filled_in({0: "dog"})
    assert site.run(table) == {0: "dog", 1: "cat"}
    assert site.said[0].startswith("Labels: 0 added, 1 changed, 0 withdrawn")
    log = (site.out / "labels.jsonl").read_bytes()
    assert site.run(table) == {0: "dog", 1: "cat"} and "newer labels hold" in site.said[1]
    assert (site.out / "labels.jsonl").read_bytes() == log
    assert site.run(shutil.copy(table, Path("copy.csv"))) == {0: "dog", 1: "cat"}
    assert site.run(site.by_path({0: "cat", 1: "cat", 2: "eel"})) == {0: "dog", 1: "cat", 2: "eel"}


def test_an_empty_cell_withdraws_only_what_its_own_table_gave(site):
    site.run(site.filled_in({0: "cat", 1: "dog", 2: "eel"}, "first half.csv"))
    labels = site.run(site.filled_in({3: "cat", 4: "dog", 5: "eel"}, "second half.csv"))
    assert len(labels) == 6 and "keep the labels" in site.said[1]
    assert site.run(site.filled_in({3: "cat", 4: "dog", 5: "eel"}, "first half.csv")) == labels
    assert 5 not in site.run(site.filled_in({3: "cat", 4: "dog"}, "second half.csv"))
    assert site.said[0].startswith("Labels: 0 added, 0 changed, 1 withdrawn")


def test_a_copy_of_the_sample_with_a_label_cleared_withdraws_it(site):
    site.filled_in({0: "cat", 1: "dog", 2: "eel"})
    site.run()
    assert site.run(site.filled_in({1: ""}, "sample (1).csv")) == site.run() == {0: "cat", 2: "eel"}


def test_deleting_the_table_or_its_rows_loses_nothing(site):
    site.filled_in({0: "cat", 1: "Cannot Tell", 2: "other"})
    labels = site.run()
    assert labels == {0: "cat", 1: "cannot tell", 2: "other"}
    write_table(site.out / "sample.csv", rows_of(site.out / "sample.csv")[1:])
    assert site.run() == labels
    (site.out / "sample.csv").unlink()
    assert site.run() == site.run() == labels


def test_a_fault_in_one_table_takes_nothing_from_either_and_a_damaged_log_is_named(site):
    site.filled_in({0: "cat"})
    with pytest.raises(InputError, match="Unknown class 'dgo'"):
        site.run(site.by_path({1: "dog", 2: "dgo"}))
    assert site.labels == {}
    site.run()
    with (site.out / "labels.jsonl").open("a") as log:
        log.write('{"format_version": 1}\n')
    with pytest.raises(InputError, match="line 3, is damaged"):
        site.run()


def test_a_line_break_may_be_in_a_name_but_an_unclosed_quote_is_refused():
    site = LabelledSite(classes=["two\nlines", "dog"])
    site.rename(0, "a\r\nb.png")
    assert site.run(site.by_path({0: "two\nlines"})) == {0: "two\nlines"}
    Path("open.csv").write_text('path,label,original\n1.png,dog,"site/1.png\n2.png,dog,\n')
    with pytest.raises(InputError, match="line"):
        site.run(Path("open.csv"))


@pytest.mark.parametrize("path", ["../x.png", "sample/../../x.png", "/tmp/x.png", "plan.json"])
def test_the_samples_record_can_name_no_other_file(site, path):
    record = json.loads((site.out / "sample.json").read_text())
    record["listed"][0]["path"] = path
    (site.out / "sample.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match="names a file outside sample/"):
        site.run()


class Killed(BaseException):
    pass


def run_until_killed(site, table, renames):
    """Every file appears by a rename, so these are all the states that a kill can leave."""
    rename, left = Path.replace, iter(range(renames))

    def replace(path, to):
        if next(left, None) is None:
            raise Killed
        return rename(path, to)

    with mock.patch.object(Path, "replace", replace), suppress(Killed):
        site.run(table)


IMAGES = st.integers(0, 3)
SOME_LABELS = st.dictionaries(IMAGES, st.sampled_from([*CLASSES, "other"]), min_size=1)
STEPS = st.one_of(
    st.tuples(st.sampled_from(["type", "give", "give in the page"]), SOME_LABELS),
    st.tuples(st.sampled_from(["clear", "clear in the page", "rename", "swap"]), IMAGES),
    st.tuples(st.sampled_from(["rerun", "give again"]), st.integers(0, 20)),
)


@given(st.lists(st.tuples(STEPS, st.none() | st.integers(0, 2)), min_size=3, max_size=12))
def test_any_history_gives_the_labels_of_a_plain_dictionary(history):
    with tempfile.TemporaryDirectory() as home, chdir(home):
        site, expected, typed, tables, log = LabelledSite(count=4), {}, {}, [], b""
        listed, last_by_path = rows_of(site.out / "sample.csv"), None
        for number, ((step, what), kill) in enumerate(history):
            before, table = dict(expected), None
            if step == "type":
                site.filled_in(what)
                expected |= {n: label for n, label in what.items() if typed.get(n) != label}
                typed |= what
            elif step == "clear" and typed.pop(what, None):
                site.filled_in({what: ""})
                expected.pop(what, None)
            elif step == "give":
                rows = {site.paths[n]: label for n, label in what.items()}
                if last_by_path and (rows == last_by_path[0] or what == last_by_path[1]):
                    continue  # It would be the same table again, under another name.
                table, last_by_path = site.by_path(what, f"{number}.csv"), (rows, what)
                expected |= what
            elif step.endswith("in the page"):
                edits = what if step.startswith("give") else {what: ""}
                when = f"2999-01-01T00:00:{number:02d}Z"
                rows = [listed[n] | {"label": c, "labelled_at": when} for n, c in edits.items()]
                table = write_table(f"{number}.csv", rows)
                given_now = {n: label for n, label in edits.items() if label}
                last_by_path = None, given_now
                expected = {n: c for n, c in expected.items() if n not in edits} | given_now
            elif step == "rename":
                site.rename(what, f"renamed {number}.png")
            elif step == "swap" and what:
                site.swap_names(0, what)
            if step == "give again" and tables:
                table = tables[what % len(tables)]
            elif table:
                tables.append(table)

            if kill is not None:
                run_until_killed(site, table, kill)
                assert site.labels in (before, expected)
            assert site.run(table) == expected
            if (site.out / "labels.jsonl").exists():
                earlier, log = log, (site.out / "labels.jsonl").read_bytes()
                assert log.startswith(earlier)
