"""The `data` and `augment` sections of the config."""

from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationInfo,
    field_validator,
)

from msda_dist.data.augment.ops import OPERATIONS
from msda_dist.data.images import Fit
from msda_dist.data.manifest import Protocol
from msda_dist.errors import unknown
from msda_dist.settings import Added, CommaSeparated, Fraction, PathOrUrl, Settings

DEMO_ROOT = "builtin:demo"

Sampling = Literal["pooled", "equal", "domains", "classes"]
Names = Annotated[tuple[str, ...], CommaSeparated, Field(min_length=1)]
Length = Annotated[int, Field(ge=8, le=4096)]


def _height_and_width(value: Any) -> Any:
    return value.split(",") if isinstance(value, str) and "," in value else value


class DataSettings(Settings):
    root: PathOrUrl = DEMO_ROOT
    """A folder or URL of shards."""
    target: str | None = None
    """The domain to adapt to, or several as `a,b`. Default: the only unlabelled domain."""
    sources: Names | None = None
    """Default: every other labelled domain."""
    classes: Annotated[Names | None, Added(before=None)] = None
    """The classes of a run that reads no source. `shot` takes them from `model.pretrained`."""
    protocol: Protocol | None = None
    """`split`: adapt on the target's `train` and score its `test`. `whole`: both on all of it.
    Default: the benchmark's, or else `split`."""
    target_labels: Annotated[PathOrUrl | None, Added(before=None)] = None
    """A table of `path` and `label` for target images. They train, and are left out of scoring."""
    target_shots: Annotated[NonNegativeInt, Added(before=0)] = 0
    """The same for this many images of each class, drawn with their labels from the shards."""
    target_guesses: Annotated[PathOrUrl | None, Added(before=None)] = None
    """A model's predictions for the target. Its batches then draw each guessed class equally often,
    so that BatchNorm does not take a common class for the target's style."""
    sampling: Sampling = "pooled"
    """How sources are drawn: `pooled`, with `equal` rows of each in every batch, or at random in
    equal shares of `domains` or of `classes`."""
    image_size: Annotated[Length | tuple[Length, Length], BeforeValidator(_height_and_width)] = 224
    """The network's input in pixels: one side, or height and width."""
    fit: Fit = "squash"
    """How an image of another shape fills the input: `squash`, `crop` (the centre) or `pad`."""
    source_batch: int = Field(default=64, ge=1, le=2**20)
    """Source images per step, over all ranks."""
    target_batch: int = Field(default=64, ge=1, le=2**20)
    """Target images per step, over all ranks."""
    validation: float = Field(default=0.05, ge=0, le=0.5)
    """The share of each source held out for validation, unless it has a `val` split."""
    group_copies: Annotated[bool, Added(before=False)] = False
    """Count exact and near copies of an image as one group, in hold-outs and folds."""
    workers: Literal["auto"] | NonNegativeInt = "auto"
    """Loader processes per rank. `auto`: none on a CPU, up to 12 beside a GPU."""
    decode: Literal["host", "device"] = "host"
    """Where training decodes JPEGs: `host` or `device`. `msda bench` says which is faster."""
    cache: Literal["auto", "device", "memory", "off"] = "auto"
    """Where decoded images are kept, as far as they fit: in the node's `memory`, on the `device`,
    or `off`. `auto`: where they are decoded. It changes no result."""
    lanes: PositiveInt = 1
    """Parts of the batch that each read their own shards. Set it to the number of nodes."""
    shuffle_window: PositiveInt = 4
    """How many of a domain's shards are shuffled together."""

    @field_validator("cache")
    @classmethod
    def _fits_decode(cls, cache: str, info: ValidationInfo) -> str:
        if cache == "memory" and info.data.get("decode") == "device":
            raise ValueError("with data.decode=device no image is decoded on the host. Use auto.")
        return cache

    @property
    def height_width(self) -> tuple[int, int]:
        size = self.image_size
        return (size, size) if isinstance(size, int) else size

    @property
    def image_bytes(self) -> int:
        return 3 * self.height_width[0] * self.height_width[1]

    def batch_bytes(self, ranks: int) -> int:
        """The size of the decoded images that one of so many ranks gets for a step."""
        return self.image_bytes * (self.source_batch + self.target_batch) // ranks


class AugmentSettings(Settings):
    flip: bool = True
    """Mirror half of the images, in both views."""
    turns: Annotated[bool, Added(before=False)] = False
    """Turn images by random quarter turns, in both views; by half turns if they are not square."""
    shift: float = Field(default=0.0625, ge=0, le=0.5)
    """The largest shift in both views, as a share of the side. Edges are reflected."""
    crop_area: Annotated[float, Field(gt=0, le=1), Added(before=1.0)] = 1
    """Below 1, both views start with a random resized crop of at least this share of the area."""
    operations: Annotated[tuple[str, ...], CommaSeparated, Field(min_length=1)] = tuple(OPERATIONS)
    """What the strong view draws from."""
    rounds: int = Field(default=2, ge=0, le=16)
    """Operations per image in the strong view."""
    magnitudes: dict[str, Annotated[tuple[float, float], CommaSeparated]] = Field(default={})
    """Ranges in place of the usual ones, such as `augment.magnitudes.rotate=-10,10`."""
    cutout: Fraction = 0.3
    """The side of the strong view's grey patch, as a share of the image's; with
    `model.frozen`, the share of features dropped. 0 for none."""

    @field_validator("operations")
    @classmethod
    def _known(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if name not in OPERATIONS:
                raise ValueError(unknown("operation", name, OPERATIONS))
        return names

    @field_validator("magnitudes")
    @classmethod
    def _in_range(cls, ranges: dict[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
        limits = {
            name: operation.limits
            for name, operation in OPERATIONS.items()
            if any(operation.limits)
        }
        for name, (low, high) in ranges.items():
            if name not in limits:
                raise ValueError(unknown("operation with a magnitude", name, limits))
            lowest, highest = limits[name]
            if not lowest <= low <= high <= highest:
                raise ValueError(f"{name} takes low,high between {lowest:g} and {highest:g}.")
        return ranges
