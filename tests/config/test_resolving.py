from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from msda_dist.config.defaults import Defaults
from msda_dist.config.keys import reference
from msda_dist.config.recipe_files import built_in_recipes, read_recipe
from msda_dist.config.resolving import as_recipe, config_from_words, replaced, resolve
from msda_dist.config.schema import Config
from msda_dist.errors import InputError
from msda_dist.methods import registry
from msda_dist.settings import declared
from tests.jobs import ROOT

RECIPE = """
# A comment, with an accent: é
data: {root: shards, target: no, sources: [007, 1.10]}
method: {name: cmsda, alpha: 0.2}
optim:
  lr: 1e-3
train.steps: 5
run:
per_method:
  cmss:
    optim: {lr: 0.5}
    method: {score_bound: null}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_recipe_means_what_it_looks_like_however_it_was_saved(encoding, newline):
    Path("mine.yaml").write_text(RECIPE, encoding, newline=newline)
    config = config_from_words(["mine.yaml"])
    assert (config.data.target, config.data.sources) == ("no", ("007", "1.10"))
    assert (config.optim.lr, config.train.steps, config.method.alpha) == (0.001, 5, 0.2)
    assert config.data.root == str(Path("shards").resolve())


def test_overrides_beat_a_methods_settings_which_beat_the_recipe():
    Path("mine.yaml").write_text(RECIPE)
    switched = config_from_words(["mine.yaml", "method.name=cmss"])
    assert (switched.optim.lr, switched.method.score_bound) == (0.5, None)
    overridden = config_from_words(
        ["optim.lr=2", "mine.yaml", "method.name=cmss", "train.epochs=3"]
    )
    assert (overridden.optim.lr, overridden.train.steps) == (2, None)


@pytest.mark.parametrize("text", ["a,b", "a, b", "[a,b]", "['a', \"b\"]"])
def test_a_list_may_be_typed_in_several_ways(text):
    assert config_from_words([f"data.sources={text}"]).data.sources == ("a", "b")


@pytest.mark.parametrize("recipe", built_in_recipes())
def test_every_recipe_takes_every_method_and_is_stored_whole(recipe):
    content = read_recipe(recipe)
    configs = [resolve(content, {"data.root": "x", "method.name": name}) for name in registry()]
    Path("stored.yaml").write_text(as_recipe(configs[0], configs[1:]))
    stored = read_recipe("stored.yaml")
    assert [resolve(stored, {"method.name": name}) for name in registry()] == configs


@pytest.mark.parametrize("method", registry())
def test_every_methods_config_is_stored_whole(method):
    config = config_from_words(["pacs", "data.root=x", f"method.name={method}"])
    Path("stored.yaml").write_text(as_recipe(config))
    assert config_from_words(["stored.yaml"]) == config


in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@in_one_folder
@given(
    st.sampled_from(["null", "None", "~", "yes", "1e3", "a: b", "#x", "[a]"]) | st.text(min_size=1)
)
def test_any_domain_name_survives_being_stored(name):
    config = replaced(config_from_words([]), {"data.target": name})
    Path("stored.yaml").write_bytes(as_recipe(config).encode())
    assert config_from_words(["stored.yaml"]).data.target == name


@settings(max_examples=300)
@given(
    st.sampled_from([key for key, _ in declared(Config)] + ["augment.magnitudes.rotate", "data"]),
    st.sampled_from(["", "[]", "[[1]]", "{a: 1}", "{}", "-1", "nan", "1e999", "[", "1,2,3", "~x/y"])
    | st.text(st.characters(min_codepoint=1, codec="utf-8"), max_size=5),
)
def test_any_value_is_taken_or_refused_with_a_message(key, text):
    try:
        assert isinstance(config_from_words([f"{key}={text}"]), Config)
    except InputError as error:
        assert str(error).endswith((".", "?"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("optim: {lr: 1}\noptim: {name: sgd}", "line 2.*'optim' appears twice"),
        ("optim:\n\tlr: 1", "line 2 is not valid YAML"),
        ("- a list", "not a recipe"),
        ("format_version: 2", "Upgrade"),
        ("per_method: {cmsa: {optim: {lr: 1}}}", "Unknown method 'cmsa'"),
        ("optim: &a {rates: *a}", "not valid YAML"),
        ("optim: &a {lr: 1}\nrun: {a: *a, b: *a}", "Unknown key"),
    ],
)
def test_a_bad_recipe_is_explained(text, expected):
    Path("mine.yaml").write_text(text)
    with pytest.raises(InputError, match=expected):
        config_from_words(["mine.yaml"])


def test_the_docs_list_every_key_as_it_is_declared():
    assert reference() in (ROOT / "docs/configuration.md").read_text(encoding="utf-8")


def test_an_edit_is_validated_as_a_typed_key_is():
    config = config_from_words([])
    with pytest.raises(InputError, match=r"data\.source_batch=0: it should be greater"):
        replaced(config, {"train.seed": 1, "data.source_batch": 0})
    edited = replaced(config, {"train.seed": "1", "data.sources": "a,b"})
    assert edited == config_from_words(["train.seed=1", "data.sources=a,b"])


def test_the_working_folder_need_not_be_named_in_utf8(tmp_path, monkeypatch):
    (folder := tmp_path / "caf\udce9").mkdir()
    monkeypatch.chdir(folder)
    config = replaced(config_from_words(["data.root=a", "run.dir=b"]), {"data.lanes": 2})
    assert (config.data.root, config.run.dir) == (str(folder / "a"), str(folder / "b"))


def test_a_word_too_long_to_be_a_file_is_a_setting():
    assert config_from_words(["run.name=" + "é" * 300]).run.name == "é" * 300
    with pytest.raises(InputError):
        config_from_words(["method.name=" + "x" * 300])


def test_frozen_features_have_their_own_defaults_unless_a_study_began_without_them():
    def weight(defaults=None, **more):
        words = {"data.root": "x", "model.frozen": "true"} | more
        return resolve({}, words, defaults=defaults).method.consistency_weight

    assert weight() == 0.03
    assert weight(**{"model.frozen": "false"}) == weight(Defaults.stored_in({})) == 1
    assert weight(**{"method.consistency_weight": 2}) == 2


@pytest.mark.parametrize(
    ("source", "target", "norm"),
    [(64, 64, "ghost"), (768, 256, "ghost"), (64, 32, "sync"), (68, 68, "sync"), (96, 96, "sync")],
)
def test_the_default_norm_follows_from_the_batches_alone(source, target, norm):
    words = "data.root=any", f"data.source_batch={source}", f"data.target_batch={target}"
    for method in "source_only", "cmsda":
        assert config_from_words([*words, f"method.name={method}"]).model.norm == norm


@pytest.mark.parametrize("values", [{"method.name": "theirs.py"}, {"run": {"dir": "/elsewhere"}}])
@pytest.mark.parametrize("place", ["values", "recipes"])
def test_stored_defaults_name_no_code_and_no_folder(values, place):
    stored = Defaults.today().model_dump()
    assert Defaults.stored_in({"defaults": stored}) == Defaults.today()
    with pytest.raises(InputError, match="damaged"):
        Defaults.stored_in({"defaults": stored | {place: {"config": values}}})


def test_an_unknown_stage_is_refused_with_the_config():
    with pytest.raises(InputError, match=r"train\.stages: Unknown stage 'calibrate'"):
        config_from_words(["train.stages=calibrate"])
