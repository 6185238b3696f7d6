"""Short trials, in which held-out labelled images stand in for the target."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import softmax

from msda_dist.adapt.array_files import read_arrays, write_arrays
from msda_dist.adapt.budget import Budget, Length
from msda_dist.adapt.folder import ADAPTED_RUN, GUESSES, SOURCE_ONLY_RUN, TRIALS
from msda_dist.adapt.networks import Network
from msda_dist.adapt.planning import Plan
from msda_dist.adapt.setup import Setup
from msda_dist.adapt.trained_runs import load_model_state
from msda_dist.config.schema import Config
from msda_dist.data.loading.inputs import Pixels
from msda_dist.data.loading.label_files import StoredImages
from msda_dist.data.loading.reader import ShardReader
from msda_dist.data.loading.splits import Splits, make_splits
from msda_dist.data.loading.strata import some_of_each_class
from msda_dist.data.loading.subsets import Subset, joined
from msda_dist.data.store import Store
from msda_dist.engine.feature_cache import features_of
from msda_dist.engine.inference import Inference, predicting
from msda_dist.engine.world import World, init_distributed
from msda_dist.errors import InputError
from msda_dist.features.sources import SourceFeatures
from msda_dist.features.symmetry import has_orientation
from msda_dist.features.target import TargetFeatures
from msda_dist.job import training
from msda_dist.job.building import cache_features, zero_shot_weights
from msda_dist.job.preparation import Prepared, open_data, prepare
from msda_dist.models.backbone import main_backbone
from msda_dist.runs.display import Display
from msda_dist.runs.snapshots import Arrays
from msda_dist.serving.predicting import prediction_writer
from msda_dist.settings import Values
from msda_dist.stages.linear_probe import PROBES, Auto, Plain, choose_probe

FORMAT_VERSION = 1
_TRAINING, _HELD_OUT, _VALIDATION, _TARGET = 0.35, 0.3, 0.15, 0.2
"""The parts of `Budget.trial_images`."""
_ENOUGH_HELD_OUT, _MIN_HELD_OUT, _HELD_OUT_OF_A_RARE_CLASS = 300, 20, 8
_SYMMETRY_IMAGES, _SYMMETRY_SIZE, _MAX_SYMMETRY_IMAGES = 60, 32, 6000
_FROZEN_BATCH = 8


class Logits(NamedTuple):
    """A candidate's logits on each of the samples of `Trials`."""

    held_out: np.ndarray
    validation: np.ndarray
    target: np.ndarray


