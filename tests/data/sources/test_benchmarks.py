import io
import shutil
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat
from webdataset import WebDataset

from msda_dist.cli.arguments import BENCHMARKS
from msda_dist.data.building.pipeline import build_shards
from msda_dist.data.sources.benchmarks import BenchmarkCopy
from msda_dist.data.sources.descriptions import benchmark_called, benchmarks
from msda_dist.data.sources.file_refs import DiskFile
from msda_dist.data.sources.matlab import from_matlab
from msda_dist.data.sources.reader import ReadOptions
from msda_dist.errors import InputError
from tests.jobs import tiny, train
from tests.pictures import contents, dot, stored


def stand_ins(path, names):
    """A zip of one tiny image under each name."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (1, 1)).save(image := io.BytesIO(), "PNG")
    with zipfile.ZipFile(path, "w") as archive:
        for name in names:
            archive.writestr(name, image.getvalue())


def listed(*files):
    return [line.rsplit(" ", 1) for file in files for line in file.read_text().splitlines()]


def read(name, *sources):
    """All but writing the shards, which at these sizes would take minutes."""
    copy = BenchmarkCopy(benchmark_called(name), list(map(Path, sources)), ReadOptions(Path()))
    entries = copy.found.entries
    counts = {e.domain: Counter() for e in entries}
    for entry in entries:
        counts[entry.domain][entry.split] += 1
    return entries, copy.classes(), {d: copy.deviations(d, own) for d, own in counts.items()}


def test_the_help_names_every_benchmark():
    assert sorted(BENCHMARKS.split(", ")) == list(benchmarks())


@pytest.mark.slow
def test_domainnet_follows_the_real_lists_and_not_the_folders(real_data):
    lists = real_data / "lists/domainnet"
    lines = {d: listed(*lists.glob(f"{d}_*")) for d in ("clipart", "painting", "real")}
    for domain, own in lines.items():
        stand_ins(f"in/{domain}.zip", [*(path for path, _ in own), f"{domain}/axe/duplicate.jpg"])
    shutil.copytree(lists, "in/image_list")
    entries, classes, deviations = read("DomainNet", "in")
    assert list(classes) == (real_data / "lists/domainnet_classes.txt").read_text().split()
    labels = {name: str(label) for label, name in enumerate(classes)}
    assert sorted([e.path, labels[e.class_name]] for e in entries) == sorted(
        line for own in lines.values() for line in own
    )
    assert deviations == {
        "clipart": (),
        "painting": (),
        "real": ("real has 0 train images, and should have 120,906",),
    }


def test_the_wrong_clipart_archive_is_named_with_the_fix(real_data):
    lists = real_data / "lists/domainnet"
    stand_ins("in/clipart.zip", [path for path, _ in listed(lists / "clipart_test.txt")[100:]])
    with pytest.raises(InputError, match="Found no clipart_train"):
        build_shards("in", "out", benchmark="domainnet")
    with pytest.raises(InputError, match=r"wrong copy .* 100 of the 14,604 .*groundtruth/clipart"):
        build_shards(["in", lists / "clipart_test.txt"], "out", benchmark="domainnet")


def test_minidomainnet_takes_its_own_lists_from_beside_domainnets(real_data):
    names = (real_data / "lists/minidomainnet_classes.txt").read_text().split()
    paths = [path for path, _ in listed(real_data / "lists/domainnet/sketch_train.txt")]
    own = [[path for path in paths if path.split("/")[1] == name] for name in names]
    stand_ins("in/sketch.zip", [path for each in own for path in each[:7]])
    shutil.copytree(real_data / "lists/domainnet", "in/splits")
    with pytest.raises(InputError, match="is not a list of miniDomainNet"):
        read("minidomainnet", "in")
    with zipfile.ZipFile("in/splits_mini.zip", "w") as archive:
        for split, rows in {"train": slice(5, 7), "test": slice(5)}.items():
            lines = (f"{path} {label}\n" for label, each in enumerate(own) for path in each[rows])
            archive.writestr(f"splits_mini/sketch_{split}.txt", "".join(lines))
    manifest = build_shards("in", "out", benchmark="mini-domainnet").manifest
    assert (list(manifest.classes), manifest.stored_size) == (names, 96)
    assert (manifest.domains["sketch"].count, manifest.domains["sketch"].deviations) == (882, ())


@pytest.mark.parametrize("style", ["absolute_paths", "relative_paths"])
def test_office_home_in_either_groups_spelling_gives_one_set_of_labels(real_data, style):
    lists = real_data / "lists/office_home"
    paths = [
        path.replace("Real_World", "Real World") for path, _ in listed(*lists.glob(f"{style}/*"))
    ]
    stand_ins("OfficeHome.zip", [f"OfficeHomeDataset_10072016/{p.lstrip('/')}" for p in paths])
    entries, classes, deviations = read("office_home", "OfficeHome.zip", lists / style)
    assert deviations == dict.fromkeys(["art", "clipart", "product", "real_world"], ())
    assert all(entry.class_name == entry.original.name.split("/")[-2] for entry in entries)
    official = listed(lists / "relative_paths/Art.txt")
    assert all(classes[int(label)] == path.split("/")[1] for path, label in official)


def test_office_homes_lists_alone_agree_by_name_though_their_numbers_differ(real_data):
    lists = real_data / "lists/office_home"
    for name, style in {"Art": "absolute_paths", "Clipart": "relative_paths"}.items():
        lines = (lists / style / f"{name}.txt").read_text().splitlines()[::20]
        for line in lines:
            dot(Path("in", *line.rsplit(" ", 1)[0].split("/")[-3:]))
        Path(f"in/{name}.txt").write_text("\n".join(lines))
    classes = build_shards("in", "out").manifest.classes
    for sample in WebDataset(
        [str(p) for p in Path("out").rglob("*.tar")], shardshuffle=False
    ).decode():
        assert classes[sample["cls"]] == sample["json"]["path"].split("/")[1]


@pytest.mark.parametrize("with_lists", [False, True])
def test_real_pacs_has_the_official_counts(real_data, with_lists):
    Path("copy").mkdir()
    Path("copy/kfold").symlink_to(real_data / "pacs")
    lists = [real_data / "lists/pacs"] if with_lists else []
    entries, _, deviations = read("pacs", "copy", *lists)
    assert deviations == dict.fromkeys(["art_painting", "cartoon", "photo", "sketch"], ())
    splits = Counter(entry.split for entry in entries)
    assert splits == ({"train": 8977, "val": 1014} if with_lists else {"train": 9991})


def test_real_office31_has_the_official_counts(real_data):
    _, classes, deviations = read("office31", real_data / "office31")
    assert (len(classes), deviations) == (31, dict.fromkeys(["amazon", "dslr", "webcam"], ()))


def test_building_a_benchmark_again_changes_nothing():
    dot("in/amazon/mug/1.png")
    first, again = (build_shards("in", "out", benchmark="office31").manifest for _ in range(2))
    assert again == first


def test_a_wrong_copy_is_named_in_the_build_and_in_every_run_on_it(capsys):
    folders = ["Amazon/images/back_pack", "Amazon/images/mug", "Amazon/images/stapler"]
    for shade, folder in enumerate([*folders, "caltech/003.backpack", "caltech/041.coffee-mug"]):
        dot(f"in/office/{folder}/1.png", shade)
    built = build_shards("in", "out", benchmark="office-caltech")
    assert [each[::2] for each in stored("out")] == [
        (domain, name) for domain in ("amazon", "caltech") for name in ("backpack", "mug")
    ]
    assert "such as 'stapler'" in built.notes[0] and "lacks dslr, webcam" in built.notes[1]
    assert "not the official copy" in built.notes[2]
    result = train(tiny("out", "data.target=caltech", "train.steps=1"))
    assert "amazon has 2 images, and should have 958" in result["warnings"][0]
    assert result["warnings"][0] in capsys.readouterr().err
    with pytest.raises(InputError, match="is not a copy of PACS"):
        build_shards("in", "other", benchmark="pacs")


def test_digit_five_is_read_losslessly_from_any_of_its_files():
    random, digits = np.random.default_rng(0), np.arange(12) % 10
    grey, colour = (random.integers(0, 256, (12, 32, 32, n), np.uint8) for n in (1, 3))
    one_hot, tens = np.eye(10)[digits], np.where(digits, digits, 10)[:, None]
    labels = {"label_train": one_hot, "label_test": one_hot}
    cells = np.empty((2, 2), object)
    cells[0, 0] = cells[1, 0] = grey[:, :28, :28].transpose(0, 3, 1, 2) / 255
    cells[0, 1] = cells[1, 1] = digits[:, None]
    files = {
        "mnist_data": {"train_32": grey[..., 0], "test_32": grey.reshape(12, -1), **labels},
        "mnistm_with_label": {"train": colour[:, :28, :28], "test": colour[:, :28, :28], **labels},
        "svhn_train_32x32": {"X": colour.transpose(1, 2, 3, 0), "y": tens},
        "test_32x32": {"X": colour.transpose(1, 2, 3, 0), "y": tens},
        "syn_number": {
            "train_data": colour,
            "test_data": colour,
            "train_label": tens,
            "test_label": tens,
        },
        "usps_28x28": {"dataset": cells},
    }
    Path("in").mkdir()
    for name, variables in files.items():
        savemat(f"in/{name}.mat", variables)
    build_shards(shutil.make_archive("Digit-Five", "zip", "in"), "out", benchmark="digit5")
    expected = {"mnist": grey, "mnist_m": colour[:, :28, :28], "usps": grey[:, :28, :28]}
    tars = [str(path) for path in Path("out").rglob("*.tar")]
    samples = list(WebDataset(tars, shardshuffle=False).decode("rgb8"))
    assert len(samples) == 5 * 2 * 12
    for sample in samples:
        domain, _, row = sample["json"]["path"].split("/")
        assert (sample["png"] == expected.get(domain, colour)[int(row)]).all()
        assert sample["cls"] == digits[int(row)]
    build_shards("in/usps_28x28.mat", "one", benchmark="digit-five")
    assert contents("one/usps") == contents("out/usps")


def test_a_subset_is_seeded_and_a_foreign_matlab_file_is_named():
    savemat("x.mat", {"X": np.zeros((50, 4, 4)), "y": np.ones((50, 1))})

    def subset(images="X"):
        entries = from_matlab(DiskFile(Path(), "x.mat"), (images,), ("y",), "svhn", "train", 10)
        return [int(entry.path.rpartition("/")[2]) for entry in entries]

    assert subset() == subset() and len(set(subset())) == 10 and max(subset()) > 20
    with pytest.raises(InputError, match=r"x\.mat has no variable 'Z'"):
        subset("Z")


def test_official_lists_that_are_not_needed_bring_no_warning():
    names = {"train": ["dog/0"], "crossval": ["dog/1"], "test": ["dog/0", "dog/1"]}
    for shade, name in enumerate(names["test"]):
        dot(f"in/photo/{name}.png", shade)
    for split, images in names.items():
        lines = (f"photo/{name}.png 1\n" for name in images)
        Path(f"in/photo_{split}_kfold.txt").write_text("".join(lines))
    built = build_shards("in", "out", benchmark="pacs")
    assert [each[1] for each in stored("out")] == ["train", "val"]
    assert "not used" not in str(built.notes) and "photo_test_kfold.txt" in built.read
    Path("in/photo_crossval_kfold.txt").unlink()
    assert "not used" in str(build_shards("in", "again", benchmark="pacs").notes)
