"""Starting the product in real processes, on shards that need no download."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks.gpu_check.report import require
from benchmarks.photos import draw_photos
from msda_dist.data.building.pipeline import build_shards

ROOT = Path(__file__).parents[2]
_SECONDS_TO_EXIT = 60
_OFFLINE = {"HF_HUB_OFFLINE": "1", "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}


@dataclass(frozen=True)
class Host:
    out: Path
    """The part's folder, for its report and logs."""
    scratch: Path
    """Shared by the parts."""
    rehearsing: bool

    def words(self, photos):
        """What every job has: 256 px shards of so many photos, and nothing from a network."""
        photos = 64 if self.rehearsing else photos
        if not (shards := self.scratch / f"shards-{photos}").exists():
            work = Path(tempfile.mkdtemp(dir=self.scratch))
            draw_photos(work / "photos", photos)
            build_shards(work / "photos", work / "shards", size=256, workers=1 + photos // 1024)
            (work / "shards").rename(shards)
        words = [f"data.root={shards}", "data.target=d0", "model.pretrained=false"]
        words += ["tracking.enabled=false", "run.snapshots=0"]
        if self.rehearsing:
            return [*words, "engine.device=cpu", "engine.compile_backend=aot_eager"]
        return [*words, "engine.device=cuda"]

    def log(self, name):
        return self.out / (re.sub(r"\W+", "-", name) + ".log")

    def run_folder(self, name):
        return self.scratch / f"{self.out.name}-{self.log(name).stem}"


@contextmanager
def started(module, arguments, log, env=None, output=None):
    """The process and its loader workers end with the block."""
    env = os.environ | _OFFLINE | (env or {})
    with log.open("w") as errors, output.open("w") if output else errors as printed:
        process = subprocess.Popen(
            [sys.executable, "-m", module, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=printed,
            stderr=errors,
            cwd=ROOT,
            env=env,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def ending(log):
    return f"{log.name} ends: " + " | ".join(log.read_text(errors="replace").splitlines()[-3:])


class Job:
    def __init__(self, folder, processes, logs):
        self.folder, self.processes, self._logs = folder, processes, logs

    def logged(self):
        path = self.folder / "metrics.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in lines]

    def until(self, condition, status=None):
        """A rank that exits meanwhile must do so with `status`."""
        while not condition():
            for process, log in zip(self.processes, self._logs, strict=True):
                found = process.poll()
                require(found in (None, status), f"Exit status {found}. {ending(log)}")
            time.sleep(0.01)

    def exits(self, status):
        deadline = time.monotonic() + _SECONDS_TO_EXIT

        def has_exited():
            require(time.monotonic() < deadline, f"It hung at exit. {ending(self._logs[0])}")
            return all(process.poll() == status for process in self.processes)

        self.until(has_exited, status)

    def finish(self):
        """Its result, with what rank 0 saw of itself, once every rank has gone."""
        result = self.folder / "result.json"
        self.until(lambda: result.exists() or all(p.poll() == 0 for p in self.processes), 0)
        self.exits(0)
        observed = json.loads(self.folder.with_suffix(".rank0.json").read_text())
        return json.loads(result.read_text()) | {"observed": observed}


@contextmanager
def training(host, name, words, ranks=1, forced=True, start="", env=None):
    """Ranks get what torchrun would give them. Starting them here shows each one's exit status."""
    folder = host.run_folder(name)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    # Each takes itself for the only rank of a node, and so uses the first GPU.
    place = {"WORLD_SIZE": str(ranks), "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"}
    threads = {"OMP_NUM_THREADS": "1"} if host.rehearsing or ranks > 1 else {}
    mode = "shared" if ranks > 1 else "forced" if forced else "alone"
    logs = [host.log(f"{name} {start} rank{rank}") for rank in range(ranks)]
    with ExitStack() as exits:
        processes = []
        for rank, log in enumerate(logs):
            arguments = [mode, folder.with_suffix(f".rank{rank}.json"), *words, f"run.dir={folder}"]
            own = address | place | threads | {"RANK": str(rank)} | (env or {})
            processes.append(
                exits.enter_context(started("benchmarks.gpu_check.rank", arguments, log, own))
            )
        yield Job(folder, processes, logs)
