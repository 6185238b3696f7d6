"""Vision-language backbones, the text head, and LoRA."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file

from msda_dist import api
from msda_dist.adapt import networks, rehearsal, trials
from msda_dist.adapt.preparing import Request, set_up
from msda_dist.adapt.rehearsal import rehearse
from msda_dist.adapt.trials import Trials
from msda_dist.cli import main
from msda_dist.engine import feature_cache
from msda_dist.features.linear import Linear
from msda_dist.models.building import build_backbone
from msda_dist.models.prompts import prompts_for, text_head
from msda_dist.models.vision_language import Tower
from msda_dist.progress import no_progress
from tests.jobs import advance, finish, learner_for, result_of, same_weights, tiny, torchrun, train
from tests.sites import WIDTH, gaussian_site, head_of
from tests.towers import tiny_tower

SIGLIP = "google/siglip-base-patch16-224"


@pytest.fixture
def named(shards, tower):
    return lambda *more: tiny(shards, f"model.backbone={tower}", "model.frozen=true", *more)


@pytest.mark.parametrize("kind", ["siglip", "clip"])
def test_the_tower_and_the_text_head_give_the_librarys_own_logits(kind):
    folder, texts = str(tiny_tower(Path(kind).resolve(), kind)), ["a cat", "some dogs", "eel"]
    ours, images = build_backbone(folder, True, (16, 16)).eval(), torch.rand(5, 3, 16, 16)
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(
        texts, padding="max_length", max_length=40, return_tensors="pt"
    )
    with torch.no_grad():
        found = ours(images).numpy() @ text_head(ours, [[text] for text in texts]).T
        stock = transformers.AutoModel.from_pretrained(folder)
        logits = stock(tokens.input_ids, (images - ours.mean) / ours.std).logits_per_image
    np.testing.assert_allclose(found, logits - logits.mean(1, keepdim=True), atol=1e-4)


PROCESSOR = {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.3, 0.4, 0.5]}


@pytest.mark.parametrize(
    ("kind", "settings", "is_nested"),
    [
        ("clip", PROCESSOR, False),
        ("siglip", PROCESSOR, True),
        ("clip", {"do_normalize": False}, False),
        ("clip", {"image_mean": 1.0, "image_std": 1.0, "rescale_factor": 1 / 127.5}, False),
    ],
)
def test_a_model_is_normalised_as_its_processor_says(kind, settings, is_nested):
    folder = tiny_tower(Path(kind).resolve(), kind)
    if is_nested:
        (folder / "processor_config.json").write_text(json.dumps({"image_processor": settings}))
    else:
        (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    pixels = torch.randint(256, (3, 16, 16), dtype=torch.uint8)
    stock = transformers.CLIPImageProcessor.from_pretrained(folder)
    wanted = stock(pixels, do_resize=False, do_center_crop=False, return_tensors="pt").pixel_values
    first = build_backbone(str(folder), False, (16, 16))
    shutil.rmtree(folder)
    stored = Tower(**first.tower.model_dump(mode="json"))
    for ours in first, build_backbone(str(folder), False, (16, 16), tower=stored):
        torch.testing.assert_close((pixels / 255 - ours.mean) / ours.std, wanted[0])


def test_capitals_change_no_text_head_and_a_damaged_one_is_made_again(tower, monkeypatch):
    """This tokenizer keeps capitals, as SigLIP 2's does."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").resolve()))
    backbone = build_backbone(str(tower), True, (16, 16))
    wanted = text_head(backbone, [["a cat"], ["an eel"]])
    (file,) = Path("cache").rglob("*.np?")
    file.write_bytes(file.read_bytes().replace(wanted.tobytes(), bytes(wanted.nbytes)))
    for prompts in [["a cat"], ["an eel"]], [["A Cat"], ["An EEL"]]:
        np.testing.assert_array_equal(text_head(backbone, prompts), wanted)


def test_a_models_folder_runs_no_code(tower, monkeypatch):
    folder = shutil.copytree(tower, Path("theirs").resolve())
    (folder / "theirs.py").write_text(f"open({str(Path('ran').resolve())!r}, 'w')")
    classes = {"AutoModel": "theirs.A", "AutoConfig": "theirs.A", "AutoTokenizer": ["theirs.A"] * 2}
    for file in folder / "config.json", folder / "tokenizer_config.json":
        file.write_text(json.dumps(json.loads(file.read_text()) | {"auto_map": classes}))
    monkeypatch.setattr("builtins.input", lambda *_: "y")
    text_head(build_backbone(str(folder), True, (16, 16)), [["a"], ["b"]])
    assert not Path("ran").exists()


def test_a_description_replaces_its_classs_templates():
    found = prompts_for(["Back_pack", "b"], ["a {}, {seen}", "{}"], {"b": "a bee"})
    assert found == [["a back pack, {seen}", "back pack"], ["a bee"]]


