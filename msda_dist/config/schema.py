"""The whole config. Each section is declared beside the component that reads it."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import PrivateAttr, SerializeAsAny

from msda_dist.data.settings import AugmentSettings, DataSettings
from msda_dist.engine.settings import EngineSettings, OptimSettings, TrainSettings
from msda_dist.methods.base import Method, MethodOptions
from msda_dist.models.settings import ModelSettings
from msda_dist.runs import stored_run
from msda_dist.runs.settings import RunSettings, TrackingSettings
from msda_dist.settings import Settings, added, without_added
from msda_dist.storage import urls
from msda_dist.storage.settings import StorageSettings

FORMAT_VERSION = 1

FROM = "train.from"
URL_KEYS = ("data.root", "run.dir", "tracking.uri", FROM)
PATH_KEYS = (
    "data.root",
    "run.dir",
    "data.target_labels",
    "data.target_guesses",
    "model.pretrained",
    "model.descriptions",
    "method.manager_pretrained",
    "engine.deepspeed_config",
    "storage.cache_dir",
)
# These keys change where and how fast a run goes, and at most its rounding. The data and the
# number of steps are in a run's identity under other keys than `data.root` and `train.epochs`.
_HARMLESS = (
    "run.",
    "tracking.",
    "storage.",
    "engine.",
    "data.root",
    "data.workers",
    "data.decode",
    "data.cache",
    "train.epochs",
)
ONLY_WITH = {"model.ghost_groups": ("model.norm", "ghost")}
"""Keys that have no effect, and so are outside the identity, unless another key has this value."""


@dataclass(frozen=True)
class Command:
    """What a config was resolved from. Equal configs stay equal, however they were asked for."""

    overrides: Mapping[str, Any] = field(compare=False, repr=False)
    recipe_keys: Collection[str] = field(compare=False, repr=False)
    """The keys that the recipe sets, unless the command names a built-in one."""
    file: Path | None = field(default=None, compare=False)
    """The recipe's path, if it is a user's file."""

    @property
    def given_keys(self) -> set[str]:
        return {*self.overrides, *self.recipe_keys}


def stage_settings() -> Any:
    """The class of the `stages` section. Its import is slow, so keys are checked before it."""
    from msda_dist.config.stage_lists import StageSettings

    return StageSettings


class Config(Settings):
    data: DataSettings = DataSettings()
    augment: AugmentSettings = AugmentSettings()
    method: SerializeAsAny[MethodOptions]
    model: ModelSettings = ModelSettings()
    optim: OptimSettings = OptimSettings()
    train: TrainSettings = TrainSettings()
    stages: Any = None
    """An instance of `stage_settings()`."""
    engine: EngineSettings = EngineSettings()
    run: RunSettings = RunSettings()
    tracking: TrackingSettings = TrackingSettings()
    storage: StorageSettings = StorageSettings()
    _method_class: type[Method] = PrivateAttr()
    _command: Command = PrivateAttr()

    @property
    def command(self) -> Command:
        return self._command

    @property
    def method_class(self) -> type[Method]:
        """The class that `method.name` named when this was resolved. Its file may change later."""
        return self._method_class

    @property
    def stage_names(self) -> tuple[str, ...]:
        """The stages that make this run's model, in order."""
        return self.stages.names(self.method.name, self.data, self.model, self.train, self.run)

    @property
    def uses_class_names(self) -> bool:
        return self.stages.use_class_names((self.method.name, *self.stage_names))

    def public(self) -> dict[str, Any]:
        """Every value by dotted key, without credentials: all that may be stored or shown."""
        values = dict(flatten(self.model_dump(mode="json")))
        return values | {
            key: (stored_run.public if key == FROM else urls.public)(values[key])
            for key in URL_KEYS
            if values[key]
        }

    def identity(self) -> dict[str, Any]:
        """The values that can change the result."""
        values = {k: v for k, v in self.public().items() if not is_harmless(k)}
        unused = self.stages.unused_keys(self.stage_names)
        values = {key: value for key, value in values.items() if not key.startswith(unused)}
        for key, (other, value) in ONLY_WITH.items():
            if values[other] != value:
                del values[key]
        return without_added(values, self.before_added())

    def before_added(self) -> dict[str, Any]:
        """What runs had before these keys existed. `identity` leaves such values out."""
        return added_to_config() | added(type(self.method), "method.")


def added_to_config() -> dict[str, Any]:
    """The `before` of every key that is marked `Added`, except the options of methods."""
    return added(Config) | added(stage_settings(), "stages.")


def is_harmless(key: str) -> bool:
    return key.startswith(_HARMLESS) and key != "engine.precision"


def flatten(
    tree: Mapping[Any, Any], prefix: str = "", leaf_keys: Collection[str] = ()
) -> Iterator[tuple[str, Any]]:
    """Each value under its dotted key. A mapping that has one of `leaf_keys` stays whole."""
    for key, value in tree.items():
        if isinstance(value, Mapping) and value.keys().isdisjoint(leaf_keys):
            yield from flatten(value, f"{prefix}{key}.", leaf_keys)
        else:
            yield f"{prefix}{key}", value


def nest(values: Mapping[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in values.items():
        *path, last = key.split(".")
        branch = tree
        for name in path:
            branch = branch.setdefault(name, {})
        branch[last] = value
    return tree
