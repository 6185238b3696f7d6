"""The schema of a study file, and reading one with the command line's overrides."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    model_validator,
)

from msda_dist.config.defaults import STUDY, Defaults, declared_defaults
from msda_dist.config.recipe_files import read_document, read_limited, read_word
from msda_dist.config.schema import Config, flatten
from msda_dist.errors import InputError, unknown
from msda_dist.settings import CommaSeparated, Settings, Values, added, updated, without_added
from msda_dist.storage.files import is_file, typed_path
from msda_dist.studies.folder import Rule

FORMAT_VERSION = 1

_HERE = Path(__file__).parent
_SHIPPED = _HERE / "tune" if (_HERE / "tune").is_dir() else _HERE.parents[1] / "tune"
LIST_FOR_KEY = {"data.target": "targets", "method.name": "methods", "train.seed": "seeds"}
"""The config keys that a study sets through lists, and the names of those lists."""


def _by_key(tree: Any) -> Any:
    """Sections and dotted keys mean the same. A range stays whole."""
    if not isinstance(tree, Mapping | None):
        return tree
    return dict(flatten(tree or {}, leaf_keys=("low", "high")))


ByKey = BeforeValidator(_by_key)
Choices = Annotated[list[Any], CommaSeparated, Field(min_length=1)]
Names = Annotated[tuple[str, ...], CommaSeparated, Field(min_length=1)]


def _are_distinct(names: dict[str, str]) -> dict[str, str]:
    if len(set(names.values())) < len(names):
        raise ValueError("two have the same name")
    return names


ShownNames = Annotated[dict[str, str], AfterValidator(_are_distinct)]


class Range(Settings):
    low: float
    high: float
    log: bool = False
    integer: bool = False

    @model_validator(mode="after")
    def _is_in_order(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high and, with log, above 0")
        return self

    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        """A search's hash includes the repr, so an added key must not change it."""
        yield from without_added(self.model_dump(), added(Range)).items()


class Design(Settings):
    """What is set and what is varied, for all methods or for one."""

    settings: Annotated[Values, ByKey] = Field(default={})
    grid: Annotated[dict[str, Choices], ByKey] = Field(default={})
    sensitivity: Annotated[dict[str, Choices], ByKey] = Field(default={})
    space: Annotated[dict[str, Range | Choices], ByKey] = Field(default={})
    variants: dict[str, Annotated[Values, ByKey]] = Field(default={})


class Search(Settings):
    algorithm: Literal["random", "optuna"] = "random"
    trials: int = Field(default=16, ge=1, le=10_000)
    asha: bool = False
    reduction: int = Field(default=2, ge=2)
    seed: NonNegativeInt = 0

    def steering(self) -> Values:
        """All that decides what is drawn and what is stopped."""
        return without_added(self.model_dump(mode="json", exclude={"trials"}), added(Search))


class Resources(Settings):
    ranks: PositiveInt = 1
    cpus: PositiveInt | None = None
    gpus: float | None = Field(default=None, ge=0, le=1)

    @model_validator(mode="after")
    def _ranks_share_no_gpu(self) -> Self:
        if self.ranks > 1 and self.gpus not in (None, 0, 1):
            raise ValueError("gpus is per rank, and only a trial of one rank can take a fraction")
        return self


class Spec(Design):
    recipe: str | None = None
    targets: Names | None = None
    methods: Names | None = None
    seeds: Annotated[tuple[NonNegativeInt, ...], CommaSeparated, Field(min_length=1)] | None = None
    per_method: dict[str, Design] = Field(default={})
    search: Search = Search()
    select: Rule = "auto"
    baseline: str | None = None
    row_names: ShownNames = Field(default={})
    column_names: ShownNames = Field(default={})
    resources: Resources = Resources()
    address: str | None = None


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_SHIPPED.glob("*.yaml"))}


def todays_defaults() -> Defaults:
    """Today's defaults, with those of the study keys that steer a search or choose a winner."""
    study = {
        k: v for k, v in declared_defaults(Spec).items() if v is not None and "resources." not in k
    }
    return Defaults(values=Defaults.today().values | {STUDY: study})


