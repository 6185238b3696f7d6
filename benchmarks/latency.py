"""What a slow network costs a step: two ranks on two test hosts, with and without a delay.

python -m benchmarks.latency [RECIPE] [key=value ...]

It needs Linux, root and iproute2. Each host is a network namespace with one tunnel device, and this
process carries the packets between them. The delay is 1 ms in each direction.
"""

import fcntl
import mmap
import os
import select
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from contextlib import ExitStack, suppress

from benchmarks.figures import median_and_range
from msda_dist.cli.tables import print_table

ADDRESSES = "10.77.0.1", "10.77.0.2"
DEVICE, LARGEST_PACKET = "wire", 65_000
DELAY, ROUNDS = 0.001, 7
TUNSETIFF, IFF_TUN_NO_PI = 0x400454CA, 0x1001


def ip(*words):
    subprocess.run(["ip", *words], check=True)


def make_host(name, address, exits):
    """Returns the file from which the host's packets come."""
    ip("netns", "add", name)
    exits.callback(ip, "netns", "delete", name)
    tunnel = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tunnel, TUNSETIFF, struct.pack("16sH22x", name.encode(), IFF_TUN_NO_PI))
    ip("link", "set", name, "netns", name, "name", DEVICE, "mtu", str(LARGEST_PACKET))
    ip("-n", name, "address", "add", f"{address}/30", "dev", DEVICE)
    for device in ("lo", DEVICE):
        ip("-n", name, "link", "set", device, "up")
    return tunnel


def carry(source, destination, switch):
    """Packets are delayed while the first byte of `switch` is set."""
    waiting = deque()
    with suppress(OSError):  # It ends when the hosts are deleted.
        while True:
            patience = max(0, waiting[0][0] - time.monotonic()) if waiting else None
            if select.select([source], [], [], patience)[0]:
                due = time.monotonic() + DELAY * switch[0]
                waiting.append((due, os.read(source, LARGEST_PACKET)))
            while waiting and waiting[0][0] <= time.monotonic():
                os.write(destination, waiting.popleft()[1])


def run_hosts(words):
    with ExitStack() as exits:
        file = exits.enter_context(tempfile.NamedTemporaryFile())
        file.truncate(1)
        switch = mmap.mmap(file.fileno(), 1)
        names = [f"msda{os.getpid()}-{rank}" for rank in range(2)]
        tunnels = [make_host(*each, exits) for each in zip(names, ADDRESSES, strict=True)]
        for ends in (tunnels, tunnels[::-1]):
            threading.Thread(target=carry, args=(*ends, switch), daemon=True).start()
        job = {"WORLD_SIZE": "2", "MASTER_ADDR": ADDRESSES[0], "MASTER_PORT": "29500"}
        job |= {"GLOO_SOCKET_IFNAME": DEVICE, "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
        ranks = [
            subprocess.Popen(
                ["ip", "netns", "exec", name, sys.executable, "-m", __spec__.name, *words],
                env=os.environ | job | {"RANK": str(rank), "DELAY_SWITCH": file.name},
            )
            for rank, name in enumerate(names)
        ]
        return max(abs(rank.wait()) for rank in ranks)


def run_rank(words, switch):
    from msda_dist.bench.contenders import step_contender
    from msda_dist.bench.timing import TurnTimer
    from msda_dist.config.resolving import config_from_words
    from msda_dist.engine.stopping import Vote
    from msda_dist.engine.world import init_distributed

    configs = {
        norm: config_from_words([*words, f"model.norm={norm}"]) for norm in ("ghost", "sync")
    }
    with init_distributed(configs["ghost"].engine) as world:
        watch = TurnTimer(world, 0)

        def seconds(learn, delayed):
            def step():
                vote = Vote(world, lambda: [False])
                learn()
                vote.result()

            switch[0] = delayed
            return watch.seconds(step)

        table = [["`model.norm`", "seconds a step", "speed lost to the delay"]]
        for norm, config in configs.items():
            learn = step_contender(config, world).step
            pairs = [(seconds(learn, 0), seconds(learn, 1)) for _ in range(1 + ROUNDS)][1:]
            plain = median_and_range([without for without, _ in pairs], ".2f")
            lost = median_and_range([1 - without / delayed for without, delayed in pairs], ".0%")
            table.append([f"`{norm}`", plain, lost])
        if world.rank == 0:
            print_table(table)


if __name__ == "__main__":
    if "DELAY_SWITCH" not in os.environ:
        sys.exit(run_hosts(sys.argv[1:]))
    run_rank(sys.argv[1:], mmap.mmap(os.open(os.environ["DELAY_SWITCH"], os.O_RDWR), 1))
