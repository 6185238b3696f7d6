"""Where Ray runs: the user's cluster, or a local one that contacts nothing outside the machine."""

import math
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from threading import Event
from urllib.parse import urlsplit

from msda_dist import devices
from msda_dist.errors import InputError, Outage, RunStopped, first_line
from msda_dist.studies.spec import Resources
from msda_dist.studies.trial_runner import TrialResources

_MINUTES_FOR_WORKERS = 30

Nodes = Sequence[Mapping[str, float]]
"""Each node's resources."""

# Ray reads these when it is imported.
ON_LOOPBACK = {
    # Otherwise Ray finds its own address by calling a public one.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Otherwise a head of `ray start` reports that the statistics are off.
    "RAY_USAGE_STATS_REPORT_URL": "off",
}


def check_address(address: str) -> None:
    """Ray itself keeps trying a wrong address for many minutes."""
    if address == "auto":
        return
    advice = "Run this on a node of the cluster, with address=auto or the head's HOST:PORT."
    if "://" in address:
        raise InputError(
            f"A study keeps its files on a node, so it takes no URL of Ray's. {advice}"
        )
    try:
        place = urlsplit(f"//{address}")
        socket.create_connection((place.hostname, place.port or 0), timeout=10).close()
    except (OSError, ValueError) as error:
        raise (Outage if isinstance(error, OSError) and place.port else InputError)(
            f"No Ray head answers at {address} ({first_line(error)}). {advice}"
        ) from None


def wait_for_workers(
    nodes: Callable[[], Nodes],
    requested: Resources,
    device: str,
    stop: Event,
    say: Callable[[str], None],
) -> Nodes:
    """Wait for a first node that runs trials, and that has a GPU if the study asks for one."""
    needs_gpu = device == devices.GPU if requested.gpus is None else requested.gpus > 0
    kind, deadline = "with a GPU" if needs_gpu else "with CPUs", None
    while not any(node.get("GPU") or not needs_gpu for node in _workers(nodes())):
        if deadline is None:
            deadline = time.monotonic() + 60 * _MINUTES_FOR_WORKERS
            say(f"Waiting up to {_MINUTES_FOR_WORKERS} minutes for a node {kind} to join.")
        if time.monotonic() > deadline:
            raise Outage(f"No node {kind} has joined Ray. Start one, and run this again.")
        if stop.wait(1):
            raise RunStopped("Stopped on request. Run the same command again to continue.")
    return nodes()


def _workers(nodes: Nodes) -> Nodes:
    """A head that offers no CPUs runs no trial, whatever GPUs it can see."""
    return [node for node in nodes if node.get("CPU")]


def slots(resources: TrialResources, node: Mapping[str, float]) -> int:
    """How many trials a node holds at once."""
    needs = {"CPU": resources.cpus, "GPU": resources.gpus}
    ranks = min(node.get(name, 0) / need for name, need in needs.items() if need)
    return max(1, math.floor(ranks / resources.ranks))


def describe(resources: TrialResources, requested: Resources, device: str, nodes: Nodes) -> str:
    text = (
        f"Each trial has {resources.ranks} rank(s), each with {resources.cpus} CPU(s) and "
        f"{resources.gpus:g} GPU(s), on {len(_workers(nodes))} node(s)."
    )
    if not resources.gpus and requested.gpus is None and device == "auto":
        text += (
            " Warning: no node has a GPU, so every trial runs on CPUs. If GPU nodes are still "
            "starting, set engine.device=cuda, which waits for one."
        )
    return text


def trial_resources(
    requested: Resources, device: str, nodes: Nodes, home: str | None
) -> TrialResources:
    """What a trial gets on these `nodes`. A trial that no node could run is an error."""
    nodes = _workers(nodes) or nodes
    with_gpus = [node for node in nodes if node.get("GPU")]
    gpus = float(device == devices.GPU or (device == "auto" and bool(with_gpus)))
    gpus = gpus if requested.gpus is None else requested.gpus
    cpus_per_gpu = min((node.get("CPU", 0) / node["GPU"] for node in with_gpus), default=0)
    cpus = requested.cpus or max(1, math.floor(cpus_per_gpu * gpus))
    needs = {"CPU": cpus * requested.ranks, "GPU": gpus * requested.ranks}
    if not any(all(node.get(name, 0) >= n for name, n in needs.items()) for node in nodes):
        has = {f"{n.get('CPU', 0):g} CPUs and {n.get('GPU', 0):g} GPUs" for n in nodes}
        raise InputError(
            f"A trial needs {needs['CPU']:g} CPUs and {needs['GPU']:g} GPUs on one node, and the "
            f"nodes have {'; '.join(sorted(has))}. Lower resources.ranks, resources.cpus or "
            "resources.gpus, or add a larger node."
        )
    return TrialResources(requested.ranks, cpus, gpus, {"HOME": home} if home else {})
