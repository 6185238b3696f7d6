"""Adding a key, or changing a default or a recipe, disturbs nothing that is stored."""

import hashlib
import json
import re
import shlex
import shutil
from pathlib import Path
from typing import Annotated

import pytest

from msda_dist.cli import main
from msda_dist.config import recipe_files
from msda_dist.config.defaults import CONFIG, STUDY, Defaults, affects_result
from msda_dist.config.resolving import as_recipe, config_from_words, resolve
from msda_dist.config.schema import ONLY_WITH, Config, added_to_config
from msda_dist.engine.settings import OptimSettings
from msda_dist.errors import InputError
from msda_dist.features.options import ProbeOptions
from msda_dist.job import training
from msda_dist.methods import registry
from msda_dist.reports.table import rows_of_runs
from msda_dist.settings import Added, added, declared
from msda_dist.studies.spec import Range, Search, Spec
from tests.jobs import logged, result_of, same_weights, tiny, train
from tests.pictures import contents
from tests.released.storing import ADAPT, IN_DEFAULT_FOLDERS, stop
from tests.specs import findings_of, planned, trained, write_spec

LATER_METHODS = {
    "cdan": "views passes adversarial_weight domain_weight discriminator_width entropy_weights",
    "fixmatch": "views threshold consistency_weight",
    "mcc": "views passes temperature confusion_weight",
    "shot": "views passes warm_start rounds pseudo_label_weight",
    "trusted_names": "fourier neighbours own_share threshold delay consistency_weight",
    "zero_shot": "views",
}
"""Each method that is younger than the first release, with the options that it came with. Options
that it gains later are marked `Added`."""
FIRST_STUDY_KEYS = """settings grid sensitivity space variants recipe targets methods seeds
per_method baseline resources.ranks resources.cpus resources.gpus address row_names column_names"""
BEFORE_ADDED = {
    "augment.crop_area": 1.0,
    "augment.turns": False,
    "data.classes": None,
    "data.group_copies": False,
    "data.target_guesses": None,
    "data.target_labels": None,
    "data.target_shots": 0,
    "model.descriptions": None,
    "model.lora": 0,
    "model.prompts": ["a photo of a {}.", "a picture of a {}.", "a drawing of a {}.", "{}"],
    "model.text_head": False,
    "train.final_statistics": "running",
    "train.from": None,
    "train.refit": None,
    "train.stages": [],
    "stages.probe.rows": 8000,
    "stages.probe.rows_per_class": 60,
    "stages.probe.weight_decay": 0.0001,
    "stages.probe.iterations": 40,
    "stages.probe.folds": 3,
    "stages.probe.min_domain_rows": 20,
    "stages.probe.neighbours": 8,
    "stages.probe.min_clustering": 0.9,
    "stages.probe.min_bias": 0.03,
    "stages.probe.min_label_shift": 0.25,
    "stages.probe.rounds": 3,
    "stages.probe.pseudo_label_share": 0.9,
    "stages.probe.label_weight": 2,
    "stages.probe.min_zero_shot_skill": 0.75,
    "stages.statistics.rows": 2000,
    "stages.statistics.rows_per_class": 10,
    "stages.zero_shot.images": 2048,
    "stages.zero_shot.steps": 200,
    "stages.zero_shot.lr": 0.01,
    "cmsda: contrastive_queue": 0,
    "cmsda: dominant": "either",
    "cmss: manager_reversal": "lambda",
    "cmss: updates": "together",
    "dael: passes": "separate",
    "ltc_msda: scaling": "means",
    "mfsan: discrepancy_on": "heads",
}
"""The `before` of every key that is marked `Added`. Stored runs depend on it: never change one."""
FIRST = Defaults.stored_in({})


def unmarked(section, first, prefix=""):
    keys = {key for key, _ in declared(section, prefix)}
    return keys - {*first, *added(section, prefix), *ONLY_WITH, "method.name"}


def test_every_key_that_is_younger_than_its_section_says_what_came_before():
    first = FIRST.values
    found = set(filter(affects_result, unmarked(Config, [*first[CONFIG], "augment.magnitudes"])))
    found |= unmarked(Spec, [*first[STUDY], *FIRST_STUDY_KEYS.split()])
    found |= unmarked(Range, ["low", "high", "log", "integer"])
    for name, kind in registry().items():
        assert name in first or name in LATER_METHODS, f"List {name} in LATER_METHODS."
        known = [
            *first.get(name, ()),
            *(f"method.{k}" for k in LATER_METHODS.get(name, "").split()),
        ]
        found |= {f"{name}: {key}" for key in unmarked(kind.Options, known, "method.")}
    assert not found, "Declare each as Annotated[TYPE, Added(before=VALUE)]."


