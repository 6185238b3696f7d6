"""Building our Dockerfile with buildah, on the fetched base and from the fetched packages."""

import os
import subprocess

from tests.cluster.places import BASE, DEBS, LATEST, ROOT, WHEELS, WORK

IMAGE, BASE_IMAGE, PAUSE = (f"localhost/{name}:check" for name in ("msda-dist", "base", "pause"))
_STORE = "--root", WORK / "buildah", "--runroot", "/run/buildah", "--storage-driver", "overlay"
_RUN = "--isolation", "oci", "--network", "host"
"""The host's network is the check's own, which leads nowhere."""
_CONFIG = '[network]\nnetwork_config_dir = "/run/buildah/networks"\n'
"""By default buildah makes that folder in /etc, which is read-only here."""


def buildah(*words):
    (config := LATEST / "containers.conf").write_text(_CONFIG)
    env = os.environ | {"CONTAINERS_CONF": str(config)}
    env["TMPDIR"] = str(LATEST)  # Layers are too large for memory.
    done = subprocess.run(["buildah", *_STORE, *words], capture_output=True, text=True, env=env)
    with (LATEST / "buildah.log").open("a") as log:
        print("$ buildah", *words, f"\n{done.stdout}{done.stderr}", file=log)
    assert done.returncode == 0, (done.stdout + done.stderr)[-3000:]
    return done.stdout.strip()


def build():
    """The base points apt and pip at folders, as a company's base would at its mirrors."""
    buildah("rm", "--all")
    if BASE_IMAGE not in buildah("images", "--format", "{{.Name}}:{{.Tag}}").split():
        (BASE / "etc/apt/sources.list").write_text("deb [trusted=yes] file:/debs ./\n")
        (BASE / "etc/pip.conf").write_text("[global]\nno-index = true\nfind-links = /wheels\n")
        container = buildah("from", "scratch")
        buildah("copy", container, BASE, "/")
        buildah("config", "--env", "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", container)
        buildah("commit", container, BASE_IMAGE)
        buildah("config", "--user", "65535", "--entrypoint", '["sleep", "infinity"]', container)
        buildah("commit", "--rm", container, PAUSE)
    packages = "--volume", f"{DEBS}:/debs:ro", "--volume", f"{WHEELS}:/wheels:ro"
    options = "--layers", "--pull-never", "--build-arg", f"BASE={BASE_IMAGE}", "--tag", IMAGE
    buildah("build", *_RUN, *packages, *options, ROOT)


def run(*command):
    """Run a command in the image, as its own user, and return what it prints."""
    container = buildah("from", "--pull-never", IMAGE)
    try:
        return buildah("run", *_RUN, container, "--", *command)
    finally:
        buildah("rm", container)