def test_zero_shot_learns_nothing_and_any_method_can_start_from_it(named, images):
    result = train(named("method.name=zero_shot"))
    assert result["target"]["accuracy"] == result["names"]["zero_shot_accuracy"]
    assert result["steps"] == 0 and not Path("run/checkpoints").exists()
    assert main(["report", "run"]) == 0
    train(named("method.name=zero_shot", "train.seed=1", "data.sources=blue", "run.dir=other"))
    head = load_file("run/model.safetensors")["classifier.weight"]
    assert torch.equal(head, load_file("other/model.safetensors")["classifier.weight"])
    still = "model.text_head=true", "optim.lr=1e-20", "train.steps=1"
    train(named("method.name=dann", *still, "run.dir=linear"))
    torch.testing.assert_close(load_file("linear/model.safetensors")["classifier.weight"], head)
    train(named("method.name=mme", *still, "run.dir=distilled"))
    files = sorted(images.glob("red/*/*"))
    wanted, found = (api.load_model(run).probabilities(files) for run in ("run", "distilled"))
    np.testing.assert_allclose(found, wanted, atol=0.05)


@pytest.mark.parametrize("is_right", [True, False])
def test_names_are_trusted_as_far_as_the_sources_bear_them_out(is_right):
    """The sources are too few to learn from. Wrong names are those of the next class."""
    site, truth = gaussian_site(noise=0.45, sizes=(21, 21))
    weight = 6 * np.roll(np.eye(3, WIDTH, dtype=np.float32), 1 - is_right, 0)
    sources = replace(site.sources, zero_shot=Linear.without_bias(weight))
    without, with_names = (
        (head_of(each, "centred").predict(site.features) == truth).mean()
        for each in (site, replace(site, sources=sources))
    )
    assert sources.has_informative_names == is_right
    assert with_names > without + (0.04 if is_right else -0.01)
    assert (sources.zero_shot_trust > 0.1) == is_right


def test_trusted_names_agrees_on_two_ranks_and_exports_without_its_text_model(
    shards, tower, images
):
    own = shutil.copytree(tower, Path("tower").resolve())
    words = tiny(shards, f"model.backbone={own}", "model.frozen=true", "method.name=trusted_names")
    result = train([*words, "train.refit=auto"])
    assert result["refit"]
    finish(torchrun(2, [*words, "train.refit=auto", "run.dir=two"]))
    assert result_of("two")["target"] == result["target"]
    assert result_of("two")["names"] == pytest.approx(result["names"], rel=1e-3)
    shutil.rmtree(own)
    api.export("run", "export")
    files = sorted(images.glob("red/*/*"))
    found = api.load_model("export").predict(files)
    right = [each.class_name == file.parent.name for each, file in zip(found, files, strict=True)]
    assert np.mean(right) == result["target"]["accuracy"]


def test_with_neither_names_nor_clusters_it_is_cmsda_plus(named):
    out_of_reach = "stages.probe.min_clustering=2", "stages.probe.min_zero_shot_skill=1e6"
    assert train(named("method.name=trusted_names", *out_of_reach))["refit"] is None
    train(named("method.name=cmsda_plus", "run.dir=other"))
    assert same_weights("run", "other")


def test_features_of_many_shards_at_once_are_those_of_one_at_a_time(named, monkeypatch):
    found = []
    for count in 1, 3:
        monkeypatch.setenv("XDG_CACHE_HOME", str(Path(str(count)).resolve()))
        monkeypatch.setitem(feature_cache._SHARDS_AT_ONCE, "cpu", count)
        loader = learner_for(named()).loader
        found.append(loader.inputs.read(list(loader.splits.labelled[1]))[0])
    torch.testing.assert_close(*found)


@pytest.mark.parametrize(
    ("words", "text", "expected"),
    [
        (["model.backbone=small_cnn"], "", "needs a SigLIP or CLIP model"),
        (["model.prompts=a photo"], "", "needs {}"),
        (["model.descriptions=d.yaml"], "dgo: x", "Did you mean 'dog'"),
        (["model.descriptions=d.yaml"], "dog: " + "long " * 20, "Shorten it"),
        (["model.lora=2"], "", "model.lora trains the backbone"),
        (["model.lora=2", "model.frozen=false", "model.backbone=small_cnn"], "", "a transformer"),
    ],
)
def test_a_mistake_is_named(named, capsys, words, text, expected):
    Path("d.yaml").write_text(text)
    assert main(["train", *named("method.name=zero_shot", *words)]) == 2
    assert expected in capsys.readouterr().err


