"""From a spec to the rows, candidates and trials of a study, each with its checked config."""

import hashlib
import json
import re
import uuid
from collections.abc import Sequence
from itertools import product
from pathlib import Path

from msda_dist.config.defaults import CONFIG, Defaults
from msda_dist.config.plugins import as_stored, digest, find_method
from msda_dist.config.recipe_files import is_built_in, read_recipe
from msda_dist.config.resolving import resolve
from msda_dist.config.schema import Config, flatten
from msda_dist.data.loading.splits import Splits, make_splits
from msda_dist.data.settings import DEMO_ROOT
from msda_dist.data.store import Store
from msda_dist.errors import InputError, unknown
from msda_dist.job.preparation import completed, identity_of, open_data
from msda_dist.runs.settings import TrackingSettings
from msda_dist.settings import Values
from msda_dist.studies.folder import Candidate, Row, Study, Trial
from msda_dist.studies.rows import RowSpec, row_specs
from msda_dist.studies.search import draw, values_at
from msda_dist.studies.spec import Spec, todays_defaults

MAX_TRIALS = 20_000
_SNAPSHOTS_UNDER_ASHA = 4


class Planner:
    def __init__(
        self,
        spec: Spec,
        overrides: Values,
        defaults: Defaults | None = None,
        stored_methods: Sequence[Path] = (),
    ) -> None:
        """`defaults` are today's, unless the study began with others.

        `stored_methods` are the trials' copies of users' methods, which outlast a changed comment.
        """
        self.spec, self.search = spec, spec.search
        is_demo = (spec.settings | overrides).get("data.root", DEMO_ROOT) == DEMO_ROOT
        recipe = spec.recipe or ("demo" if is_demo else None)
        self.defaults = (defaults or todays_defaults()).with_recipe(recipe)
        self._recipe: Values = {}
        if recipe:
            is_ours = is_built_in(recipe)
            self._recipe = self.defaults.recipes[recipe] if is_ours else read_recipe(recipe)
        self._stores: dict[str, Store] = {}
        self._splits: dict[tuple[str, int, bool], Splits] = {}
        self.configs: dict[str, Config] = {}
        """Each trial's config, by the trial's name."""
        self.notes: list[str] = []
        """What the user should know before the study starts."""
        self.given_to_all = list(spec.settings | overrides)

        default_method = self.defaults.values[CONFIG]["method.name"]
        methods = spec.methods or [dict(flatten(self._recipe)).get("method.name") or default_method]
        listed = row_specs(spec, list(dict.fromkeys(methods)), overrides)
        self._method_classes = {
            name: as_stored(find_method(name), stored_methods)
            for name in {row.method for row in listed}
        }
        self._rows = list(map(self._row, listed))
        self.row_specs = dict(zip((row.label for row in self._rows), listed, strict=True))
        self.common = self._resolve(listed[0], next(listed[0].settings()))
        """The first trial's config, from which to read the settings that all trials share."""
        self.seeds = list(dict.fromkeys(spec.seeds or [self.common.train.seed]))
        self.targets = self._targets()

    def study(self, name: str, earlier: Study | None) -> Study:
        """Plan every trial. Searches keep what they drew and decided in the `earlier` start."""
        candidates = sum(row_spec.size for row_spec in self.row_specs.values())
        if (count := candidates * len(self.targets) * len(self.seeds)) > MAX_TRIALS:
            raise InputError(
                f"The study has {count:,} trials. Split it: the limit is {MAX_TRIALS:,}."
            )
        searches = {(r.label, r.search): r.candidates for r in earlier.rows} if earlier else {}
        for row in self._rows:
            listed = (self.candidate(row, v) for v in self.row_specs[row.label].settings())
            row.candidates = list(
                {candidate.trials[0].name: candidate for candidate in listed}.values()
            )
            if row.kind == "space":
                known = searches.get((row.label, row.search), [])[: self.search.trials]
                row.candidates = [self._replanned(row, candidate) for candidate in known]
                while self.search.algorithm == "random" and self.left_to_draw(row):
                    self.add_drawn(row, [])
        labels = [row.label for row in self._rows]
        if self.spec.baseline not in (None, *labels):
            raise InputError("baseline: " + unknown("row", str(self.spec.baseline), labels))
        manifest = self._store(self.common).manifest
        study_id = earlier.id if earlier else uuid.uuid4().hex
        return Study(
            id=study_id,
            name=name,
            select=self.spec.select,
            baseline=self.spec.baseline or ("source_only" if "source_only" in labels else None),
            targets=self.targets,
            seeds=self.seeds,
            labelled=all(manifest.domains[target].labelled for target in self.targets),
            experiment=self._experiment(f"{name}-{study_id[:6]}", earlier),
            rows=self._rows,
        )

    def _experiment(self, new: str, earlier: Study | None) -> str:
        """A stored config has the default experiment, which as a recipe does not name one."""
        given = self.common.tracking.experiment
        if "tracking.experiment" in self.given_to_all or given != TrackingSettings().experiment:
            return given
        return earlier.experiment if earlier else new

    def left_to_draw(self, row: Row) -> int:
        return self.search.trials - len(row.candidates) if row.kind == "space" else 0

    def add_drawn(self, row: Row, scores: list[float | None]) -> Candidate:
        """The search's next candidate, given the final `scores` of those before it."""
        space = self.row_specs[row.label].axes
        point = draw(space, self.search, row.candidates, scores)
        row.candidates.append(self.candidate(row, values_at(space, point)))
        row.candidates[-1].point = point
        return row.candidates[-1]

    def candidate(self, row: Row, values: Values) -> Candidate:
        row_spec = self.row_specs[row.label]
        typed = self._resolve(row_spec, values).public()
        varied = {key: typed.get(key) for key in row_spec.axes}
        pairs = product(self.targets, self.seeds)
        trials = [self._trial(row_spec, values, *pair) for pair in pairs]
        return Candidate(values=varied, trials=trials)

    def _store(self, config: Config) -> Store:
        if config.data.root not in self._stores:
            self._stores[config.data.root] = open_data(config)
        return self._stores[config.data.root]

    def splits(self, config: Config) -> Splits:
        data, seed = config.data, config.train.seed
        oracle = config.method_class.trains_on_target_labels
        if (key := (data.model_dump_json(), seed, oracle)) not in self._splits:
            self._splits[key] = make_splits(self._store(config), data, seed, oracle)
        return self._splits[key]

    def steps(self, config: Config) -> int:
        return completed(config, self.splits(config))[1]

    def _trial(self, row_spec: RowSpec, values: Values, target: str, seed: int) -> Trial:
        config = self._resolve(row_spec, values | {"data.target": target, "train.seed": seed})
        splits = self.splits(config)
        complete, _ = completed(config, splits)
        # A key that cannot change a result, such as the strategy, still makes a trial if varied.
        varied = row_spec.axes.keys() | row_spec.variant_settings.keys()
        identity = {key: value for key, value in complete.public().items() if key in varied}
        identity |= identity_of(complete, splits)
        readable = re.sub(r"[^\w-]+", "_", f"{config.method_class.name}-{target}")[:50]
        name = f"{readable}-seed{seed}-{_digest(identity)}"
        self.configs.setdefault(name, config)
        return Trial(name=name, target=target, seed=seed)

    def _resolve(self, row_spec: RowSpec, values: Values) -> Config:
        values = row_spec.method_settings | row_spec.variant_settings | values
        values["method.name"] = row_spec.method
        return resolve(self._recipe, values, self._method_classes[row_spec.method], self.defaults)

    def _row(self, row_spec: RowSpec) -> Row:
        method_class = self._method_classes[row_spec.method]
        row = Row(
            method=method_class.name,
            variant=row_spec.variant,
            kind=row_spec.kind,
            trains_on_target_labels=method_class.trains_on_target_labels,
        )
        if row_spec.kind == "space":
            steering = self.search.steering() | {"by": self.spec.select, "in": repr(row_spec.axes)}
            start = self._resolve(row_spec, next(row_spec.settings())).identity()
            start["source"] = method_class.source and digest(method_class.source)
            row.search = _digest(steering | start)
        return row

    def _replanned(self, row: Row, known: Candidate) -> Candidate:
        fresh = self.candidate(row, values_at(self.row_specs[row.label].axes, known.point))
        return Candidate.model_validate(dict(known) | {"trials": fresh.trials})

    def _targets(self) -> list[str]:
        domains = self._store(self.common).manifest.domains
        if self.spec.targets == ("all",) and "all" not in domains:
            return [name for name, domain in domains.items() if domain.labelled]
        return list(dict.fromkeys(self.spec.targets or [self.splits(self.common).test.domain]))


def trial_settings(config: Config, select: str, has_rungs: bool) -> Values:
    """How a trial differs from the same run outside a study. No such key can change a result."""
    settings: Values = {}
    if "run.statistics" not in config.command.given_keys:  # Only a deployed model needs them.
        settings["run.statistics"] = False
    if select in ("bnm", "class_ami"):
        settings["run.all_scores"] = True
    if has_rungs:
        settings["run.snapshots"] = snapshots_under_asha(config)
    elif config.run.snapshots == 0:  # The last one shows a collapse, and costs next to nothing.
        settings["run.snapshots"] = 1
    return settings


def snapshots_under_asha(config: Config) -> int:
    """Snapshots are ASHA's rungs, so their number cannot be left to each run."""
    return _SNAPSHOTS_UNDER_ASHA if config.run.snapshots == "auto" else config.run.snapshots


def _digest(values: Values) -> str:
    """Keys without a value are left out, so that a new optional key renames nothing."""
    given = {key: value for key, value in values.items() if value is not None}
    return hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()[:10]
