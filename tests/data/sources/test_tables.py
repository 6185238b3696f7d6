import csv
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from msda_dist.data.building.pipeline import build_shards
from msda_dist.data.sources.reader import ReadOptions
from msda_dist.data.sources.registry import read_sources
from msda_dist.errors import InputError
from tests.jobs import tiny, train
from tests.pictures import contents, dot, stored

CLEAN = """\
path,domain,label,split,group
pictures/one é.png,a,cat,train,p1
pictures/2.png,a,dog,,p2
pictures/3.png,a,dog,val,p2
pictures/4.png,b,,test,
"""


@pytest.fixture(autouse=True)
def pictures():
    for shade, name in enumerate(["one é", 2, 3, 4]):
        dot(f"in/pictures/{name}.png", shade)


def build(text, out="out", encoding="utf-8", name="table.csv"):
    Path("in", name).write_bytes(text.encode(encoding))
    return build_shards(f"in/{name}", out)


def test_a_clean_table_alone_or_in_its_folder():
    build(CLEAN)
    assert stored("out") == [
        ("a", "train", "cat", 0),
        ("a", "val", "dog", 1),
        ("a", "val", "dog", 2),
        ("b", "test", None, 3),
    ]
    Path("in/predictions.csv").write_text("path,class,confidence\npictures/4.png,cat,0.9\n")
    build_shards("in", "again")
    assert contents("again") == contents("out")


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


SAVED = {
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "a byte-order mark": lambda text: "\ufeff" + text,
    "a header in capitals": lambda text: text.upper()[:30] + text[30:],
    "other values in capitals": lambda text: text.replace("pict", "PICT").replace("val", "VAL"),
    "empty rows": lambda text: text.replace("\n", "\n,,,,\n\n"),
    "a title": lambda text: "sep=,\nLabels; by path, March\n\n" + text,
    "Windows": lambda text: text.replace("/", "\\").replace("\n", "\r\n"),
    "old Mac line ends": lambda text: text.replace("\n", "\r"),
    "another machine's paths": lambda text: text.replace("pictures/", "C:\\Users\\me\\pictures\\"),
    "absolute paths": lambda text: text.replace("pictures/", f"{Path.cwd()}/in/./pictures/"),
    "decomposed accents": lambda text: text.replace("é", "e\u0301"),
    "padding": lambda text: text.replace(",", " , "),
    "quotes": each_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "more columns": each_line(lambda line: f",{line},notes,"),
    "another order": each_line(lambda line: ",".join(reversed(line.split(",")))),
    "twice over": lambda text: text + text,
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_a_spreadsheet_saves_it_gives_the_same_bytes(form):
    build(CLEAN)
    build(SAVED[form](CLEAN), "other")
    assert contents("other") == contents("out")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("path,", "where,", "has no header"),
        ("label", "lable", "none called 'label'"),
        ("group", "Label", "'Label' twice"),
        ("a,cat,train", "a,cat,tarin", "line 2: Unknown split 'tarin'. Did you mean 'train'"),
        ("a,cat", "a,cat,big", "line 2, does not fit the header"),
        ("a,cat", 'a,"cat', "close every quote"),
        ("a,cat", ",cat", "line 2, has no domain"),
        ("pictures/2.png", "", "line 3, has no path"),
        ("p1", "P2", "group 'p2' of 'a' is in both train and val"),
        ("pictures/", "elsewhere/x", "are not there"),
        ("4.png,b,,test", "one é.png,a,dog,train", "listed as 'cat' and as 'dog'"),
    ],
)
def test_a_fault_is_named(old, new, expected):
    with pytest.raises(InputError, match=expected):
        build(CLEAN.replace(old, new))
    assert not Path("out").exists()


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused_with_the_fix(encoding):
    with pytest.raises(InputError, match="CSV UTF-8"):
        build(CLEAN, encoding=encoding)


def test_a_missing_file_is_skipped_and_listed():
    (line,) = build(CLEAN + "pictures/5.png,a,cat,,\n").skipped
    assert line == "in/pictures/5.png: No such file or directory"


def test_without_domains_the_labelled_rows_are_one_source_and_train(images):
    with Path("pooled.csv").open("w", newline="") as file:
        rows = [(p, "" if p.parts[-3] == "red" else p.parent.name) for p in images.rglob("*.png")]
        csv.writer(file).writerows([("path", "label"), *rows])
    build_shards("pooled.csv", "out")
    for method in ("cmss", "cmsda"):
        result = train(
            tiny("out", "data.target=null", f"method.name={method}", f"run.dir={method}")
        )
        assert (result["target"]["domain"], result["target"]["count"]) == ("target", 25)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200)
@given(st.integers(0, len(CLEAN)), st.integers(0, 9), st.text(',;"\n\r\0\\/. aé', max_size=4))
def test_a_mangled_table_or_list_is_read_or_refused_but_never_crashes(place, cut, inserted):
    for name, text in (("x.csv", CLEAN), ("x.txt", "pictures/2.png 0\npictures/3.png 1\n")):
        at = place % len(text)
        Path("in", name).write_text(text[:at] + inserted + text[at + cut :], newline="")
        try:
            assert read_sources([Path("in", name)], ReadOptions(Path())).entries
        except InputError as error:
            assert name in str(error)
