"""`python -m tests.cluster.isolation COMMAND`: run it apart from the machine, and check that.

The command gets its own network, mounts, processes, host name and control groups. To it, the
kernel's settings and the machine's disk are read-only, except for the check's own folder.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.cluster.places import WORK

_GROUP = "msda-cluster-check"
_NAMESPACES = "--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup"
_KUBELET_WANTS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}
"""A kubelet sets these for the whole machine. Ours reads plain files that already say so."""
_SCRATCH = "/run", "/tmp", "/var/tmp", "/var/lib", "/var/log", "/dev/shm"
HOST_NAME, ADDRESS, BRIDGE = "node", "10.77.0.1", "pods"


def run_apart(command):
    before = _machine()
    with _control_groups() as groups:
        unshare = "unshare", *_NAMESPACES, "--fork", "--kill-child", "--mount-proc"

        def join():
            for group in groups:
                (group / "cgroup.procs").write_text("0")

        inner = sys.executable, "-m", __spec__.name, "--inside", *command
        process = subprocess.Popen([*unshare, *inner], preexec_fn=join)
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, lambda *_: process.kill())
        status = process.wait()
    if changes := sorted(before ^ _machine()):
        sys.exit("The machine has changed:\n  " + "\n  ".join(changes))
    print("The machine's settings, mounts, links and control groups are as they were.")
    return status


def _machine():
    settings = {f"{name}={Path('/proc/sys', name).read_text()}" for name in _KUBELET_WANTS}
    settings.add(f"ip_forward={Path('/proc/sys/net/ipv4/ip_forward').read_text()}")
    links = map(str, Path("/sys/class/net").iterdir())
    groups = (str(path) for top, *_ in _hierarchies() for path in top.iterdir() if path.is_dir())
    return {*settings, *links, *groups, *Path("/proc/mounts").read_text().splitlines()}


def _hierarchies():
    mounts = map(str.split, Path("/proc/mounts").read_text().splitlines())
    return [(Path(m[1]), m[2], m[3]) for m in mounts if m[2] in ("cgroup", "cgroup2")]


@contextmanager
def _control_groups():
    """A group in each hierarchy. Removing it proves that no process is left in it."""
    groups = [top / _GROUP for top, *_ in _hierarchies()]
    try:
        for group in groups:
            group.mkdir(exist_ok=True)
            if (group / "cgroup.clone_children").exists():
                for name in "cpuset.cpus", "cpuset.mems":
                    with suppress(FileNotFoundError):
                        (group / name).write_text((group.parent / name).read_text())
        yield groups
    finally:
        deadline = time.monotonic() + 30
        while any(group.exists() for group in groups) and time.monotonic() < deadline:
            for group in groups:
                for folder, *_ in os.walk(group, topdown=False):
                    with suppress(OSError):
                        Path(folder).rmdir()
            time.sleep(0.1)


def _set_up_inside():
    for top, kind, options in _hierarchies():
        _run("umount", top)
        _run("mount", "-t", kind, *(["-o", options] if kind == "cgroup" else []), kind, top)
        if kind == "cgroup2":  # A group that hands on controllers may hold no process.
            (top / "init").mkdir(exist_ok=True)
            for process in (top / "cgroup.procs").read_text().split():
                (top / "init/cgroup.procs").write_text(process)
    _run("mount", "--bind", WORK, WORK)
    _run("mount", "-o", "remount,bind,ro", "/")
    for folder in _SCRATCH:
        _run("mount", "-t", "tmpfs", "scratch", folder)
    _run("mount", "--make-rshared", "/")  # They are already cut off from the machine's.

    for name, value in _KUBELET_WANTS.items():
        _cover(Path("/proc/sys", name), f"{value}\n")
    for folder in Path("/proc/sys").iterdir():
        if folder.name != "net":  # Its settings are the namespace's own.
            _run("mount", "--rbind", folder, folder)
            _run("mount", "-o", "remount,bind,ro", folder)
    _run("mount", "-o", "remount,bind,ro", "/sys")

    _run("hostname", HOST_NAME)
    names = f"{HOST_NAME} {HOST_NAME}1 {HOST_NAME}2"  # Slurm has two nodes here.
    _cover(Path("/etc/hosts"), f"127.0.0.1 localhost\n{ADDRESS} {names}\n")
    _cover(Path("/etc/resolv.conf"), "nameserver 127.0.0.1\n")
    _run("ip", "link", "set", "lo", "up")
    _run("ip", "link", "add", BRIDGE, "address", "02:00:00:00:00:01", "up", "type", "bridge")
    _run("ip", "address", "add", f"{ADDRESS}/24", "dev", BRIDGE)


def _cover(path, text):
    (file := Path("/run", "-".join(path.parts[1:]))).write_text(text)
    _run("mount", "--bind", file, path)


def _run(*command):
    subprocess.run(command, check=True)


def _as_first_process(command):
    """Reap orphans until the command ends. The kernel then kills all that is left."""
    child = os.spawnvp(os.P_NOWAIT, command[0], command)
    while (ended := os.wait())[0] != child:
        pass
    return os.waitstatus_to_exitcode(ended[1])


if __name__ == "__main__":
    if sys.argv[1] != "--inside":
        sys.exit(run_apart(sys.argv[1:]))
    assert os.getpid() == 1, "These mounts are only for namespaces of our own."
    _set_up_inside()
    os.environ["MSDA_CLUSTER_ISOLATED"] = "1"
    sys.exit(_as_first_process(sys.argv[2:]))
