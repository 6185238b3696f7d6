"""The demo's data: four domains, each drawn from its own quarter of scikit-learn's digits."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image

from msda_dist.data.building.pipeline import build_shards
from msda_dist.data.manifest import MANIFEST
from msda_dist.randomness import Draws, permutation
from msda_dist.storage.cache import cache_home

IMAGE_SIZE = 16
_EDITION = "demo-2"
"""The name of the cached shards. Change it whenever the pictures change."""

Noise = Callable[[str, int], np.ndarray]
"""Takes a name and a count, and returns that many numbers in [0, 1) that depend on the image."""


def demo_shards() -> Path:
    """The demo's shards, made on first use."""
    folder = cache_home() / _EDITION
    if not (folder / MANIFEST).exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")), tempfile.TemporaryDirectory() as scratch:
            if not (folder / MANIFEST).exists():
                draw_demo(Path(scratch))
                build_shards(Path(scratch), folder, shard_samples=128)
    return folder


def draw_demo(folder: Path) -> None:
    """Write `<domain>/<digit>/<number in scikit-learn's set>.png`."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    shares = np.array_split(permutation(len(digits.images), "demo"), len(_STYLES))
    for (domain, style), numbers in zip(_STYLES.items(), shares, strict=True):
        for number in numbers:
            draws = Draws(0, 0, "demo", np.array([number]))
            stroke = _enlarge(digits.images[number] / 16)
            picture = style(stroke, lambda name, n, draws=draws: draws.uniform(name, n)[0])  # type: ignore[misc]
            path = folder / domain / str(digits.target[number]) / f"{number}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray((picture.clip(0, 1) * 255).round().astype(np.uint8)).save(path)


def _enlarge(plane: np.ndarray) -> np.ndarray:
    image = Image.fromarray(plane.astype(np.float32))
    image = image.resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BICUBIC)
    return np.asarray(image).clip(0, 1)[..., None]


def _paint(stroke: np.ndarray, ink: np.ndarray, ground: np.ndarray) -> np.ndarray:
    return stroke * ink + (1 - stroke) * ground


def _grain(noise: Noise) -> np.ndarray:
    return noise("grain", IMAGE_SIZE * IMAGE_SIZE).reshape(IMAGE_SIZE, IMAGE_SIZE, 1) - 0.5


def _chalk(stroke: np.ndarray, noise: Noise) -> np.ndarray:
    board = np.array([0.08, 0.25, 0.16]) + 0.1 * noise("ground", 3)
    return _paint(stroke * (0.85 + 0.3 * _grain(noise)), np.ones(3), board)


def _ink(stroke: np.ndarray, noise: Noise) -> np.ndarray:
    paper = np.array([0.92, 0.88, 0.78]) + 0.08 * noise("ground", 3)
    return _paint(stroke, np.array([0.1, 0.1, 0.4]) * noise("ink", 3), paper)


def _neon(stroke: np.ndarray, noise: Noise) -> np.ndarray:
    colour = 0.1 + noise("ink", 3)
    return _paint(stroke**1.5, colour / colour.max(), np.zeros(3))


def _fabric(stroke: np.ndarray, noise: Noise) -> np.ndarray:
    stripes = np.sin(np.pi * (np.arange(IMAGE_SIZE)[:, None, None] / 2 + 2 * noise("phase", 1)))
    cloth = np.array([0.5, 0.25, 0.3]) + 0.15 * noise("ground", 3) + 0.12 * stripes
    return cloth + 0.3 * stroke + 0.1 * _grain(noise)


_STYLES = {"chalk": _chalk, "ink": _ink, "neon": _neon, "fabric": _fabric}