def test_what_came_before_a_key_never_changes():
    found = added_to_config() | added(Spec, "study: ") | added(Range, "range: ")
    for name, kind in registry().items():
        found |= added(kind.Options, f"{name}: ")
    assert found == BEFORE_ADDED, "List each new key in BEFORE_ADDED."


@pytest.mark.parametrize("recipe", recipe_files.built_in_recipes())
def test_todays_defaults_and_recipes_load_as_they_were_stored(recipe):
    today = Defaults.today().with_recipe(recipe)
    stored = Defaults.stored_in({"defaults": json.loads(today.model_dump_json())})
    assert stored == today and not stored.differ_from(Defaults.today())


def test_the_first_releases_studies_still_get_the_settings_that_they_got():
    """The hash is of what that release itself resolved, for every recipe and method."""
    configs = [
        resolve(recipe, {"data.root": "x", "method.name": method}, defaults=FIRST)
        for recipe in [{}, *(FIRST.recipes[name] for name in sorted(FIRST.recipes))]
        for method in sorted(FIRST.values.keys() - {CONFIG, STUDY})
    ]
    text = json.dumps([[c.identity(), float(c.train.epochs)] for c in configs], sort_keys=True)
    assert hashlib.sha256(text.encode()).hexdigest()[:16] == "de6cd0671e654908"


@pytest.fixture
def upgrade(monkeypatch, tmp_path):
    """Calling it stands for a release with a new key, other defaults and another recipe."""

    def change():
        kind = registry()["source_only"]

        class Options(kind.Options):
            polish: Annotated[int, Added(before=0)] = 3

        monkeypatch.setattr(kind, "Options", Options)
        monkeypatch.setattr(OptimSettings.model_fields["warmup"], "default", 0.5)
        monkeypatch.setattr(ProbeOptions.model_fields["rounds"], "default", 9)
        monkeypatch.setattr(Search.model_fields["seed"], "default", 7)
        recipes = shutil.copytree(str(recipe_files._BUILT_IN), tmp_path / "later recipes")
        for path in recipes.iterdir():
            path.write_text(re.sub(r"\blr: [\d.]+", "lr: 0.0123", path.read_text()))
        monkeypatch.setattr(recipe_files, "_BUILT_IN", recipes)

    return change


def unpack(kind, version=1):
    shutil.unpack_archive(Path(__file__).with_name(f"{kind}-{version}.zip"))


def run_printed_command(message):
    (command,) = re.findall(r"^  msda (train .*)", message, re.MULTILINE)
    assert main(shlex.split(command)) == 0


def advice_for(words, capsys):
    """What a command that no longer matches its run says. Only without `run.dir` does it train."""
    capsys.readouterr()
    has_run_dir = any(word.startswith("run.dir") for word in words)
    assert main(["train", *words]) == (2 if has_run_dir else 0)
    return "".join(capsys.readouterr())


def words_of(shards, *more):
    small = (w for w in tiny(shards) if not w.startswith(("run.dir", "optim.lr")))
    return ["demo", *small, "method.name=source_only", *more]


@pytest.mark.parametrize("name", IN_DEFAULT_FOLDERS)
@pytest.mark.parametrize(
    ("version", "way"),
    [(1, "command"), (2, "command"), (1, "command with run.dir"), (1, "config"), (2, "config")],
)
def test_a_released_run_continues_with_its_stored_settings(upgrade, capsys, name, version, way):
    unpack("runs", version)
    (folder,) = Path("runs").resolve().glob("cmsda-*" if name == "from a recipe" else "source*")
    before, files = json.loads((folder / "run.json").read_text()), contents(folder)
    upgrade()
    if way == "config":
        train([str(folder / "config.yaml"), "data.root=shards"])
    else:
        place = [f"run.dir={folder}"] if "run.dir" in way else []
        advice = advice_for([*IN_DEFAULT_FOLDERS[name], *place], capsys)
        assert contents(folder).items() >= files.items() and not (folder / "result.json").exists()
        run_printed_command(advice)
    result, after = result_of(folder), json.loads((folder / "run.json").read_text())
    assert (result["resumed_from_step"], result["norm"]) == (4, before["identity"]["model.norm"])
    assert [line["step"] for line in logged(folder)] == [1, 2, 3, 4, 5, 6]
    assert (after["id"], after["identity"]) == (before["id"], before["identity"])
    assert after["config"].get("method.polish", 0) == 0


