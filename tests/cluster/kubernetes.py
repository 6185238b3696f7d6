"""A Kubernetes of one node, from its own programs. Only call this inside `isolation`.

It has no kube-proxy, which would set kernel options, and which a headless Service does not need.
"""

import json
import secrets
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.cluster import image
from tests.cluster.daemons import output, running, succeeds, until
from tests.cluster.isolation import ADDRESS, BRIDGE, HOST_NAME
from tests.cluster.places import LATEST, WORK

STATE = LATEST / "kubernetes"
CONFIG = STATE / "kubeconfig"
_SOCKET = "/run/containerd/containerd.sock"
_KEY, _CERTIFICATE = STATE / "key.pem", STATE / "certificate.pem"


def kubectl(*words, manifests=None):
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})
    words = (*words, "--filename=-") if manifests else words
    return output("kubectl", "--kubeconfig", CONFIG, "--cache-dir=/tmp/kube", *words, input=text)


def get(*words):
    return json.loads(kubectl("get", *words, "--output=json"))


@contextmanager
def cluster():
    STATE.mkdir()
    with ExitStack() as exits:
        for part in _control_plane, _runtime, _node:
            part(lambda *command: exits.enter_context(running(*command)))
        yield


def _control_plane(start):
    new = "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=check", "-days", "1"
    names = "-addext", f"subjectAltName=IP:127.0.0.1,DNS:{HOST_NAME}"
    output("openssl", "req", *new, *names, "-keyout", _KEY, "-out", _CERTIFICATE)
    token = secrets.token_hex()
    (STATE / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    server = {"server": "https://127.0.0.1:6443", "certificate-authority": str(_CERTIFICATE)}
    config = {
        "clusters": [{"name": "check", "cluster": server}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "check", "context": {"cluster": "check", "user": "admin"}}],
        "current-context": "check",
    }
    CONFIG.write_text(json.dumps({"apiVersion": "v1", "kind": "Config", **config}))
    start("etcd", "--data-dir=/run/etcd")
    start(
        "kube-apiserver",
        "--etcd-servers=http://127.0.0.1:2379",
        "--bind-address=127.0.0.1",
        f"--advertise-address={ADDRESS}",
        f"--tls-cert-file={_CERTIFICATE}",
        f"--tls-private-key-file={_KEY}",
        f"--token-auth-file={STATE / 'tokens.csv'}",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://check.invalid",
        f"--service-account-key-file={_KEY}",
        f"--service-account-signing-key-file={_KEY}",
        "--service-cluster-ip-range=10.78.0.0/24",
    )
    ask = "kubectl", "--kubeconfig", CONFIG, "get", "--raw=/readyz"
    until(lambda: succeeds(*ask), "API server")
    common = f"--kubeconfig={CONFIG}", "--leader-elect=false", "--secure-port=0"
    start("kube-controller-manager", *common, "--flex-volume-plugin-dir=/run/flex")
    start("kube-scheduler", *common)
    zone = f"kubernetes cluster.local {{\nkubeconfig {CONFIG} check\n}}"
    (STATE / "Corefile").write_text(f".:53 {{\nbind {ADDRESS}\n{zone}\n}}\n")
    start("coredns", "-conf", STATE / "Corefile")


def _runtime(start):
    addresses = {"type": "host-local", "subnet": "10.77.0.0/24", "rangeStart": "10.77.0.2"}
    network = {"type": "bridge", "bridge": BRIDGE, "ipam": addresses}
    (STATE / "cni").mkdir()
    (STATE / "cni/pods.conflist").write_text(
        json.dumps({"cniVersion": "1.0.0", "name": "pods", "plugins": [network]})
    )
    (STATE / "containerd.toml").write_text(f"""
        version = 2
        root = "{WORK / "containerd"}"
        disabled_plugins = ["io.containerd.internal.v1.opt"]
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{image.PAUSE}"
        restrict_oom_score_adj = true
        disable_apparmor = true
        cni = {{bin_dir = "/usr/lib/cni", conf_dir = "{STATE / "cni"}"}}
    """)
    start("containerd", "--config", STATE / "containerd.toml")
    ctr = "ctr", "--address", _SOCKET, "--namespace", "k8s.io"
    until(lambda: Path(_SOCKET).exists() and succeeds(*ctr, "version"), "containerd")
    for name in image.PAUSE, image.IMAGE:
        number = image.buildah("inspect", "--type=image", "--format={{.FromImageID}}", name)
        if f"sha256:{number}" not in output(*ctr, "images", "list", "--quiet").split():
            archive = STATE / "image.tar"
            image.buildah("push", name, f"docker-archive:{archive}:{name}")
            output(*ctr, "images", "import", archive)
            archive.unlink()


def _node(start):
    """With kernel defaults protected, a kubelet would sooner stop than change a setting."""
    config = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{_SOCKET}",
        "protectKernelDefaults": True,
        "makeIPTablesUtilChains": False,
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "failSwapOn": False,
        "failCgroupV1": False,
        "oomScoreAdj": 0,
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "100Mi"},
        "volumePluginDir": "/run/flex",
        "clusterDNS": [ADDRESS],
        "clusterDomain": "cluster.local",
        "enableServer": False,
        "authentication": {"webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
    }
    (STATE / "kubelet.json").write_text(json.dumps(config))
    options = f"--kubeconfig={CONFIG}", f"--node-ip={ADDRESS}", f"--root-dir={STATE / 'kubelet'}"
    start("kubelet", f"--config={STATE / 'kubelet.json'}", *options)
    until(lambda: any("taints" not in node["spec"] for node in get("nodes")["items"]), "node")
    until(lambda: get("serviceaccounts")["items"], "service account")
