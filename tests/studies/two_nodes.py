"""Two Ray nodes on loopback. It prints the head's address, and runs until it is killed.

The head has no CPU, so trials go to the other node. That one claims a GPU, which Ray only counts.
`ray start` adds a node only in the mode in which Ray looks up its address outside the machine.
"""

import signal

from ray.cluster_utils import Cluster

if __name__ == "__main__":
    cluster = Cluster()
    quiet = {"node_ip_address": "127.0.0.1", "include_dashboard": False}
    for cpus, gpus in ((0, 0), (2, 1)):
        sizes = {"num_cpus": cpus, "num_gpus": gpus, "object_store_memory": 2**27}
        cluster.add_node(resources={"TPU": 0}, **sizes, **quiet)
    print(f"address={cluster.address}", flush=True)
    signal.pause()