@pytest.mark.parametrize("place", [[], ["run.dir=run"], ["run.dir=memory://bucket/{}"]])
def test_a_run_of_today_outlasts_an_upgrade_bit_for_bit(shards, upgrade, capsys, tmp_path, place):
    words = words_of(shards, *(word.format(tmp_path.name) for word in place))
    train(words_of(shards, "run.dir=whole"))
    stop(config_from_words(words))
    (folder,) = (path.parent for path in Path().glob("run*/**/run.json"))
    if "memory" in words[-1]:
        shutil.rmtree("runs")
    upgrade()
    advice = advice_for(words, capsys)
    assert "optim.lr: was 0.03, is now 0.0123" in advice and "method.polish: was 0" in advice
    run_printed_command(advice)
    assert result_of(folder)["resumed_from_step"] == 4
    assert same_weights(folder, "whole")


@pytest.mark.parametrize("word", ["train.seed=1", "train.steps=5", "data.target=blue"])
def test_another_command_is_a_new_run_with_todays_defaults(shards, upgrade, capsys, word):
    stop(config_from_words(words_of(shards)))
    upgrade()
    run = training.run(config_from_words(words_of(shards, word)))
    config = config_from_words([str(run.folder / "config.yaml")])
    assert run.result["resumed_from_step"] is None and "msda train" not in capsys.readouterr().out
    assert (config.method.polish, config.optim.lr, config.optim.warmup) == (3, 0.0123, 0.5)


def test_a_stored_config_keeps_its_behaviour_and_its_row_and_a_recipe_takes_the_default(
    shards, upgrade
):
    train(words_of(shards, "run.dir=runs/old"))
    Path("other.yaml").write_text(as_recipe(config_from_words(tiny(shards))))
    Path("mine.yaml").write_text("format_version: 1\nmethod: {name: source_only}\n")
    upgrade()
    train(["runs/old/config.yaml", "train.seed=1", "run.dir=runs/new"])
    assert list(rows_of_runs([Path("runs")])) == ["source_only"]
    for words in ["mine.yaml"], ["other.yaml", "method.name=source_only"]:
        assert config_from_words(words).method.polish == 3


def test_a_refusal_has_a_command_that_continues_the_run(shards):
    stop(config_from_words(words_of(shards, "run.dir=my run")))
    with pytest.raises(InputError, match=r"optim\.lr: was 0\.03, is now 0\.5") as refusal:
        train(words_of(shards, "run.dir=my run", "optim.lr=0.5"))
    run_printed_command(str(refusal.value))
    assert result_of("my run")["resumed_from_step"] == 4


def test_a_config_continues_its_unfinished_run_and_repeats_a_finished_one(shards):
    stop(config_from_words(words_of(shards, "run.dir=run")))
    train(["run/config.yaml"])
    assert result_of("run")["resumed_from_step"] == 4
    assert train(["run/config.yaml"])["resumed_from_step"] is None


def test_a_damaged_neighbour_stops_no_run(shards):
    Path("runs/other").mkdir(parents=True)
    for name in "run.json", "metrics.jsonl":
        Path("runs/other", name).write_text("{")
    assert train(words_of(shards))["steps"] == 6


@pytest.mark.parametrize("name", ["study", "table"])
def test_a_released_study_keeps_its_trials_and_its_search(upgrade, name):
    unpack("studies")
    upgrade()
    planner, study = planned(f"{name}.yaml", out=name)
    assert study == findings_of(name).study
    assert "keeps the defaults" in planner.notes[0]
    assert planned(f"{name}.yaml", out="new")[1].rows != study.rows


def test_a_study_of_today_outlasts_an_upgrade_and_the_loss_of_its_list(shards, upgrade):
    space = {"optim.lr": {"low": 0.01, "high": 0.1}}
    spec = write_spec(shards, recipe="minidomainnet", space=space, search={"trials": 1})
    before = trained(spec).study
    assert not any("keeps the defaults" in note for note in planned(spec)[0].notes)
    upgrade()
    planner, study = planned(spec)
    assert study == before and planner.common.stages.probe.rounds == 3
    assert planned(spec, out="new")[0].common.stages.probe.rounds == 9
    assert (
        "1 trial(s) that have already trained are left out"
        in planned(spec, "optim.momentum=0.5")[0].notes[-1]
    )
    Path("study/study.json").unlink()
    assert planned(spec)[1].rows == before.rows


def test_a_released_folder_of_adapt_trains_what_it_lacks_as_it_began(upgrade):
    unpack("adapt")
    before = json.loads(Path("adapt/source_only/run.json").read_text())
    Path("adapt/source_only/result.json").unlink()
    upgrade()
    assert main(ADAPT) == 0
    after = json.loads(Path("adapt/source_only/run.json").read_text())
    assert (after["id"], after["identity"]) == (before["id"], before["identity"])
