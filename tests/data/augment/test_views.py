import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps
from scipy import stats

from msda_dist.data.augment import params, views
from msda_dist.data.augment.mix import Mixing
from msda_dist.data.augment.ops import OPERATIONS
from msda_dist.data.augment.params import draw_operations
from msda_dist.data.settings import AugmentSettings
from msda_dist.randomness import Draws

GREY = (128, 128, 128)


def affine(image, matrix):
    return image.transform(image.size, Image.AFFINE, matrix, Image.BILINEAR, fillcolor=GREY)


PILLOW = {
    "identity": lambda image, m: image,
    "autocontrast": lambda image, m: ImageOps.autocontrast(image),
    "equalize": lambda image, m: ImageOps.equalize(image),
    "invert": lambda image, m: ImageOps.invert(image),
    "solarize": ImageOps.solarize,
    "posterize": lambda image, m: ImageOps.posterize(image, int(m)),
    "brightness": lambda image, m: ImageEnhance.Brightness(image).enhance(m),
    "color": lambda image, m: ImageEnhance.Color(image).enhance(m),
    "contrast": lambda image, m: ImageEnhance.Contrast(image).enhance(m),
    "sharpness": lambda image, m: ImageEnhance.Sharpness(image).enhance(m),
    "rotate": lambda image, m: image.rotate(m, Image.BILINEAR, fillcolor=GREY),
    "shear_x": lambda image, m: affine(image, (1, m, -m * image.height / 2, 0, 1, 0)),
    "shear_y": lambda image, m: affine(image, (1, 0, 0, m, 1, -m * image.width / 2)),
    "translate_x": lambda image, m: affine(image, (1, 0, m * image.width, 0, 1, 0)),
    "translate_y": lambda image, m: affine(image, (1, 0, 0, 0, 1, m * image.height)),
}


def pictures(count, height=28, width=36):
    """Noise in a range of each picture's own, and one flat picture."""
    random = np.random.default_rng(0)
    low = random.integers(0, 120, (count, 1, 1, 3))
    pixels = random.integers(
        low, low + random.integers(2, 136, low.shape), (count, height, width, 3)
    )
    pixels[0] = 77
    return torch.from_numpy(pixels.astype(np.uint8))


def draws(count, step=0):
    return Draws(0, step, "source", np.arange(count))


def operate(images, names, magnitudes, way=views.operate_in_groups):
    columns = params.packed(params.round_columns(names, magnitudes, *images.shape[1:3]))
    return way(images, params.unpack_round(columns.to(images.device)))


def weak_view(images, draws, settings):
    return views.weak_view(images, params.weak_params(draws, settings, *images.shape[1:3]))


def strong_view(images, draws, settings):
    return views.strong_view(images, params.strong_params(draws, settings, *images.shape[1:3]))


@pytest.mark.parametrize(
    ("device", "way", "compiled"),
    [
        ("cpu", views.operate_in_groups, False),
        ("cpu", views.operate_at_once, False),
        pytest.param("cpu", views.operate_at_once, True, marks=pytest.mark.slow),
        pytest.param("cuda", views.operate_at_once, False, marks=pytest.mark.gpu),
        pytest.param("cuda", views.operate_at_once, True, marks=pytest.mark.gpu),
    ],
)
def test_each_image_gets_its_own_operation_within_one_level_of_pillow(device, way, compiled):
    way = torch.compile(way, fullgraph=True) if compiled else way
    images = pictures(300)
    names, magnitudes = draw_operations(draws(300), 0, AugmentSettings())
    assert set(names) == set(OPERATIONS) == set(PILLOW)
    ours = operate(images.to(device), names, magnitudes, way).cpu().numpy().astype(int)
    for image, name, magnitude, result in zip(images, names, magnitudes, ours, strict=True):
        expected = np.asarray(PILLOW[name](Image.fromarray(image.numpy()), float(magnitude)))
        assert np.abs(result - expected).max() <= 1, (name, magnitude)


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_flat_image_comes_out_as_in_pillow(name):
    magnitude = OPERATIONS[name].usual[0]
    ours = operate(pictures(1), np.array([name]), np.array([float(magnitude)]))[0].numpy()
    expected = np.asarray(PILLOW[name](Image.fromarray(pictures(1)[0].numpy()), magnitude))
    assert np.abs(ours.astype(int) - expected).max() <= 1


def test_operations_and_magnitudes_follow_the_config():
    settings = AugmentSettings(operations="rotate,posterize", magnitudes={"rotate": "5,10"})
    names, magnitudes = draw_operations(draws(2000), 1, settings)
    assert set(magnitudes[names == "posterize"]) == {4, 5, 6, 7, 8}
    assert stats.kstest(magnitudes[names == "rotate"], "uniform", (5, 5)).pvalue > 0.01


