from pathlib import Path

import pytest

from msda_dist.cli import main
from tests.pictures import stored, zip_up
from tests.servers import file_server


@pytest.fixture
def site(images):
    Path("site/groundtruth").mkdir(parents=True)
    Path("site/domainnet/txt").mkdir(parents=True)
    zip_up(images / "red", "site/groundtruth/clipart.zip", "clipart/")
    for split, line in {"train": "clipart/cat/0.png 0", "test": "clipart/dog/1.png 1"}.items():
        Path(f"site/domainnet/txt/clipart_{split}.txt").write_text(line)
    return Path("site")


def download(server):
    mirror = f"http://{server.address}"
    return main(["shards", "download", "domainnet", "--domains", "clipart", "--mirror", mirror])


def test_cut_and_refused_transfers_continue_and_the_copy_builds(site, capsys):
    faults = ["cut", "refuse", "cut"]
    with file_server(site, lambda name: faults.pop(0) if faults else None) as server:
        assert download(server) == 0
        whole, asked = (site / "groundtruth/clipart.zip").read_bytes(), len(server.requests)
        half = len(whole) // 2
        assert server.starts[:4] == [0, half, half, half + (len(whole) - half) // 2]
        assert (download(server), len(server.requests)) == (0, asked)
    assert Path("downloads/domainnet/clipart.zip").read_bytes() == whole
    output = capsys.readouterr().out
    assert "Licence: For non-commercial research" in output
    assert main([*output.rpartition("Then run: msda ")[2].split(), "--workers", "1"]) == 0
    assert len(stored("data/domainnet")) == 2


@pytest.mark.parametrize("fault", [None, "no ranges"])
def test_a_stopped_download_continues_whether_or_not_the_server_takes_ranges(site, fault):
    whole = (site / "groundtruth/clipart.zip").read_bytes()
    Path("downloads/domainnet").mkdir(parents=True)
    Path("downloads/domainnet/clipart.zip.partial").write_bytes(whole[:999])
    with file_server(site, lambda name: fault) as server:
        assert (download(server), server.starts[0]) == (0, 0 if fault else 999)
    assert Path("downloads/domainnet/clipart.zip").read_bytes() == whole


@pytest.mark.parametrize("answer", ["404", "web page"])
def test_a_dead_address_says_where_to_put_a_copy(site, capsys, answer):
    (site / "groundtruth/clipart.zip").unlink()
    if answer == "web page":
        (site / "groundtruth/clipart.zip").write_text("<html>We have moved</html>")
    with file_server(site) as server:
        assert download(server) == 1
    message = capsys.readouterr().err
    assert answer in message and "put a copy at downloads/domainnet/clipart.zip" in message
    assert [path.name for path in Path("downloads/domainnet").iterdir()] == ["splits"]


def test_a_benchmark_without_an_address_says_what_to_do(capsys):
    assert main(["shards", "download", "office-home"]) == 2
    assert "OfficeHomeDataset_10072016.zip, or its folder, in downloads/" in capsys.readouterr().err
