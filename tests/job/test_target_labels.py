"""Labels that are handed over for training, guesses that balance batches, and refitting."""

import shutil
from collections import Counter
from pathlib import Path

import pytest
from PIL import Image

from msda_dist import api
from msda_dist.cli import main
from msda_dist.data.loading.label_files import StoredImages, read_labels
from msda_dist.data.loading.splits import whole_domain
from msda_dist.data.store import open_store
from msda_dist.errors import InputError
from tests.jobs import batch_of, learner_for, same_weights, tiny, train
from tests.pictures import CLASSES, draw_domains


def target_of(shards):
    store = open_store(str(shards))
    return StoredImages(store, whole_domain(store.manifest, "red"))


def read(target, *lines, classes=CLASSES):
    Path("a.csv").write_text("\n".join(["path,label,original", *lines]))
    labels = read_labels(Path("a.csv"), target, classes)
    return {target.paths[row]: classes[label] for row, label in labels.items()}


def test_a_row_is_matched_by_path_or_by_content_and_never_by_its_number(images, shards):
    target = target_of(shards)
    Path("sample").mkdir()
    Image.open(images / "red/dog/4.png").save("sample/001.bmp")
    shutil.copy(images / "red/eel/5.png", "3.png")
    rows = (
        "C:\\data\\Red\\dog\\1.PNG,dog",
        "6.png,Cat",
        "sample/001.bmp,dog,red/dog/4.png",
        "3.png,eel",
    )
    assert read(target, *rows, "red/cat/9.png,NA") == {
        f"red/{name}.png": name[:3] for name in ("dog/1", "cat/6", "dog/4", "eel/5")
    }
    assert read(target, "0.png,7", classes=["007", "b"]) == {"red/cat/0.png": "007"}
    for rows, problem in [
        (["sample/001.bmp,dog,red/dog/7.png"], "its `original` names red/dog/7.png"),
        (["blue/cat/0.png,cat"], "is not an image of 'red'"),
        (["sample/002.png,cat"], "is not an image of 'red'"),
        (["sample/001.bmp,dog", "4.png,cat"], "has two labels"),
    ]:
        with pytest.raises(InputError, match=problem):
            read(target, *rows)


def test_shots_train_are_not_scored_and_are_said_everywhere(shards, capsys):
    words = tiny(shards, "data.target_shots=2", "method.name=source_only")
    result = train(words)
    assert (result["target_labels"], result["target"]["count"]) == (6, 19)
    assert main(["results", "run"]) == 0
    said = capsys.readouterr().out
    assert "it trained on the labels of 6 others" in said and "(6 target labels)" in said
    assert api.evaluate("run", split="all")["trained_on"] == 6


def test_only_the_files_labels_reach_the_weights(images, shards):
    api.build_shards(images, "blind", unlabelled="red", workers=1)
    api.build_shards(images, "seeing", workers=1)
    Path("labels.csv").write_text("path,label\nred/cat/0.png,eel\nred/dog/1.png,eel\n")
    for name in "blind", "seeing":
        train(tiny(name, "data.target_labels=labels.csv", f"run.dir={name}-run"))
    assert same_weights("blind-run", "seeing-run")
    source = batch_of(learner_for(tiny(shards, "data.target_labels=labels.csv")).loader, 0).source
    assert set(source.labels[source.domains == 2].tolist()) == {2}
    Path("labels.csv").write_text("path,label\nred/cat/0.png,cat\n")
    with pytest.raises(InputError, match=r"data\.target_labels: was"):
        train(tiny("blind", "data.target_labels=labels.csv", "run.dir=blind-run"))


def test_guesses_even_out_the_targets_batches(shards):
    target = target_of(shards)
    rows = (f"{path},{'dog' if row < 2 else 'cat'}" for row, path in enumerate(target.paths))
    Path("guesses.csv").write_text("\n".join(["path,class", *rows]))
    loader = learner_for(tiny(shards, "data.target_guesses=guesses.csv")).loader
    ids = Counter(i for step in range(13) for i in batch_of(loader, step).target.ids.tolist())
    assert sum(ids[sample.id] for sample in target.subset.between(0, 2)) == ids.total() / 2


@pytest.mark.parametrize("frozen", ["true", "false"])
def test_a_refitted_classifier_is_the_one_that_is_scored_and_saved(shards, frozen):
    words = tiny(shards, "train.steps=1", "method.name=source_only", f"model.frozen={frozen}")
    before = train([*words, "run.dir=before"])["target"]["accuracy"]
    result = train([*words, "train.refit=centred"])
    assert result["refit"] == "centred"
    assert api.evaluate("run")["accuracy"] == result["target"]["accuracy"] > before
    assert main(["train", *tiny(shards, "train.refit=auto", "method.name=mcd")]) == 2


def test_a_model_that_never_finds_a_rare_class_is_not_flattered(capsys):
    draw_domains(Path("in"), {"blue": 50, "red": 50}, ["common", "rare"])
    for file in list(Path("in").glob("*/rare/*")):
        if file.stem != "1":
            file.unlink()
    shutil.copy("in/blue/common/0.png", "in/red/rare/1.png")
    api.build_shards("in", "out", workers=1)
    train(tiny("out", "method.name=source_only", "train.steps=20"))
    said = "".join(capsys.readouterr())
    assert "96.2% of 26 images, and 50.0% balanced" in said and "never finds 1" in said
