"""`make cluster-check [ONLY=WORD]`"""

import os
import shutil
import sys

from tests.cluster import packages
from tests.cluster.isolation import run_apart
from tests.cluster.places import LATEST, ROOT

PROGRAMS = {
    "Debian's packages": "buildah runc debootstrap dpkg-scanpackages containerd ip bindfs "
    "slurmctld slurmd sbatch munged openssl",
    "conda-forge": "etcd coredns kubectl kubelet kube-apiserver",
}

if os.geteuid():
    sys.exit("The cluster check makes namespaces and mounts. Run it as root.")
for source, names in PROGRAMS.items():
    if lacking := [name for name in names.split() if not shutil.which(name)]:
        sys.exit(f"Install from {source}, as docs/development.md says: {', '.join(lacking)}")
packages.fetch()
shutil.rmtree(LATEST, ignore_errors=True)
LATEST.mkdir()
only = ["-k", " ".join(sys.argv[1:])] if sys.argv[1:] else []
pytest = sys.executable, "-m", "pytest", "-m", "cluster", "-p", "no:cacheprovider", "-v"
status = run_apart([*pytest, "--durations=0", "--tb=short", *only, str(ROOT / "tests/cluster")])
print(f"The logs are in {LATEST}")
sys.exit(status)
