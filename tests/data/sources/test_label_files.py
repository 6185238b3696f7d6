"""Label files as the common tools write them."""

import io
import json
import re
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet
from webdataset import TarWriter

from msda_dist.cli import main
from tests.pictures import dot, stored, zip_up

LABELS = ["cat", "dog", "cat", "dog"]
NORTH = [("north", "train", label, shade) for shade, label in enumerate(LABELS)]


@pytest.fixture
def build(capsys):
    def run(*words, source="in", status=0):
        assert main(["shards", "build", source, "--out", "out", "--workers", "1", *words]) == status
        return "".join(capsys.readouterr())

    return run


def frame(folder, name="{}.png"):
    for shade in range(4):
        dot(f"{folder}/{name.format(shade)}", shade)
    return pd.DataFrame({"file_name": map(name.format, range(4)), "label": LABELS})


WRITERS = {
    "metadata.csv": lambda table, path: table.to_csv(path),
    "metadata.jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "metadata.parquet": lambda table, path: table.to_parquet(path),
    "labels.xlsx": lambda table, path: table.to_excel(path, startrow=2, startcol=1, index=False),
}


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("name", WRITERS)
def test_a_table_among_a_domains_images_labels_them(build, name, packed):
    WRITERS[name](frame("in/north", "images/{}.png"), f"in/north/{name}")
    dot("in/south/cat/a.png", 4), dot("in/new/b.png", 5)
    zip_up(Path("in"), "in.zip", "export/")
    assert "Read 6 image(s) (6 .png) and 1 label file(s)." in build(source="in" + ".zip" * packed)
    assert stored("out") == [*NORTH, ("south", "train", "cat", 4), ("new", "train", None, 5)]


def test_rows_without_files_and_files_without_rows_are_both_named(build):
    table = frame("in/north")
    table.loc[3, "file_name"] = "lost.png"
    table.to_csv("in/north/metadata.csv", index=False)
    said = build()
    assert "lost.png: named in in/north/metadata.csv" in said and "in/north/3.png, are not" in said
    assert stored("out") == [*NORTH[:3], ("north", "train", None, 3)]


def test_numbers_that_stand_for_the_folders_leave_the_folders_names(build):
    for shade, label in enumerate(LABELS):
        dot(f"in/north/{label}/{shade}.png", shade)
    rows = (f"{label}/{shade}.png,{shade % 2}" for shade, label in enumerate(LABELS))
    Path("in/north/metadata.csv").write_text("\n".join(["file_name,label", *rows]))
    build()
    assert stored("out") == NORTH


def test_roboflows_flags_in_each_split_of_a_zip(build):
    for shade, (split, flags) in enumerate([("train", "1, 0, 0"), ("valid", "0, 0, 1")]):
        dot(f"in/{split}/a_jpg.rf.{shade}.png", shade), dot(f"in/{split}/b.png", shade + 2)
        rows = f"a_jpg.rf.{shade}.png, {flags}\nb.png, 0, 1, 0"
        Path(f"in/{split}/_classes.csv").write_text(f"filename, cat, Unlabeled, dog\n{rows}")
    zip_up(Path("in"), "north.zip")
    build(source="north.zip")
    assert [each[:3] for each in stored("out")] == [
        ("north", "train", "cat"),
        ("north", "val", "dog"),
        ("north", "train", None),
        ("north", "val", None),
    ]
    Path("in/train/_classes.csv").write_text("filename, cat, dog\nb.png, 1, 1")
    assert "line 2, has several labels" in build("--domain", "x", status=2)


def test_kaggles_ids_need_their_columns_named_and_find_their_own_folder(build):
    frame("in/train_images", "00{}.png"), dot("in/test_images/000.png", 9)
    book = openpyxl.Workbook()
    book.active.append(["A sheet of remarks"])
    sheet = book.create_sheet("data")
    for row in [("id_code", "diagnosis"), *enumerate(LABELS)]:
        sheet.append(row)
    book.save("in/train.xlsx")
    said = build(status=2)
    assert "'id_code', 'diagnosis'" in said and "--label-column" in said
    said = build("--path-column", "ID code", "--label-column", "diagnosis", "--domain", "north")
    assert stored("out") == NORTH
    assert "Passed over 1 .png file(s), such as in/test_images/000.png" in said


