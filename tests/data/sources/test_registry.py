import csv
import sys
from pathlib import Path

import numpy as np
import pytest

from msda_dist.cli import main
from msda_dist.data.building.pipeline import build_shards
from msda_dist.data.sources import readers
from msda_dist.data.sources.reader import ReadOptions
from msda_dist.data.sources.registry import all_readers, read_sources
from msda_dist.errors import InputError
from tests.jobs import tiny, train
from tests.pictures import DOMAINS, contents, zip_up

NPZ_READER = '''
"""A NumPy archive that is one domain, with each image's file under the key `<class>/<name>`."""

import numpy as np

from msda_dist.data.sources.file_refs import MemoryFile
from msda_dist.data.sources.reader import Entry, Found, SourceReader


class NpzReader(SourceReader):
    description = "an .npz"

    def accepts(self, file, options):
        return file.suffix == ".npz"

    def read(self, file, options):
        domain, entries = options.domain or file.path.stem, []
        for key, content in np.load(file.path).items():
            image = MemoryFile(file.path, key, content.tobytes())
            entries.append(Entry(image, domain, "train", key.split("/")[0], f"{domain}/{key}"))
        return Found(entries)


READER = NpzReader()
'''


@pytest.fixture
def npz_reader(tmp_path_factory, monkeypatch):
    """As if the file had been put in `readers/`."""
    folder = tmp_path_factory.mktemp("readers")
    (folder / "npz.py").write_text(NPZ_READER)
    monkeypatch.setattr(readers, "__path__", [*readers.__path__, str(folder)])
    all_readers.cache_clear()
    yield
    all_readers.cache_clear()
    sys.modules.pop(f"{readers.__name__}.npz", None)


def test_a_new_reader_is_one_file_and_serves_the_build_and_predict(images, shards, npz_reader):
    Path("in").mkdir()
    for domain in DOMAINS:
        files = sorted((images / domain).rglob("*.png"))
        arrays = {f"{file.parent.name}/{file.name}": np.fromfile(file, np.uint8) for file in files}
        np.savez(f"in/{domain}.npz", **arrays)
    for out, source in {"a": "in", "b": sorted(Path("in").iterdir())}.items():
        built = build_shards(source, out, shard_samples=10)
        assert contents(out) == contents(shards) and not built.notes

    def predictions(source):
        assert main(["predict", "run", str(source), "--out", "out.csv"]) == 0
        _, *rows = csv.reader(Path("out.csv").read_text().splitlines())
        return [[path.split("/")[-2:], *cells] for path, *cells in rows]

    train(tiny(shards, "train.steps=1"))
    from_the_folder = predictions(images / "red")
    assert predictions("in/red.npz") == from_the_folder and len(from_the_folder) == DOMAINS["red"]

    Path("x.unknown").touch()
    with pytest.raises(InputError, match=r"Give an \.npz, a folder, a zip"):
        build_shards("x.unknown", "c")


def test_reading_again_finds_the_same(images):
    zip_up(images, "all.zip")
    Path("table.csv").write_text(f"path,label,remark\n{images}/red/cat/0.png,cat,x\n")
    sources, options = [images, Path("all.zip"), Path("table.csv")], ReadOptions(Path())
    first = read_sources(sources, options)
    assert len(first.entries) == 2 * sum(DOMAINS.values()) + 1 and first.notes
    assert read_sources(sources, options) == first
