"""Finding near copies, and keeping them with their groups."""

import io

import numpy as np
import pytest
from PIL import Image

from benchmarks.copies import planted_copy, signatures_of
from msda_dist.data import copies
from msda_dist.data.copies import copy_numbers, signature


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
