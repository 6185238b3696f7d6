"""Folders and archives that hold more, or less, than they seem to."""

import io
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest
from webdataset import WebDataset

from msda_dist.cli import main
from msda_dist.data.building.pipeline import Reading, build_shards
from msda_dist.errors import InputError
from tests.pictures import dot, stored, zip_up

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


def lay_out(*names):
    for shade, name in enumerate(names):
        dot(f"in/{name}.png", shade)


def test_the_builds_last_lines_count_each_class_in_each_domain(capsys):
    lay_out("a/cat/0", "a/cat/1", "a/dog/2", "b/test/dog/3", "b/train/dog/4", "site/5")
    assert main(["shards", "build", "in", "--out", "out", "--workers", "1"]) == 0
    header, _, *rows = capsys.readouterr().out.replace(" ", "").splitlines()[-5:]
    assert [header, *rows] == [
        "|class|a|b|site|",
        "|cat|2|0|0|",
        "|dog|1|2|0|",
        "|(nolabel)|0|0|1|",
    ]


def test_many_classes_and_domains_fit_a_screen_and_still_add_up(capsys):
    lay_out(*(f"d{n % 13}/c{n % 40}/{n}" for n in range(90)))
    assert main(["shards", "build", "in", "--out", "out", "--workers", "1"]) == 0
    header, _, *rows = (line for line in capsys.readouterr().out.splitlines() if line[0] == "|")
    assert "all 13 domains" in header and len(rows) == 33
    assert sum(int(row.split("|")[2]) for row in rows) == 90
    assert main(["shards", "info", "out"]) == 0
    rows = capsys.readouterr().out.replace(" ", "").splitlines()
    assert "|c0|3|3|" in rows and "|d0|0|7|0|1.0×|" in rows


@pytest.mark.parametrize("packed", [False, True])
def test_recycle_bins_and_snapshots_are_passed_over_and_counted(packed):
    bins = "#recycle", "@Recycle", "$RECYCLE.BIN", "#snapshot", "@Recently-Snapshot"
    lay_out("a/cat/0", "a/recycled/1", *(f"a/{name}/old" for name in bins))
    built = build_shards(shutil.make_archive("a", "zip", "in") if packed else "in", "out")
    assert built.manifest.classes == ("cat", "recycled")
    assert "Passed over 5 file(s) or folder(s)" in built.read and "recycle bins" in built.read


def pack(kind, classes, encoding):
    """As programs that do not mark the encoding write names."""
    dot("dot.png")
    content, names = Path("dot.png").read_bytes(), [f"{name}/0.png" for name in classes]
    if kind == "tar":
        with tarfile.open("a.tar", "w", format=tarfile.GNU_FORMAT, encoding=encoding) as archive:
            for name in names:
                (header := tarfile.TarInfo(name)).size = len(content)
                archive.addfile(header, io.BytesIO(content))
        return "a.tar"
    raw = {
        str(n) * len(name.encode(encoding)): name.encode(encoding) for n, name in enumerate(names)
    }
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name in raw:
            archive.writestr(name, content)
    packed = file.getvalue()
    for name, encoded in raw.items():
        packed = packed.replace(name.encode(), encoded)
    Path("a.zip").write_bytes(packed)
    return "a.zip"


@pytest.mark.parametrize("kind", ["zip", "tar"])
@pytest.mark.parametrize(
    ("classes", "encoding"),
    [(("beschädigt", "良品"), "utf-8"), (("beschädigt", "gut"), "cp850"), (("表", "裏"), "cp932")],
)
def test_an_archives_names_are_utf_8_or_need_their_encoding(kind, classes, encoding):
    source, given = pack(kind, classes, encoding), []
    if encoding != "utf-8":
        with pytest.raises(InputError, match=r"not in the encoding UTF-8.*--name-encoding"):
            build_shards(source, "out")
        with pytest.raises(InputError, match="'windows' is unknown"):
            build_shards(source, "out", reading=Reading(name_encoding="windows"))
        given = ["--name-encoding", encoding]
    assert main(["shards", "build", source, "--out", "out", "--workers", "1", *given]) == 0
    assert {each[2] for each in stored("out")} == set(classes)


def test_two_class_folders_in_another_encoding_are_not_merged():
    lay_out(*(f"a/{os.fsdecode(name.encode('cp1251'))}/0" for name in ("кот", "пёс")))
    with pytest.raises(InputError, match="not in the encoding UTF-8"):
        build_shards("in", "out")


@pytest.mark.parametrize(
    ("stems", "kind", "top", "expected"),
    [
        (["site_001", "site_002"], "zip", "", ["site_001", "site_002"]),
        (["site-000", "site-001"], "zip", "", ["site-000", "site-001"]),
        (["001", "002"], "zip", "", ["001", "002"]),
        (["site_001", "site_002"], "gztar", "", ["site_001", "site_002"]),
        (["north", "south"], "zip", "images/", ["north", "south"]),
        (["site_train_001", "site_train_002"], "zip", "", ["site"]),
        (["site-000", "site-001"], "tar", "", ["site"]),
        (["site-000017", "site-000018"], "tar", "", ["site"]),
        (["north", "south"], "zip", "export/", ["export"]),
    ],
)
def test_numbered_sites_are_domains_and_joined_archives_are_noted(stems, kind, top, expected):
    for shade, stem in enumerate(stems):
        dot(f"{stem}/{top}cat/{shade}.png", shade), dot(f"{stem}/{top}dog/{shade}.png", shade + 2)
        shutil.make_archive(f"in/{stem}", kind, stem)
    built = build_shards("in", "out")
    assert list(built.manifest.domains) == expected and len(stored("out")) == 4
    is_noted = any("as one domain" in note for note in built.notes)
    assert is_noted == (len(expected) == 1 and "train" not in stems[0])


