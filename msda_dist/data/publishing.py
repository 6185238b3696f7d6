"""Building shards in a folder or in a bucket."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from msda_dist.data.build import Built, Track, build_shards
from msda_dist.data.manifest import MANIFEST
from msda_dist.errors import InputError
from msda_dist.storage import urls
from msda_dist.storage.files import typed_path
from msda_dist.storage.remote import Remote
from msda_dist.storage.settings import StorageSettings

_UPLOADS_AT_ONCE = 8


def build_at(source: Path, out: str, *, track: Track, **options: Any) -> Built:
    """For a bucket, shards are built in the temporary folder and then sent, the manifest last."""
    if not urls.is_url(out):
        return build_shards(source, typed_path(out), track=track, **options)
    bucket = Remote(out, StorageSettings())
    bucket.check_writable("--out")
    if MANIFEST in bucket.names():
        raise InputError(f"{bucket} already holds shards. Use them, delete them, or change --out.")
    bucket.write(".building", b"")  # Finds a missing bucket or permission before hours of work.
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(_UPLOADS_AT_ONCE) as pool:
        built = build_shards(source, Path(scratch), track=track, **options)
        names = [file.path for shard in built.manifest.shards for file in (shard, shard.index)]
        uploads = pool.map(lambda name: bucket.upload(name, Path(scratch, name)), names)
        list(track(uploads, len(names), "Uploading"))
        bucket.upload(MANIFEST, Path(scratch, MANIFEST))
    bucket.remove(".building")
    return built
