"""From a spec to the rows, candidates and trials of a study, each with its checked config."""

import hashlib
import json
import re
import uuid
from itertools import product

from msda_dist.config.defaults import CONFIG, Defaults
from msda_dist.config.plugins import digest, find_method
from msda_dist.config.recipe_files import is_built_in, read_recipe
from msda_dist.config.resolving import resolve
from msda_dist.config.schema import Config, flatten
from msda_dist.data.loading.splits import Splits, make_splits
from msda_dist.data.manifest import Manifest
from msda_dist.data.settings import DEMO_ROOT
from msda_dist.data.store import Store
from msda_dist.errors import InputError, unknown
from msda_dist.job.preparation import completed, identity_of, open_data
from msda_dist.settings import Values
from msda_dist.studies.folder import Candidate, Row, Study, Trial
from msda_dist.studies.rows import RowSpec, row_specs
from msda_dist.studies.search import draw, values_at
from msda_dist.studies.spec import Spec, todays_defaults

MOST_TRIALS = 20_000


class Planner:
    def __init__(self, spec: Spec, overrides: Values, defaults: Defaults | None = None) -> None:
        """`defaults` are today's, unless the study began with others."""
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

        usual = self.defaults.values[CONFIG]["method.name"]
        own = dict(flatten(self._recipe)).get("method.name") or usual
        listed = row_specs(spec, list(dict.fromkeys(spec.methods or [own])), overrides)
        self._method_classes = {each.method: find_method(each.method) for each in listed}
        self._rows = [self._row(row_spec) for row_spec in listed]
        self.row_specs = {row.label: each for row, each in zip(self._rows, listed, strict=True)}
        self.common = self._resolve(listed[0], next(listed[0].settings()))
        """The first trial's config, from which to read the settings that all trials share."""
        self.seeds = list(dict.fromkeys(spec.seeds or [self.common.train.seed]))
        self.targets = self._targets()

    def study(self, name: str, earlier: Study | None) -> Study:
        """Plan every trial. Searches keep what they drew and decided in the `earlier` start."""
        candidates = sum(each.size for each in self.row_specs.values())
        if (count := candidates * len(self.targets) * len(self.seeds)) > MOST_TRIALS:
            raise InputError(
                f"The study has {count:,} trials. Split it: the limit is {MOST_TRIALS:,}."
            )
        searches = {(r.label, r.search): r.candidates for r in earlier.rows} if earlier else {}
        for row in self._rows:
            listed = (self.candidate(row, each) for each in self.row_specs[row.label].settings())
            row.candidates = list({each.trials[0].name: each for each in listed}.values())
            if row.kind == "space":
                known = searches.get((row.label, row.search), [])[: self.search.trials]
                row.candidates = [self._replanned(row, candidate) for candidate in known]
                while self.search.algorithm == "random" and self.left_to_draw(row):
                    self.add_drawn(row, [])
        labels = [row.label for row in self._rows]
        if self.spec.baseline not in (None, *labels):
            raise InputError("baseline: " + unknown("row", str(self.spec.baseline), labels))
        manifest = self._store(self.common).manifest
        return Study(
            id=earlier.id if earlier else uuid.uuid4().hex,
            name=name,
            select=self.spec.select,
            baseline=self.spec.baseline or ("source_only" if "source_only" in labels else None),
            targets=self.targets,
            seeds=self.seeds,
            labelled=all(manifest.domains[target].labelled for target in self.targets),
            benchmark=self._benchmark(manifest),
            experiment=self.common.tracking.experiment,
            rows=self._rows,
        )

    def is_as_today(self, today: "Planner") -> bool:
        """Whether the study's stored defaults make no difference to it."""

        def outcome(planner: Planner) -> list[object]:
            rows = planner.row_specs.values()
            starts = (planner._resolve(each, next(each.settings())) for each in rows)
            return [planner.spec, *((start.identity(), start.train.epochs) for start in starts)]

        return outcome(self) == outcome(today)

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
        whole, _ = completed(config, splits := self.splits(config))
        # A key that cannot change a result, such as the strategy, still makes a trial if varied.
        own = row_spec.axes.keys() | row_spec.own.keys()
        identity = {key: whole.public().get(key) for key in own} | identity_of(whole, splits)
        readable = re.sub(r"[^\w-]+", "_", f"{config.method_class.name}-{target}")[:50]
        name = f"{readable}-seed{seed}-{_digest(identity)}"
        self.configs.setdefault(name, config)
        return Trial(name=name, target=target, seed=seed)

    def _resolve(self, row_spec: RowSpec, values: Values) -> Config:
        values = row_spec.shared | row_spec.own | values | {"method.name": row_spec.method}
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

    def _benchmark(self, manifest: Manifest) -> str | None:
        names = {None if d.deviations else d.benchmark for d in manifest.domains.values()}
        root = self.common.data.root
        is_customary = all(
            config.data.root == root
            and len(self.splits(config).fingerprints) == len(manifest.domains)
            for config in self.configs.values()
        )
        return names.pop() if len(names) == 1 and is_customary else None


def _digest(values: Values) -> str:
    """Keys without a value are left out, so that a new optional key renames nothing."""
    given = {key: value for key, value in values.items() if value is not None}
    return hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()[:10]