def test_hugging_faces_parquet_holds_its_images_and_names_its_classes(build):
    table = frame("loose")
    images = [{"bytes": Path("loose", n).read_bytes(), "path": n} for n in table["file_name"]]
    about = {"info": {"features": {"label": {"names": ["cat", "dog"], "_type": "ClassLabel"}}}}
    data = pa.table({"image": images, "label": [0, 1, 0, -1]})
    Path("in/north/data").mkdir(parents=True)
    parquet.write_table(
        data.replace_schema_metadata({"huggingface": json.dumps(about)}),
        "in/north/data/validation-00000-of-00001.parquet",
    )
    build()
    expected = zip([*LABELS[:3], None], range(4), strict=True)
    assert stored("out") == [("north", "val", *each) for each in expected]


@pytest.mark.parametrize("field", ["output.cls", "label.txt", "meta.json", "class.txt"])
def test_webdatasets_fields_may_have_longer_names(build, field):
    with TarWriter("north.tar", encoder=False) as writer:
        for shade, label in enumerate(LABELS):
            Image.new("RGB", (1, 1), shade).save(image := io.BytesIO(), "PNG")
            text = json.dumps({"label": label}) if "json" in field else label
            writer.write(
                {"__key__": f"s{shade}", "input.png": image.getvalue(), field: text.encode()}
            )
    build(source="north.tar")
    assert stored("out") == NORTH


@pytest.mark.parametrize("kind", ["table", "list", "folders"])
@pytest.mark.parametrize(
    ("kept", "expected"),
    [
        ([], ["1", "1", "1", "2", None, None]),
        (["01", "na", "-1"], ["1", "01", "1", "2", "NA", "-1"]),
    ],
)
def test_placeholders_are_no_classes_and_a_number_is_one_class(build, kind, kept, expected):
    written = ["1", "01", "1.0", "2", "NA", "-1"]
    for shade, label in enumerate(written):
        dot(f"in/{label if kind == 'folders' else 'all'}/{shade}.png", shade)
    if kind != "folders":
        rows = [f"all/{shade}.png,{label}" for shade, label in enumerate(written)]
        name, header = ("a.csv", ["path,label"]) if kind == "table" else ("a.txt", [])
        Path("in", name).write_text("\n".join([*header, *rows]))
    said = build("--domain", "north", *(f"--keep-label={name}" for name in kept))
    assert [each[2] for each in stored("out")] == expected
    assert kept or ("'-1', 'NA' are read as unlabelled" in said and "as one class" in said)


def test_labels_that_cannot_be_meant_and_domains_without_any_are_warned_of(build):
    frame("in/north").assign(label="cat").to_csv("in/north/metadata.csv", index=False)
    frame("in/south/cat"), frame("in/south/dog"), frame("in/new"), frame("in/west")
    Path("in/west/labels.json").write_text("{}")
    said = build()
    for warning in "has the same label, 'cat'", "'north' are in one class", "'new', 'west' have no":
        assert warning in said
    assert "such as in/west/labels.json: any labels in them were not used" in said
    assert "have no class" in build("--out", "bare", source="in/new")


def test_every_file_is_counted_once(build):
    frame("in/north/cat"), frame("in/north/dog"), dot("in/stray.png")
    others = "a.dcm b.DCM c.nii.gz d .DS_Store README.md notes.txt old.zip cut.png"
    for name in others.split():
        Path("in/north/cat", name).write_text("?")
    said = build()
    counts = re.findall(r"(?:Read|Passed over) (\d+)", said)
    assert sum(map(int, counts)) == sum(path.is_file() for path in Path("in").rglob("*"))
    assert re.search(r"Passed over 2 .dcm file.* DICOM. Convert with", said)
