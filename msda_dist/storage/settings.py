"""The `storage` section of the config: how remote shards and run folders are reached."""

from pydantic import Field, PositiveFloat, PositiveInt

from msda_dist.settings import Settings


class StorageSettings(Settings):
    cache_dir: str | None = None
    """Where a node keeps remote shards. Default: `shards` in the user's cache folder."""
    cache_gb: PositiveFloat = 20
    """The most that the cache holds, in units of 10⁹ bytes."""
    timeout: PositiveFloat = 30
    """Seconds of silence after which a transfer counts as stalled. Any call ends after five times
    this without progress."""
    attempts: PositiveInt = Field(default=6, le=100)
    """Tries per transfer. The pause between them doubles from half a second, up to 30."""
