import subprocess
from pathlib import Path

from msda_dist import __version__
from msda_dist.runs.provenance import code_version


def git(*words):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", *words]
    return subprocess.run(command, capture_output=True, check=True, text=True).stdout.strip()


def test_a_checkout_gives_its_commit_and_a_copy_inside_anothers_repository_does_not():
    git("init")
    Path("code.py").write_text("1")
    git("add", ".")
    git("commit", "-m", "First")
    Path("untracked.txt").touch()
    clean = {"version": __version__, "commit": git("rev-parse", "HEAD"), "modified": False}
    assert code_version(Path.cwd()) == clean
    Path("code.py").write_text("2")
    assert code_version(Path.cwd()) == clean | {"modified": True}
    Path("site-packages").mkdir()
    assert code_version(Path("site-packages").absolute())["commit"] is None
