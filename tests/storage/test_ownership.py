"""A command replaces only what it wrote and nobody has changed."""

import errno
import shutil
from pathlib import Path

import pytest

from msda_dist.cli import main
from msda_dist.serving import exporting
from msda_dist.storage import ownership
from tests.jobs import tiny, train
from tests.pictures import contents
from tests.servers import file_server


@pytest.fixture(scope="module")
def run(shards, tmp_path_factory):
    train(tiny(shards, f"run.dir={(folder := tmp_path_factory.mktemp('run'))}"))
    return str(folder)


@pytest.fixture
def quick_export(monkeypatch):
    """The ONNX file takes seconds, and has tests of its own."""
    monkeypatch.setattr(exporting, "write_onnx", lambda model, path: path.write_text("graph"))
    monkeypatch.setattr(exporting, "with_other_weights", lambda *_: False)
    monkeypatch.setattr(exporting, "check_onnx", lambda model, path: 0.0)


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("predict {run} {images}/red --out a.csv", "a.csv"),
        ("predict {run} {images}/red --out a.csv --features a.npy", "a.npy"),
        ("shards preview {shards} data.target=red data.image_size=16 --out a.png", "a.png"),
        ("export {run} --out model", "model/README.md"),
    ],
)
def test_a_rerun_works_until_a_file_is_edited(
    run, images, shards, quick_export, capsys, command, file
):
    words = command.format(run=run, images=images, shards=shards).split()
    assert main(words) == main(words) == 0
    with Path(file).open("ab") as edited:
        edited.write(b"mine")
    before = contents(Path())
    assert main(words) == 2
    assert contents(Path()) == before
    assert f"{file} has been changed" in capsys.readouterr().err
    assert main([*words, "--overwrite"]) == main(words) == 0


def test_what_an_earlier_release_wrote_is_replaced_and_a_sample_is_not(run, images, quick_export):
    predict, export = ["predict", run, str(images / "red"), "--out"], ["export", run, "--out", "m"]
    assert main([*predict, "a.csv"]) == main(export) == 0
    shutil.rmtree(ownership.RECORDS), shutil.rmtree(f"m/{ownership.RECORDS}")
    Path("m/method.py").write_text("mine")
    assert main([*predict, "a.csv"]) == main(export) == 0
    assert Path("m/method.py").read_text() == "mine"
    shutil.rmtree(f"m/{ownership.RECORDS}")
    Path("m/README.md").write_text("mine")
    Path("sample.csv").write_text("path,label,original\nsample/001.png,cat,red/1.png\n")
    assert main([*predict, "sample.csv"]) == main(export) == 2


@pytest.mark.parametrize("moves", [*range(8), 10, 14, 16, 19])
def test_a_killed_export_does_not_block_its_rerun(run, quick_export, monkeypatch, moves):
    """The moves past the eighth are those of a system that cannot swap folders."""
    monkeypatch.setattr("msda_dist.storage.swapping._exchange", lambda one, other: False)
    left = iter(range(moves))

    def replace(path, to, real=Path.replace):
        if next(left, None) is None:
            shutil.copytree("model", "killed")
            raise KeyboardInterrupt
        return real(path, to)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace)
        assert main(["export", run, "--out", "model"]) == 130
    assert main(["export", run, "--out", "killed"]) == 0
    assert not Path("killed/.exporting").exists()


def test_a_run_folder_may_hold_a_schedulers_log_and_nothing_else(shards, capsys):
    Path("run").mkdir()
    for name in "slurm-7.out", "job.o12", "thesis.docx":
        Path("run", name).write_text("mine")
    before = contents(Path("run"))
    assert main(["train", *tiny(shards)]) == 2
    assert "thesis.docx" in capsys.readouterr().err and contents(Path("run")) == before
    shutil.copytree("run", "shared")
    Path("run/thesis.docx").unlink()
    train(tiny(shards)), train(tiny(shards, "run.dir=shared", "run.shares_folder=true"))


@pytest.mark.parametrize("cache", ["features", "shards"])
def test_a_full_cache_says_so_and_keeps_no_partial_file(shards, monkeypatch, capsys, cache):
    def write_bytes(path, content, real=Path.write_bytes):
        real(path, bytes(content)[:10])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    with file_server(shards) as server:
        if cache == "features":
            real = Path.write_bytes
            monkeypatch.setattr(
                Path, "write_bytes", lambda p, c: (write_bytes if cache in p.parts else real)(p, c)
            )
            words = tiny(shards, "model.frozen=true")
        else:

            async def get_file(self, url, to, **_):
                write_bytes(Path(to), bytes(20))

            monkeypatch.setattr("fsspec.implementations.http.HTTPFileSystem._get_file", get_file)
            words = tiny(f"http://{server.address}")
        assert main(["train", *words]) == 3
    message = capsys.readouterr().err
    assert "the disk is full" in message and f"cache/msda_dist/{cache}" in message
    assert not [path for path in Path("cache").rglob("*") if path.is_file() and path.stat().st_size]
