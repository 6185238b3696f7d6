"""What a dry run is asked to plan for, and the plan of a single run."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from msda_dist.config.recipe_files import read_word
from msda_dist.config.resolving import config_from_words
from msda_dist.config.schema import Config
from msda_dist.data.loading.splits import make_splits
from msda_dist.errors import InputError
from msda_dist.job.branching import Parent
from msda_dist.job.dry_run.blank_shards import DataSet, data_to_plan_for
from msda_dist.job.dry_run.estimating import Machine, Workload, estimate
from msda_dist.job.dry_run.gpu_model import gpu_called
from msda_dist.job.dry_run.plan import Plan, Table
from msda_dist.job.preparation import completed, open_data
from msda_dist.storage.files import is_file


@dataclass(frozen=True)
class Request:
    """The flags of `--dry-run`."""

    gpu: str = "A100"
    gpus: int | None = None
    timed: bool = False
    images: Mapping[str, int] | None = None
    classes: int | None = None

    def machine(self, ranks: int, is_for_cpu: bool, data: DataSet | None) -> Machine:
        """A GPU's figures say nothing of a CPU, so a run on one is timed if it can be."""
        if self.timed and data:
            raise InputError("--timed needs the shards. Build them, or leave it out.")
        if (gpus := self.gpus or ranks) < ranks:
            raise InputError(f"--gpus {gpus} is too few for resources.ranks={ranks}. Change one.")
        return Machine(gpu_called(self.gpu), gpus, ranks, self.timed or (is_for_cpu and not data))


@contextmanager
def words_for(data: DataSet | None) -> Iterator[list[str]]:
    """The words that make a command read blank shards of `data`."""
    with tempfile.TemporaryDirectory(prefix="msda-plan-") as folder:
        if data:
            data.write(Path(folder))
        yield [f"data.root={folder}"] if data else []


def plan_of_run(words: Sequence[str], request: Request) -> Iterator[str | Table]:
    recipes = [word for word in words if "=" not in word or is_file(word)]
    overrides = dict(read_word(word) for word in words if word not in recipes)
    recipe = recipes[0] if len(recipes) == 1 else None
    data = data_to_plan_for(recipe, overrides, request.images, request.classes)
    with words_for(data) as blank:
        config = config_from_words([*words, *blank])
        is_oracle, seed = config.method_class.trains_on_target_labels, config.train.seed
        splits = make_splits(open_data(config), config.data, seed, is_oracle)
        machine = request.machine(request.gpus or 1, config.engine.device == "cpu", data)
        workload = Workload(config, machine)
        run = estimate(workload, config, splits, _steps_to_train(*completed(config, splits)))
        name = config.method_class.name
        plan = Plan(f"{name} to {splits.test.domain}", machine, data, {name: [run]}, workload.notes)
        yield from plan.parts()


def _steps_to_train(config: Config, steps: int) -> int:
    return max(0, steps - Parent.of(config).step) if config.train.parent else steps
