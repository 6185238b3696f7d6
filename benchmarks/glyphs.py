"""A synthetic benchmark with DomainNet's 345 classes, on which `small_cnn` trains in minutes.

python -m benchmarks.glyphs OUT

A class is a glyph of three random curves. An image moves their control points and draws them in one
of four styles, which are the domains. OUT gets `<style>/<class>/<number>.png`.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

CLASSES, IMAGES_OF_A_CLASS = 345, 20
SIDE, CANVAS = 16, 64
_CURVES, _JITTER = 3, 0.04
_ALONG = np.linspace(0, 1, 12)[:, None]
_BEZIER = np.hstack([(1 - _ALONG) ** 2, 2 * _ALONG * (1 - _ALONG), _ALONG**2])


def strokes(glyph, width, random):
    """The share of ink in each pixel, [SIDE, SIDE, 1]."""
    angle, scale = random.normal(0, 0.1), random.uniform(0.85, 1.05)
    turn = scale * np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    points = (glyph + random.normal(0, _JITTER, glyph.shape)) @ turn + 0.5
    canvas = Image.new("L", (CANVAS, CANVAS))
    for curve in _BEZIER @ points * CANVAS:
        ImageDraw.Draw(canvas).line(list(map(tuple, curve)), 255, width, joint="curve")
    return canvas


def shrunk(canvas):
    return np.asarray(canvas.resize((SIDE, SIDE), Image.Resampling.BOX))[..., None] / 255


def pen(glyph, random):
    return 1 - shrunk(strokes(glyph, 3, random)) * random.uniform(0.7, 1, 3)


def chalk(glyph, random):
    grain = random.uniform(0.5, 1, (SIDE, SIDE, 1))
    return random.uniform(0, 0.25, 3) + shrunk(strokes(glyph, 6, random)) * grain


def neon(glyph, random):
    canvas = strokes(glyph, 3, random)
    glow = shrunk(canvas.filter(ImageFilter.GaussianBlur(4)))
    return 0.6 * shrunk(canvas) + 2 * glow * random.uniform(0.1, 1, 3)


def painted(glyph, random):
    blotches = Image.fromarray(random.integers(256, size=(3, 3, 3), dtype=np.uint8))
    ground = np.asarray(blotches.resize((SIDE, SIDE), Image.Resampling.BICUBIC)) / 255
    return np.abs(ground - shrunk(strokes(glyph, 5, random)))


STYLES = pen, chalk, neon, painted


def draw_glyphs(out, classes=CLASSES, images=IMAGES_OF_A_CLASS):
    glyphs = np.random.default_rng(0).uniform(-0.42, 0.42, (classes, _CURVES, 3, 2))
    for place, style in enumerate(STYLES):
        for label, glyph in enumerate(glyphs):
            (folder := Path(out, style.__name__, f"{label:03d}")).mkdir(parents=True)
            random = np.random.default_rng([1, place, label])
            for number in range(images):
                pixels = (style(glyph, random).clip(0, 1) * 255).round().astype(np.uint8)
                Image.fromarray(pixels).save(folder / f"{number}.png")


if __name__ == "__main__":
    draw_glyphs(sys.argv[1])
