"""`--as-in`"""

from pathlib import Path

import pytest
import yaml

from msda_dist.cli import main
from msda_dist.config.papers import papers
from msda_dist.config.resolving import config_from_words
from msda_dist.methods import registry
from tests.jobs import logged, tiny
from tests.specs import write_spec


def values(*words):
    return config_from_words([*words, "data.root=any"]).public()


@pytest.mark.parametrize("paper", papers())
def test_what_a_paper_states_is_valid_for_every_method(paper):
    for recipe in {"pacs-small", *papers()[paper]["benchmarks"]}:
        for method in registry():
            values(recipe, f"run.as_in={paper}", f"method.name={method}")


def test_a_paper_overrules_the_recipe_and_typed_keys_overrule_the_paper():
    words = "pacs-small", "run.as_in=cmss", "data.target_batch=8"
    cmss, dann = (values(*words, f"method.name={name}") for name in ("cmss", "dann"))
    for each in cmss, dann:
        assert (each["data.source_batch"], each["data.target_batch"]) == (32, 8)
        assert each["model.trainable_blocks"] is None
    assert (cmss["method.score_bound"], cmss["method.adversarial_weight"]) == (None, 1)
    assert dann["method.adversarial_weight"] == 0.3
    assert values("pacs-small", "run.as_in=cmsda")["method.threshold"] == 0.95


def test_such_a_run_trains_and_its_stored_config_keeps_what_was_typed(shards):
    words = tiny(shards, "method.name=cmss", "method.score_bound=2", "run.statistics=false")
    assert main(["train", "--as-in", "cmss", *words]) == 0
    assert logged()[-1].keys() >= {"loss/manager", "loss/discriminator", "weights/variance"}
    assert yaml.safe_load(Path("run/config.yaml").read_text())["method"]["updates"] == "in_turn"
    assert config_from_words(["run/config.yaml"]).method.score_bound == 2


def test_a_study_takes_the_papers_settings_and_seeds(shards, monkeypatch):
    plans = []
    monkeypatch.setattr(
        "msda_dist.studies.tuning.tune", lambda *a, on_end: plans.append(a) or exit()
    )
    spec = write_spec(shards, methods=["cmsda"])
    with pytest.raises(SystemExit):
        main(["tune", str(spec), "--out", "study", "--as-in", "cmsda"])
    ((planner, study, *_),) = plans
    assert study.seeds == [0, 1, 2]
    assert {config.method.dominant for config in planner.configs.values()} == {"either"}
