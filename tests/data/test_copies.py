"""Finding near copies, and keeping them with their groups."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from benchmarks.copies import planted_copy, signatures_of
from msda_dist.data import copies
from msda_dist.data.building.pipeline import build_shards
from msda_dist.data.copies import copy_numbers, signature
from msda_dist.data.loading import groups
from msda_dist.data.loading.splits import make_splits
from msda_dist.data.loading.subsets import joined
from msda_dist.data.settings import DataSettings
from msda_dist.data.store import open_store


def scene(seed, side=96):
    blobs = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), np.uint8)
    return Image.fromarray(blobs).resize((side, side), Image.Resampling.BICUBIC)


def as_png(image):
    image.save(file := io.BytesIO(), "PNG", compress_level=0)
    return file.getvalue()


def numbers_of(images):
    return copy_numbers(np.stack(list(map(signature, images))), np.arange(len(images)))


def test_copies_join_their_originals_and_nothing_else_does():
    random, files = np.random.default_rng(0), [as_png(scene(n)) for n in range(60)]
    originals = [*range(60), *range(30), *[7] * 15]
    files += [planted_copy(files[row], n % 3, random) for n, row in enumerate(originals[60:])]
    numbers = copy_numbers(signatures_of(files), np.arange(len(files)))
    assert (np.equal.outer(numbers, numbers) == np.equal.outer(originals, originals)).all()


def test_parts_under_a_fixed_camera_are_no_copies_unless_their_pixels_are_the_same():
    random, part = np.random.default_rng(0), np.asarray(scene(0))
    noisy = (part + random.normal(0, 3, (80, *part.shape))).clip(0, 255).astype(np.uint8)
    images = [*map(Image.fromarray, noisy), *map(scene, range(1, 40))]
    assert len(set(numbers_of(images))) == len(images)
    signatures = np.stack(list(map(signature, images)))
    assert len(set(copy_numbers(signatures, np.arange(len(images)).clip(79)))) == 40


def test_another_colour_a_small_mark_or_a_mirror_makes_another_image():
    grey = np.asarray(scene(0).convert("L")).clip(40, 215)[..., None].repeat(3, 2)
    marked = grey.copy()
    marked[40:52, 40:52] = 255
    variants = grey, grey + np.array([30, -15, 0]), marked, grey[:, ::-1], 0 * grey, 0 * grey + 255
    images = [Image.fromarray(each.astype(np.uint8)) for each in variants]
    assert len(set(numbers_of([*images, *map(scene, range(1, 40))]))) == 45


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_few_images_are_no_trouble(count):
    assert len(set(numbers_of(list(map(scene, range(count)))))) == count


def test_each_image_is_compared_with_a_fixed_number_of_others(monkeypatch):
    compared, difference = [], copies._difference
    monkeypatch.setattr(
        copies, "_difference", lambda a, b: compared.append(b.size) or difference(a, b)
    )
    numbers_of([scene(n, 16) for n in range(400)])
    assert 400 < sum(compared) < 400 * 40


@pytest.mark.parametrize("folder", ["solar_cells/poly", "pacs/sketch/house", "pacs/sketch/person"])
def test_real_images_that_look_alike_stay_apart_and_their_copies_are_found(real_data, folder):
    paths = sorted(path for path in (real_data / folder).rglob("*") if path.is_file())
    random, files = np.random.default_rng(0), [path.read_bytes() for path in paths[:150]]
    count = len(files)
    files += [planted_copy(file, n % 3, random) for n, file in enumerate(files[:40])]
    numbers = copy_numbers(signatures_of(files), np.arange(len(files)))
    assert len(set(numbers[:count])) >= count - 1
    assert np.mean(numbers[:40] == numbers[count:]) >= 0.95


def store_of(rows):
    """Each row is a scene's number, its side, its domain, its split and its group."""
    lines = ["path,domain,label,split,group"]
    Path("in").mkdir()
    for n, (seed, side, domain, split, group) in enumerate(rows):
        scene(seed).resize((side, side)).save(f"in/{seed}-{n}.jpg", quality=90)
        lines.append(f"{seed}-{n}.jpg,{domain},{'ab'[seed % 2]},{split},{group}")
    Path("in/labels.csv").write_text("\n".join(lines))
    build_shards(Path("in/labels.csv"), Path("shards"), workers=1)
    return open_store("shards")


def scenes_in(store, *subsets):
    return [int(each["path"].split("-")[0]) for each in store.metadata(joined(subsets))]


def splits_of(store, group_copies, seed=0):
    settings = DataSettings(target="new", validation=0.3, group_copies=group_copies)
    return make_splits(store, settings, seed)


def test_copies_stay_on_one_side_of_a_hold_out_only_if_asked(monkeypatch):
    sizes = (96, "one"), (64, "one"), (80, "two")
    rows = [(n, side, domain, "", "") for n in range(30) for side, domain in sizes]
    store = store_of([*rows, (3, 70, "new", "", ""), (99, 70, "new", "", "")])
    for seed in range(3):
        splits = splits_of(store, True, seed)
        held, rest = (scenes_in(store, *part) for part in (splits.validation, splits.labelled))
        assert len(held) == 27 and len(rest) == 63 and not {*held} & {*rest}
        monkeypatch.setattr(groups, "signature", lambda image: pytest.fail("It searched again."))
    has_copy = splits.groups.have_copy_in(splits.target, *splits.labelled, *splits.validation)
    assert scenes_in(store, splits.target.where(has_copy)) == [3]

    plain = splits_of(store, False)
    assert {*scenes_in(store, *plain.validation)} & {*scenes_in(store, *plain.labelled)}
    assert len(set(plain.groups.of(joined(plain.labelled)))) == 63
    assert plain.fingerprints == splits.fingerprints


def test_a_copy_joins_a_named_group_and_chains_no_two_and_leaves_a_val_split():
    rows = [(n, 96, "one", "train", f"video {n // 10}") for n in range(40)]
    rows += [(0, 64, "one", "train", "video 1"), (25, 64, "one", "train", "")]
    rows += [(31, 64, "one", "val", ""), (50, 96, "one", "val", ""), (99, 96, "new", "", "")]
    store = store_of(rows)
    splits = splits_of(store, True)
    assert scenes_in(store, *splits.validation) == [50]
    sizes = np.unique(splits.groups.of(splits.labelled[0]), return_counts=True)[1]
    assert sorted(sizes) == [10, 10, 11, 11]


def test_a_damaged_cache_of_copies_is_made_again():
    store = store_of([(n // 2, 64 + n, "new" if n > 57 else "one", "", "") for n in range(60)])
    before = scenes_in(store, *splits_of(store, True).validation)
    for file in (files := list((groups.cache_home() / "copies").iterdir())):
        file.write_bytes(file.read_bytes()[:-40])
    assert files and scenes_in(store, *splits_of(store, True).validation) == before
