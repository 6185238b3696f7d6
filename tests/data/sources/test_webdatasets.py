import io
import tarfile
from collections import Counter
from pathlib import Path

import pytest
from webdataset import WebDataset

from msda_dist.data.building.pipeline import build_shards
from msda_dist.errors import InputError
from tests.pictures import dot, stored


def pack(path, members):
    """A number stands for an image of that shade."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            if isinstance(content, int):
                dot("dot.png", content)
                content = Path("dot.png").read_bytes()
            header = tarfile.TarInfo(name)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))


def test_members_may_be_out_of_order_and_have_dots_in_their_names():
    first = {"a.2.cls": b"7\n", "a.1.png": 0, "a.png": 2, "a.2.png": 1, "a.3.png": 3}
    pack("in/x-train-000000.tar", first | {"a.1.cls": b"5", "a.cls": b"6", "a.pkl": b"never read"})
    pack("in/x-train-000001.tar", {"a.rgb.png": 4, "a.json": b'{"label": 5}'})
    pack("in/y/test/000.tar", {"v1.0/a.png": 5, "v1.0/a.cls": b"7"})
    pack("in/z-000.tar", {"a.png": 6})
    pack("in/z-001.tar", {"a.png": 7})
    built = build_shards("in", "out", rename={"5": "five"})
    assert [each[:3] for each in stored("out")] == [
        *(("x", "train", label) for label in ("five", "7", "6", None, "five")),
        ("y", "test", "7"),
        *[("z", "train", None)] * 2,
    ]
    assert [domain.count for domain in built.manifest.domains.values()] == [5, 1, 2]


def test_a_sample_of_two_images_is_refused():
    pack("x.tar", {"a.rgb.png": 0, "a.mask.png": 1, "a.cls": b"0"})
    with pytest.raises(InputError, match="one image per sample"):
        build_shards("x.tar", "out")


def test_the_librarys_own_sample_keeps_its_images_and_labels(real_data):
    def pairs(path, classes=None):
        samples = WebDataset(str(path), shardshuffle=False)
        return Counter((s["png"], int((classes or range(99))[int(s["cls"])])) for s in samples)

    classes = build_shards(real_data / "foreign_shards", "out").manifest.classes
    theirs = pairs(real_data / "foreign_shards/sample.tar")
    assert (pairs("out/sample/train-00000.tar", classes), theirs.total()) == (theirs, 90)
