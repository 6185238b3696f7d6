"""Keeps what today's code stores, for later releases to open. Never replace an archive.

After a format's version rises: python -m tests.released.storing tests/released/formats-N.zip
"""

import shutil
import sys
import tempfile
import zipfile
from contextlib import chdir, suppress
from pathlib import Path

from msda_dist import api
from msda_dist.config.resolving import config_from_words
from msda_dist.job import training
from tests.jobs import tiny, train
from tests.pictures import contents, draw_domains


def store():
    api.build_shards(draw_domains(Path("images"), {"blue": 15, "green": 15, "red": 9}), "shards")
    words = tiny("shards", "run.dir=finished")
    with suppress(training.Paused):
        training.run(config_from_words(words), pause_at=4)
    shutil.copytree("finished", "stopped")
    train(words)
    api.export("finished", "export")
    for bulky in ("images", "finished/checkpoints"):
        shutil.rmtree(bulky)


if __name__ == "__main__":
    with (
        zipfile.ZipFile(sys.argv[1], "x", zipfile.ZIP_DEFLATED) as archive,
        tempfile.TemporaryDirectory() as scratch,
        chdir(scratch),
    ):
        store()
        for name, content in sorted(contents(Path()).items()):
            archive.writestr(str(name), content)