@pytest.mark.parametrize("flip", [False, True])
def test_the_weak_view_is_a_crop_of_the_reflected_image(flip):
    image = pictures(2, 8, 8)[1]
    padded = np.pad(image, ((1, 1), (1, 1), (0, 0)), "reflect")
    crops = [padded[y : y + 8, x : x + 8] for y in range(3) for x in range(3)]
    crops += [crop[:, ::-1] for crop in crops] if flip else []
    views = weak_view(
        image.repeat(200, 1, 1, 1), draws(200), AugmentSettings(shift=1 / 8, flip=flip)
    )
    assert {view.numpy().tobytes() for view in views} == {crop.tobytes() for crop in crops}


def test_cutout_greys_one_square_of_the_set_size():
    black = torch.zeros(100, 20, 20, 3, dtype=torch.uint8)
    grey = (strong_view(black, draws(100), AugmentSettings(rounds=0, cutout=0.5)) == 128).all(-1)
    assert torch.equal(grey, grey.any(2)[:, :, None] & grey.any(1)[:, None])
    assert 25 <= grey.sum((1, 2)).min() < grey.sum((1, 2)).max() == 100


def test_a_view_does_not_depend_on_its_neighbours_in_the_batch():
    images, settings = pictures(40), AugmentSettings()
    some = strong_view(images[10:17], Draws(0, 0, "source", np.arange(10, 17)), settings)
    assert torch.equal(some, strong_view(images, draws(40), settings)[10:17])
    assert not torch.equal(some, strong_view(images, draws(40, step=1), settings)[10:17])


@pytest.mark.parametrize("kind", ["mixup", "cutmix"])
def test_the_share_of_a_mix_is_the_share_of_its_pixels(kind):
    ones = torch.ones(2000, 10, 12, 3)
    mixing = Mixing(kind, 0.4)
    mixed, shares = mixing.mix(ones, 0 * ones, mixing.params(draws(2000), 10, 12))
    torch.testing.assert_close(mixed.mean((1, 2, 3)), shares)
    if kind == "mixup":
        assert stats.kstest(shares, "beta", (0.4, 0.4)).pvalue > 0.01
    else:
        assert set(mixed.unique().tolist()) == {0, 1}


@pytest.mark.parametrize("kind", ["mixup", "cutmix"])
def test_an_image_can_be_made_to_dominate_its_own_row(kind):
    ones, mixing = torch.ones(2000, 9, 16, 3), Mixing(kind, 0.4, own_dominates=True)
    mixed, shares = mixing.mix(ones, 0 * ones, mixing.params(draws(2000), 9, 16))
    torch.testing.assert_close(mixed.mean((1, 2, 3)), shares)
    assert 0.5 <= shares.min() < 0.6
    if kind == "mixup":
        assert stats.kstest(shares, lambda m: 2 * stats.beta.cdf(m, 0.4, 0.4) - 1).pvalue > 0.01


@pytest.mark.parametrize("view", [weak_view, strong_view])
def test_a_random_resized_crop_is_pillows_of_a_box_inside_the_image(view):
    still = {"flip": False, "shift": 0, "operations": "identity", "cutout": 0}
    settings, images = AugmentSettings(crop_area=0.3, **still), pictures(400)
    draw = params.weak_params if view is weak_view else params.strong_params
    across, _, x, _, down, y = draw(draws(400), settings, 28, 36)[:, 3:9].T.numpy()
    boxes = np.stack(
        [18 + x - 18 * across, 14 + y - 14 * down, 18 + x + 18 * across, 14 + y + 14 * down]
    )
    assert stats.kstest(across * down, "uniform", (0.3, 0.7)).pvalue > 0.01
    assert 0.749 < (across / down).min() < 0.8 and 1.25 < (across / down).max() < 1.334
    for image, box, ours in zip(images, boxes.T, view(images, draws(400), settings), strict=True):
        whole = Image.fromarray(image.numpy())
        expected = whole.resize(whole.size, Image.BILINEAR, tuple(box))  # It refuses a box outside.
        assert np.abs(ours.numpy().astype(int) - np.asarray(expected)).max() <= 2


@pytest.mark.parametrize(("width", "turns"), [(8, (0, 1, 2, 3)), (12, (0, 2))])
@pytest.mark.parametrize("view", [weak_view, strong_view])
def test_turns_are_exact_and_keep_the_shape(view, width, turns):
    still = {"flip": False, "shift": 0, "operations": "identity", "cutout": 0}
    image = pictures(2, 8, width)[1]
    found = view(image.repeat(60, 1, 1, 1), draws(60), AugmentSettings(turns=True, **still))
    assert {v.numpy().tobytes() for v in found} == {np.rot90(image, n).tobytes() for n in turns}
