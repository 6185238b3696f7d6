import random
from pathlib import Path

import pytest

from msda_dist.data.building.pipeline import build_shards
from msda_dist.errors import InputError
from tests.jobs import same_weights, tiny, train
from tests.pictures import CLASSES, dot, stored

PATHS = ["a/cat/0.png", "a/hot dog/1 b.png", "b/cat/2.png", "b/hot dog/3.png", "c/4.png", "c/5.png"]


def build(**lists):
    for shade, path in enumerate(PATHS):
        dot(f"in/{path}", shade)
    Path("in/lists").mkdir()
    for name, labels in lists.items():
        lines = [f"{PATHS[row]} {label}" for row, label in labels.items()]
        Path(f"in/lists/{name}.txt").write_text("\ufeff# made by a script\r\n" + "\r\n".join(lines))
    build_shards("in/lists", "out")
    return [each[:3] for each in stored("out")]


def test_numbers_are_matched_by_the_folders_names_however_each_list_counts():
    assert build(a_train={0: 0, 1: 1}, b_test={2: 2, 3: 1}, c={4: "", 5: -1}) == [
        ("a", "train", "cat"), ("a", "train", "hot dog"),
        ("b", "test", "cat"), ("b", "test", "hot dog"),
        ("c", "train", None), ("c", "train", None),
    ]  # fmt: skip


def test_a_list_without_class_folders_takes_the_others_numbering():
    assert [each[2] for each in build(a={0: 7, 1: 8}, c={4: 8, 5: ""})][2:] == ["hot dog", None]


def test_a_number_that_lists_disagree_on_is_refused():
    with pytest.raises(InputError, match=r"meaning in .*c\.txt is unknown"):
        build(a={0: 0, 1: 1}, b={2: 1, 3: 0}, c={4: 0, 5: 1})


def test_one_list_takes_its_domains_from_its_paths():
    found = build(everything={0: "cat", 1: "hot dog", 2: "cat", 4: ""})
    assert [each[::2] for each in found] == [
        ("a", "cat"),
        ("a", "hot dog"),
        ("b", "cat"),
        ("c", None),
    ]


def test_a_third_column_is_not_taken_for_part_of_the_label():
    with pytest.raises(InputError, match="line 3, is not an image's path and at most one label"):
        build(a={0: 0, 1: "1 0"})


@pytest.mark.parametrize("method", ["cmss", "cmsda"])
def test_shuffling_or_removing_the_targets_labels_changes_no_weight(images, method):
    for change in ("kept", "shuffled", "removed"):
        Path(change).mkdir()
        for domain in images.iterdir():
            paths = sorted(path.relative_to(images) for path in domain.rglob("*.png"))
            labels = [CLASSES.index(path.parent.name) for path in paths]
            if domain.name == "red" and change != "kept":
                labels = random.Random(0).sample(labels, 25) if change == "shuffled" else [""] * 25
            lines = (f"{path} {label}\n" for path, label in zip(paths, labels, strict=True))
            Path(change, f"{domain.name}.txt").write_text("".join(lines))
        build_shards(change, f"{change}/shards", images=images, shard_samples=10)
        words = f"method.name={method}", "data.sampling=classes", f"run.dir={change}/run"
        train(tiny(f"{change}/shards", *words))
    assert stored("kept/shards") != stored("shuffled/shards")
    assert same_weights("kept/run", "shuffled/run") and same_weights("kept/run", "removed/run")
