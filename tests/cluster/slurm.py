"""A Slurm of two nodes on this host. Only call this inside `isolation`."""

import os
import secrets
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

from tests.cluster.daemons import output, running, succeeds, until
from tests.cluster.isolation import HOST_NAME

_STATE = Path("/run/slurm")
_NODES = f"{HOST_NAME}1", f"{HOST_NAME}2"
_CONFIG = f"""
ClusterName=check
SlurmctldHost={HOST_NAME}
SlurmUser=root
# A requeued job waits until its credential has expired.
AuthInfo=socket={_STATE}/munge,cred_expire=10
StateSaveLocation={_STATE}/state
SlurmdSpoolDir={_STATE}/%n
SlurmdPidFile={_STATE}/%n.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
GresTypes=gpu
SchedulerParameters=sched_interval=2,batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName={_NODES[0]} NodeHostname={HOST_NAME} Port=7001 CPUs=1
NodeName={_NODES[1]} NodeHostname={HOST_NAME} Port=7002 CPUs=1
PartitionName=all Nodes=ALL Default=YES State=UP
"""


@contextmanager
def cluster():
    _STATE.mkdir()
    (config := _STATE / "slurm.conf").write_text(_CONFIG)
    (key := _STATE / "key").write_bytes(secrets.token_bytes(128))
    key.chmod(0o600)
    files = (f"--{name}={_STATE / name}" for name in ("pid-file", "seed-file"))
    munged = "munged", "--foreground", "--force", f"--key-file={key}", f"--socket={_STATE}/munge"
    with mock.patch.dict(os.environ, SLURM_CONF=str(config)), ExitStack() as exits:
        exits.enter_context(running(*munged, *files))
        until((_STATE / "munge").exists, "munge")
        exits.enter_context(running("slurmctld", "-D"))
        for node in _NODES:
            exits.enter_context(running("slurmd", "-D", "-N", node, name=node))
        until(lambda: succeeds("sinfo") and output("sinfo", "-ho%t %D") == "idle 2\n", "nodes", 60)
        yield


def job(number):
    """The fields of `scontrol show job`."""
    words = output("scontrol", "--oneliner", "show", "job", number).split()
    return dict(word.partition("=")[::2] for word in words)