def read_spec(
    name: str, words: Sequence[str], defaults: Defaults | None = None
) -> tuple[Spec, Values]:
    """The spec, and those of the `key=value` words that are config keys for every trial."""
    path = typed_path(name)
    if not path.is_file():
        if name not in shipped():
            is_path = path.suffix or "/" in name
            raise InputError(
                f"There is no study file {name}. Those that are built in: {', '.join(shipped())}."
                if is_path
                else unknown("study", name, shipped())
            )
        path = shipped()[name]
    content = read_limited(path, "study file")
    tree = read_document(content, name, FORMAT_VERSION, "study file", "keys like `recipe:`")
    if isinstance(recipe := tree.get("recipe"), str) and is_file(path.parent / recipe):
        tree["recipe"] = str(path.parent / recipe)
    tree = _validated(tree, f"{name}: ").model_dump(exclude_unset=True)
    overrides = {}
    for word in words:
        if "=" not in word:
            raise InputError(f"Expected key=value, with no spaces and no dashes, and got: {word}")
        key, value = read_word(word)
        key = LIST_FOR_KEY.get(key, key)
        first = key.partition(".")[0]
        if first in Config.model_fields:
            overrides[key] = value
        elif first in Spec.model_fields:
            _put(tree, _path_of(key), value)
        else:
            raise InputError(unknown("key", first, [*Spec.model_fields, *Config.model_fields]))
    given = _validated(tree, "").model_dump(exclude_unset=True)
    for key, value in (defaults or todays_defaults()).of(STUDY, Spec).items():
        *sections, last = key.split(".")
        branch = given.setdefault(sections[0], {}) if sections else given
        branch.setdefault(last, value)
    return _with_methods_beside(_validated(given, ""), path.parent), overrides


def _with_methods_beside(spec: Spec, folder: Path) -> Spec:
    """A method's file that is not in the working folder may be beside the study's."""

    def found(name: str) -> str:
        file = name.partition(":")[0]
        is_beside = file.endswith(".py") and is_file(folder / file) and not is_file(file)
        return str(folder / name) if is_beside else name

    methods = spec.methods and tuple(map(found, spec.methods))
    per_method = {found(name): design for name, design in spec.per_method.items()}
    return updated(spec, {"methods": methods, "per_method": per_method})


def _path_of(key: str) -> list[str]:
    """Split a typed key into its path through the spec. A config key stays in one piece."""
    first, _, rest = key.partition(".")
    name, _, inner = rest.partition(".")
    if first == "per_method" and inner:
        return [first, name, *_path_of(inner)]
    if first == "variants" and inner:
        return [first, name, inner]
    return [first, rest] if rest else [first]


def _put(tree: Values, path: list[str], value: Any) -> None:
    """A null value removes the entry, except under `settings`, where null is a value."""
    for name in path[:-1]:
        if not isinstance(tree := tree.setdefault(name, {}), dict):
            raise InputError(f"{name} has no parts. Write {name}=VALUE.")
    if value is None and path[-2:-1] != ["settings"]:
        tree.pop(path[-1], None)
    else:
        tree[path[-1]] = value


def _validated(tree: Values, where: str) -> Spec:
    try:
        return Spec.model_validate({key: value for key, value in tree.items() if value is not None})
    except ValidationError as error:
        problem = error.errors()[0]
    # Pydantic also names a union's members, as in list[str]. An unknown key stays as typed.
    place = list(map(str, problem["loc"]))
    typed = [place.pop()] if problem["type"] == "extra_forbidden" else []
    *parents, last = *(part for part in place if "[" not in part), *typed
    if problem["type"] == "extra_forbidden":
        sections = {"search": Search, "resources": Resources, "per_method": Design}
        owner = sections.get(parents[0]) if parents else Spec
        is_config_key = last.partition(".")[0] in Config.model_fields
        hint = " Config keys go under `settings:`." if is_config_key else ""
        choices = getattr(Range if "space" in parents else owner, "model_fields", ())
        raise InputError(where + unknown("key", ".".join([*parents, last]), choices) + hint)
    wanted = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    raise InputError(f"{where}{'.'.join([*parents, last])}: {wanted.partition(', unable')[0]}.")
