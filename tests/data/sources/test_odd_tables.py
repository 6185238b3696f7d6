"""Tables whose cells or sizes are not what a label table's should be."""

import csv
import json
import os
from pathlib import Path

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from msda_dist.data.building.pipeline import Reading, build_shards
from msda_dist.errors import InputError
from tests.pictures import dot, stored


def table(labels, name="in/labels.csv", header=("path", "label"), **columns):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    for shade in range(len(labels)):
        dot(Path(name).with_name(f"{shade}.png"), shade)
    paths = [f"{shade}.png" for shade in range(len(labels))]
    rows = [[*header, *columns], *zip(paths, labels, *columns.values(), strict=True)]
    if name.endswith(".jsonl"):
        lines = (json.dumps(dict(zip(rows[0], row, strict=True))) for row in rows[1:])
        Path(name).write_text("\n".join(lines))
    elif name.endswith(".xlsx"):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(name)
    else:
        with Path(name).open("w", newline="") as file:
            csv.writer(file).writerows(rows)


@pytest.mark.parametrize(
    "cell", ["dent|chip", "dent; rust", "dent, chip", "Dent chip", "dent+chip", "['a', 'b']"]
)
def test_cells_of_several_labels_are_refused_unless_kept(cell):
    table(["dent", "chip", cell])
    with pytest.raises(InputError, match=r"2\.png has several labels"):
        build_shards("in", "out")
    assert cell in build_shards("in", "out", reading=Reading(keep_labels=[cell])).manifest.classes


@pytest.mark.parametrize(
    "labels",
    [
        ["apple|healthy", "apple|scab", "pear|healthy"],
        ["tench, Tinca tinca", "dog", "hot dog"],
        ["baseball", "bat", "baseball bat", "cat", "dog", "eel"],
    ],
)
def test_names_that_only_look_like_lists_are_classes(labels):
    table(labels)
    assert set(build_shards("in", "out").manifest.classes) == set(labels)


@pytest.mark.parametrize("name", ["labels.csv", "labels.xlsx", "labels.jsonl"])
def test_a_line_break_in_a_label_is_named(name):
    table(["cat", "good part\nsecond line"], f"in/{name}")
    line = 2 if name.endswith(".jsonl") else 3
    with pytest.raises(InputError, match=f"line {line}, has a label that holds a line break"):
        build_shards("in", "out")


@pytest.mark.parametrize("nested", ["[" * 600 + "1" + "]" * 600, '{"a":' * 600 + "1" + "}" * 600])
def test_a_nested_label_is_refused_and_a_nested_remark_is_not(nested):
    table(["cat"], "in/labels.jsonl", remark=["NESTED"])
    text = Path("in/labels.jsonl").read_text()
    Path("in/labels.jsonl").write_text(text.replace('"NESTED"', nested))
    assert build_shards("in", "out").manifest.classes == ("cat",)
    Path("in/labels.jsonl").write_text(text.replace('"cat"', nested))
    with pytest.raises(InputError, match="has several labels"):
        build_shards("in", "again")


@pytest.mark.parametrize("name", ["in/labels.csv", "in/north/labels.csv"])
def test_a_column_of_confidences_does_not_make_labels_predictions(name):
    table(["cat", "dog"], name, confidence=[0.9, 1])
    assert build_shards("in", "out").manifest.classes == ("cat", "dog")


def test_our_own_predictions_are_no_labels_and_a_table_like_them_is_asked_about():
    table(["cat", "dog"], header=("path", "class"), confidence=["0.912345", "1.000000"])
    assert build_shards("in", "out").manifest.classes == ()
    table(["cat", "dog"], header=("path", "class"), confidence=["high", "low"])
    with pytest.raises(InputError, match="--label-column class"):
        build_shards("in", "again")
    build_shards("in", "again", reading=Reading({"label": "class"}))
    assert [each[2] for each in stored("again")] == ["cat", "dog"]


@pytest.mark.parametrize(("column", "shown"), [("patient_id", "patient_id"), ("a b", "'a b'")])
def test_a_column_whose_values_repeat_is_offered_as_the_group(column, shown):
    table(["cat", "dog"] * 3, **{"id": range(6), "sex": "fmfmfm", column: "AABBCC"})
    assert f"--group-column {shown}." in str(build_shards("in", "out").notes).replace("\\'", "'")
    notes = build_shards("in", "again", reading=Reading({"group": column})).notes
    assert "--group-column" not in str(notes)


@pytest.mark.parametrize("name", ["in/labels.csv", "in/north/labels.csv"])
@pytest.mark.parametrize("listed", ["/data/upload/3/1a2b3c4d-part 7.png", "part%207.png"])
def test_a_name_that_is_not_there_is_shown_beside_the_nearest(name, listed):
    for shade in range(5, 9):
        dot(Path(name).parent / f"images/part {shade}.png", shade)
    Path(name).write_text(f"path,label\n{listed},cat")
    with pytest.raises(InputError, match=rf"listed:  {listed}\n  nearest: \S*images/part 7\.png"):
        build_shards("in", "out")


def test_a_workbook_past_the_limits_is_refused():
    table(["cat"], "in/labels.xlsx")
    book = openpyxl.load_workbook("in/labels.xlsx")
    book.active["XFD1048576"] = "stray"
    book.save("in/labels.xlsx")
    with pytest.raises(InputError, match="reaches to XFD1048576"):
        build_shards("in", "out")
    os.truncate("in/labels.xlsx", 2**30 + 1)
    for source in "in", "in/labels.xlsx":
        with pytest.raises(InputError, match="above the limit"):
            build_shards(source, "out")


@pytest.mark.parametrize(("rows", "length"), [(2_000_000, 4000), (40_000_000, 1)])
def test_a_small_parquet_file_that_unpacks_past_the_limit_is_refused(rows, length):
    column = pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, "int8"), rows), ["x" * length])
    parquet.write_table(pa.table({"path": column}), "a.parquet", store_schema=False)
    with pytest.raises(InputError, match="unpack to more than the limit"):
        build_shards("a.parquet", "out")


@pytest.mark.parametrize(
    "about",
    ["[]", "{", '{"info": 3}', '{"info": {"features": {"label": {"names": 3}}}}', "[" * 5000],
    ids=lambda about: about[:12],
)
def test_damaged_metadata_in_a_parquet_file_is_refused(about):
    data = pa.table({"path": ["0.png"], "label": [0]})
    parquet.write_table(data.replace_schema_metadata({"huggingface": about}), "a.parquet")
    with pytest.raises(InputError, match="`huggingface` metadata"):
        build_shards("a.parquet", "out")