@dataclass(frozen=True)
class Trials:
    """Every rank makes each call. A result is stored, so a command that was stopped goes on."""

    setup: Setup

    @property
    def budget(self) -> Budget:
        assert self.setup.stored.budget
        return self.setup.stored.budget

    @cached_property
    def held_out_source(self) -> str | None:
        """The source with the most classes, and then the smallest that is large enough.

        The others must have every class. None if no source will do.
        """
        splits, manifest = self.splits, self._store.manifest
        sizes = {subset.domain: len(subset) for subset in splits.labelled}

        def preference(name: str) -> tuple[int, int, int]:
            return -len(manifest.classes_of(name)), -min(sizes[name], _ENOUGH_HELD_OUT), sizes[name]

        for name in sorted(sizes, key=preference) if len(sizes) > 1 else ():
            with suppress(InputError):
                if len(self._apart(name)) >= _MIN_HELD_OUT and self._can_stand_in(name):
                    return name
        return None

    @cached_property
    def held_out(self) -> Subset:
        """The images on which the candidates are scored."""
        source = self.held_out_source
        subsets = (self._apart(source),) if source else self.splits.validation
        whole, first = joined(subsets), self._first_of(subsets, _HELD_OUT).sample_ids()
        rare = some_of_each_class(subsets, _HELD_OUT_OF_A_RARE_CLASS, self._store).sample_ids()
        return whole.where(np.isin(whole.sample_ids(), [*first, *rare]))

    @cached_property
    def validation(self) -> Subset:
        """Held-out images of the sources that the trials learn from."""
        subsets = tuple(s for s in self.splits.validation if s.domain != self.held_out_source)
        is_separate = subsets and self.held_out_source
        return self._first_of(subsets, _VALIDATION) if is_separate else self.held_out

    @cached_property
    def target(self) -> Subset:
        return self.splits.sample_of(self.splits.target, int(_TARGET * self.budget.trial_images))

    def labels(self, sources: Subset) -> np.ndarray:
        return np.array(self.splits.label_map)[self._store.rows(sources)["label"]]

    def groups(self, subset: Subset) -> np.ndarray:
        return self.splits.groups.of(subset)

    def symmetries(self) -> tuple[bool, bool]:
        """Whether the sources' images look the same when mirrored, and when turned."""
        splits = self.splits
        count = min(_SYMMETRY_IMAGES, _MAX_SYMMETRY_IMAGES // len(splits.classes))
        sample = some_of_each_class(splits.labelled, -(-count // len(splits.sources)), self._store)
        reader = ShardReader(self._store, (_SYMMETRY_SIZE, _SYMMETRY_SIZE), "squash")
        images, labels = Pixels.for_model(reader.read(list(sample))[0]), self.labels(sample)
        flips, quarter, half = (
            not has_orientation(images, changed, labels)
            for changed in (images.flip(3), images.rot90(1, (2, 3)), images.rot90(2, (2, 3)))
        )
        return flips, quarter and half

    def frozen(self, network: Network, length: Length) -> tuple[dict[str, Logits], str]:
        """Each linear probe on a frozen backbone, and the one that `auto` takes without labels.

        They differ only on the held-out images.
        """
        plan = replace(self.setup.plan, recipe=network.recipe | {"data.image_size": length.size})
        config = self._config(plan, SOURCE_ONLY_RUN, {})
        with init_distributed(config.engine) as world:
            found = self._stored(network.name, world) or self._keep(
                network.name, self._probes(network, config, world), world
            )
        plain = Logits(*(found[name] for name in Logits._fields))
        probes = {name: plain._replace(held_out=found[f"{name} probe"]) for name in PROBES}
        return probes, str(found[Auto.name])

    def trained(self, name: str, plan: Plan, run: str, length: Length, start: str | None) -> Logits:
        """Train in `trials/NAME`, and from the trial `start` if there is one."""
        plan = plan.with_values({"data.image_size": length.size})
        fixed: Values = {"train.steps": length.steps, "run.dir": str(self._folder / name)}
        fixed |= {"run.snapshots": 0, "run.statistics": False}
        with init_distributed(self._real_config.engine) as world:
            found = self._stored(name, world)
            if start and not found:
                fixed["model.pretrained"] = str(self._folder / start)
                if run == ADAPTED_RUN:
                    fixed["data.target_guesses"] = str(self._write_guesses(plan, start, world))
        if not found:
            training.run(config := self._config(plan, run, fixed), outputs_on_disk=True)
            with init_distributed(config.engine) as world:
                model = load_model_state(self._folder / name, config, self.splits, world)
                samples = self.held_out, self.validation, self.target
                logits = Logits(*(model.outputs(sample).logits for sample in samples))
                found = self._keep(name, logits._asdict(), world)
        return Logits(*(found[name] for name in Logits._fields))

    @cached_property
    def _real_config(self) -> Config:
        return self.setup.config(SOURCE_ONLY_RUN)

    @cached_property
    def _store(self) -> Store:
        return open_data(self._real_config)

    @cached_property
    def splits(self) -> Splits:
        return make_splits(self._store, self._real_config.data, self._real_config.train.seed)

    @property
    def _folder(self) -> Path:
        return self.setup.out / TRIALS

    def _file(self, name: str) -> Path:
        return self._folder / f"{name}.npz"

    def _domains(self, held_out: str | None) -> Values:
        others = [name for name in self.splits.sources if name != held_out]
        return {"data.target": held_out, "data.sources": others} if held_out else {}

    def _config(self, plan: Plan, run: str, fixed: Values) -> Config:
        return plan.config(run, self.setup.fixed | self._domains(self.held_out_source) | fixed)

    def _apart(self, source: str) -> Subset:
        """A source's images that share no group with another source's, and have no copy there."""
        (images,) = (subset for subset in self.splits.labelled if subset.domain == source)
        others = joined(subset for subset in self.splits.labelled if subset is not images)
        return images.where(~np.isin(self.groups(images), self.groups(others)))

    def _can_stand_in(self, source: str) -> bool:
        config = self.setup.plan.config(SOURCE_ONLY_RUN, self.setup.fixed | self._domains(source))
        pretend = make_splits(self._store, config.data, config.train.seed)
        learnt = joined(pretend.labelled)
        # The final run goes on from a trial, which must not have learnt its held-out images.
        leaks = np.isin(joined(self.splits.validation).sample_ids(), learnt.sample_ids()).any()
        return pretend.classes == self.splits.classes and not leaks

    def _first_of(self, subsets: tuple[Subset, ...], share: float) -> Subset:
        count = int(share * self.budget.trial_images / len(subsets)) + 1
        return joined(subset.between(0, count) for subset in subsets)

    def _extractor(
        self, network: Network, prepared: Prepared, world: World
    ) -> Callable[[Subset], np.ndarray]:
        """The larger backbone fills the cache for its final runs. Another sees only a sample."""
        backbone, inputs = main_backbone(prepared.method).to(world.device), prepared.loader.inputs
        inference = Inference(inputs, None, world, torch.float32, _FROZEN_BATCH, 0)
        if network is self.budget.larger_backbone:
            display = Display(shown=world.rank == 0)
            cache_features(prepared.method, inference, prepared.config, self.splits, display)
            return lambda subset: inference.over(subset, lambda rows: {"rows": rows})["rows"]
        pixels = inference.of_pixels()

        def features(subset: Subset) -> np.ndarray:
            with predicting(backbone, world, full_precision=True):
                return pixels.over(subset, lambda x: {"rows": features_of(backbone, x)})["rows"]

        return features

    def _probes(self, network: Network, config: Config, world: World) -> Arrays:
        prepared = world.together(lambda: prepare(config, world))
        features, splits = self._extractor(network, prepared, world), prepared.splits
        sources = [s for s in self.splits.labelled if s.domain != self.held_out_source]
        cells = len(splits.classes) * len(sources)
        per_cell = max(2, round(_TRAINING * self.budget.trial_images / cells))
        samples = [some_of_each_class([source], per_cell, self._store) for source in sources]
        learnt, held_out, target = map(features, (joined(samples), self.held_out, self.target))
        validation = held_out if self.validation is self.held_out else features(self.validation)
        text_head = zero_shot_weights(config, splits, prepared.method, world)

        def fit() -> Arrays:
            domains = np.repeat(np.arange(len(samples)), list(map(len, samples)))
            columns = learnt, self.labels(joined(samples)), domains, np.array(splits.class_shares)
            groups = self.groups(joined(samples))
            known = SourceFeatures.scaled(*columns, text_head, config.stages.probe, groups)
            pretend = TargetFeatures(known, held_out * known.scale)
            found = {
                f"{n} probe": p.head(pretend).logits(pretend.features) for n, p in PROBES.items()
            }
            found[Auto.name] = np.array(choose_probe(pretend).name)
            plain = Plain.head(pretend).after_scaling(known.scale)
            rows = zip(Logits._fields, (held_out, validation, target), strict=True)
            return found | {name: plain.logits(of_sample) for name, of_sample in rows}

        return world.on_rank_zero(fit, is_slow=True)

    def _write_guesses(self, plan: Plan, start: str, world: World) -> Path:
        """What a trial says of the pretend target, by which the next draws its classes equally."""
        path = self._folder / f"{start}-{GUESSES}"
        if not world.on_rank_zero(path.exists):
            config = self._config(plan, SOURCE_ONLY_RUN, {})
            splits = make_splits(self._store, config.data, config.train.seed)
            model = load_model_state(self._folder / start, config, splits, world)
            probabilities = softmax(model.outputs(splits.target).logits, 1)

            def write() -> None:
                paths = StoredImages(self._store, splits.target).paths
                with prediction_writer(path) as add:
                    for image, row in zip(paths, probabilities, strict=True):
                        add(image, [(splits.classes[row.argmax()], row.max())])

            world.on_rank_zero(write)
        return path

    def _stored(self, name: str, world: World) -> Arrays | None:
        return world.on_rank_zero(lambda: read_arrays(self._file(name), FORMAT_VERSION))

    def _keep(self, name: str, arrays: Arrays, world: World) -> Arrays:
        world.on_rank_zero(lambda: write_arrays(self._file(name), arrays, FORMAT_VERSION))
        return arrays