def test_lora_changes_each_matrix_by_its_rank_and_is_merged(named, tower):
    words = named("model.frozen=false", "model.lora=2", "method.name=source_only", "optim.lr=0.3")
    train(words)
    before, after = (
        build_backbone(str(tower), True, (16, 16)).state_dict(),
        load_file("run/model.safetensors"),
    )
    assert {f"backbone.{name}" for name in before} == {n for n in after if "classifier" not in n}
    changes = {name: after[f"backbone.{name}"] - old for name, old in before.items()}
    moved = {name: change for name, change in changes.items() if change.any()}
    assert any("qkv" in name for name in moved)
    assert all(torch.linalg.matrix_rank(each, rtol=1e-2) <= 2 for each in moved.values())
    advance(learner := learner_for(words), range(6))
    images = torch.rand(3, 3, 16, 16)
    merged = api.load_model("run").network.predict(images)[0]
    torch.testing.assert_close(
        merged, learner.method.eval().predict(images)[0], atol=1e-4, rtol=1e-3
    )


@pytest.fixture
def small_backbones(tower, monkeypatch):
    """`msda adapt` finds these in the places of DINOv2 and SigLIP."""
    recipes, read = {"pacs-dinov2": "small_cnn", "frozen-siglip": str(tower)}, networks.read_recipe

    def small(name):
        return read(name) | {"model": {"backbone": recipes[name], "frozen": True}}

    monkeypatch.setattr(networks, "read_recipe", small)
    monkeypatch.setattr(networks, "_MAX_SIDE_FROM_SCRATCH", 0)
    monkeypatch.setattr(networks, "_FROZEN_SIZES", (16,))
    speed = networks.Speed(step_seconds=0.01, image_seconds=0.01)
    monkeypatch.setattr(networks, "speed_of", lambda config: speed)


@pytest.mark.parametrize(("minutes", "expected"), [(9, ["dinov2", "siglip"]), (0.76, ["dinov2"])])
def test_adapt_tries_the_names_if_there_is_time(shards, small_backbones, minutes, expected):
    request = Request(shards, "red", Path("out"), {"model.frozen": True}, minutes=minutes)
    Path("out").mkdir()
    decision, _ = rehearse(Trials(setup := set_up(request, 1, no_progress, print)), print)
    assert [trial.name for trial in decision.rehearsal.trials if trial.is_baseline] == expected
    has_names = ["model.text_head" in each.recipe for each in setup.stored.budget.networks]
    assert has_names == [name == "siglip" for name in expected]


def test_the_names_features_are_computed_once_and_a_few_more_minutes_keep_their_model(
    shards, small_backbones, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").resolve()))
    monkeypatch.setattr(rehearsal, "_CLEARLY", 1000)  # So the larger backbone wins.
    seen, features_of = [], feature_cache.features_of

    def counted(backbone, images):
        seen.append(len(images) if backbone.tower else 0)
        return features_of(backbone, images)

    for module in feature_cache, trials:
        monkeypatch.setattr(module, "features_of", counted)
    settings = {"model.frozen": True, "train.steps": 4}
    api.adapt(shards, "red", "out", settings, minutes=9)
    plan = json.loads(Path("out/plan.json").read_text())
    images = plan["budget"]["source_images"] + plan["budget"]["target_images"]
    assert plan["decision"]["network"] == "siglip" and sum(seen) == images
    api.adapt(shards, "red", "out", minutes=9.76)
    assert json.loads(Path("out/plan.json").read_text()) == plan


def test_labels_score_zero_shot_among_adapts_candidates(images, tower):
    settings = {"model": {"backbone": tower, "frozen": True, "text_head": True}, "train.steps": 4}
    settings |= {"data.image_size": 16}
    api.adapt(images, "red", "out", settings)
    lines = Path("out/sample.csv").read_text("utf-8-sig").splitlines()[1:]
    rows = (f"{line.split(',')[0]},{line.split('/')[-2]}" for line in lines)
    Path("out/sample.csv").write_text("\n".join(["path,label", *rows]))
    assert "zero_shot" in api.adapt(images, "red", "out")["measured"]["candidates"]
    assert json.loads(Path("out/model/model.json").read_text())["architecture"]["tower"]


@pytest.mark.slow
def test_a_model_with_names_and_another_kind_of_head_adapts_without_sources(named, shards):
    train(named("method.name=mcd", "model.text_head=true"))
    verdict = api.adapt(shards, "blue", "out", {"train.steps": 4}, start_from="run")
    assert verdict["signs"]["support"] > 0 and api.load_model("out/model").classes


@pytest.mark.slow
def test_the_real_siglip_knows_pacss_sketches_by_name(real_data):
    try:
        backbone = build_backbone(SIGLIP, True, (224, 224)).eval()
    except api.Failure as error:
        pytest.skip(f"needs the weights of {SIGLIP}: {error}")
    from PIL import Image

    folders = sorted((real_data / "pacs/sketch").iterdir())
    files = [file for folder in folders for file in sorted(folder.iterdir())[:2]]
    pixels = np.float32([Image.open(file).convert("RGB").resize((224, 224)) for file in files])
    head = text_head(backbone, prompts_for([each.name for each in folders], ["a {}"], {}))
    with torch.no_grad():
        features = backbone(torch.tensor(pixels).permute(0, 3, 1, 2) / 255).numpy()
    assert ((features @ head.T).argmax(1) == np.arange(14) // 2).sum() >= 13