def test_numbered_parts_of_one_domain_keep_their_paths_apart():
    for shade in 1, 2:
        dot("part/0.png", shade), shutil.make_archive(f"in/part_00{shade}", "zip", "part")
    build_shards("in", "out", domain="site")
    samples = WebDataset("out/site/train-00000.tar", shardshuffle=False).decode()
    assert {each["json"]["path"] for each in samples} == {f"part_00{n}.zip/0.png" for n in (1, 2)}


def test_numbered_lists_are_domains():
    lay_out("0", "1")
    for number in 0, 1:
        Path(f"in/site_00{number + 1}.txt").write_text(f"{number}.png cat")
    assert list(build_shards("in", "out").manifest.domains) == ["site_001", "site_002"]


@pytest.mark.parametrize(
    ("image", "derived"),
    [
        ("a/cat/1", "a/cat/1_mask"),
        ("a/cat/x (1)", "a/cat/x (1)_mask_2"),
        ("a/cat/images/1", "a/cat/masks/1"),
        ("a/images/1", "a/Ground Truth/1"),
        ("a/cat/1", "a/cat/thumbnails/1"),
        ("a/cat/1", "a/cat/thumb_1"),
    ],
)
def test_masks_and_thumbnails_among_the_images_are_refused(image, derived):
    lay_out(image, derived, "a/dog/1")
    with pytest.raises(InputError, match=r"1 file\(s\) are named as masks or thumbnails"):
        build_shards("in", "out")
    Path("in/all.csv").write_text(f"path,domain,label\n{image}.png,a,cat\n{derived}.png,a,mask")
    assert len(build_shards("in", "out").manifest.classes) == 2


def test_faces_with_and_without_a_mask_are_classes():
    lay_out("a/mask/1", "a/no_mask/1", "a/mask/2_mask", "a/no_mask/2")
    assert build_shards("in", "out").manifest.classes == ("mask", "no_mask")


def test_classes_at_the_wrong_depth_are_noticed():
    lay_out(*(f"a/{day}/{name}/0" for day in ("mon", "tue") for name in ("cat", "dog")), "site/0")
    assert "'cat' and 'dog' of 'a' recur below" in build_shards("in", "out").notes[0]
    assert "recur" not in str(build_shards("in", "target", unlabelled=["a"]).notes)
    shutil.rmtree("in")
    lay_out("a/cat/0", "a/dog/0", "cat/0")
    assert "'cat' was read as an unlabelled domain" in build_shards("in", "again").notes[0]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("x.png", LFS, "git lfs pull"),
        ("x.png", b"/annex/objects/SHA256E-s1--4d7a.png\n", "git annex get"),
        ("x.png", None, "a link to ../store/x, which is not there"),
        (".x.png.icloud", b"bplist00", "cloud drive's placeholder"),
        ("x.png.nextcloud", b" ", "cloud drive's placeholder"),
        ("x.png", b"", "it is empty"),
        ("x.png", b"\n<!DOCTYPE html><title>404", "a web page"),
    ],
)
def test_a_stand_in_for_an_image_is_named_and_many_are_refused(name, content, cause):
    def put(path):
        path.symlink_to("../store/x") if content is None else path.write_bytes(content)

    lay_out("a/cat/0", "a/dog/1")
    put(Path("in/a/cat", name))
    (line,) = build_shards("in", "out").skipped
    assert line.startswith("in/a/cat/x.png: ") and cause in line
    put(Path("in/a/dog", name))
    with pytest.raises(InputError, match=f"(?s)2 of the 4 images.*{cause}"):
        build_shards("in", "again")


@pytest.mark.parametrize("name", ["b.zip", "a/labels.csv", "a/labels.xlsx", "a/labels.parquet"])
def test_a_stand_in_for_an_archive_or_a_table_is_refused_with_the_cause(name):
    lay_out("a/0")
    (path := Path("in", name)).write_bytes(LFS)
    with pytest.raises(InputError, match="git lfs pull"):
        build_shards("in", "out")
    path.rename(path.with_name(f".{path.name}.icloud"))
    with pytest.raises(InputError, match="placeholder"):
        build_shards("in", "out")


def test_folders_past_the_limit_of_depth_are_refused():
    lay_out("a/cat/" + "x/" * 100 + "0")
    zip_up(Path("in"), "in.zip")
    for source in "in", "in.zip":
        with pytest.raises(InputError, match="more than 100 deep"):
            build_shards(source, "out")


@pytest.mark.parametrize("link", [".building", "b"])
def test_a_link_among_the_shards_leads_no_write_outside(link):
    lay_out("a/cat/0"), dot("more/b/cat/0.png"), dot("mine/keep.png")
    build_shards("in", "out")
    Path("out", link).symlink_to("../mine")
    with pytest.raises(InputError, match="writes nothing outside"):
        build_shards("more", "out")
    assert [path.name for path in Path("mine").iterdir()] == ["keep.png"]
