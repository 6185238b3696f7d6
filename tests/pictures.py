"""A small set of images in which the class is a bar's place and the domain is its colour."""

import json
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

DOMAINS = {"blue": 31, "green": 44, "red": 25}
CLASSES = ("cat", "dog", "eel")


def draw_domains(folder, domains=DOMAINS, classes=CLASSES):
    random = np.random.default_rng(0)
    for channel, (domain, count) in enumerate(domains.items()):
        for number in range(count):
            label = number % len(classes)
            pixels = random.integers(0, 90, (16, 16, 3), np.uint8)
            pixels[5 * label : 5 * label + 5, :, channel % 3] += 160
            path = folder / domain / classes[label] / f"{number}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(path)
    return folder


def draw_foxes(folder, count, seed):
    """A further class, whose bar is upright."""
    folder.mkdir(parents=True)
    for number, pixels in enumerate(
        np.random.default_rng(seed).integers(0, 90, (count, 16, 16, 3))
    ):
        pixels[:, 5:10, 2] += 160
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"fox{number}.png")
    return sorted(folder.iterdir())


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()}


def zip_up(folder, path, prefix=""):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in contents(folder).items():
            archive.writestr(prefix + name.as_posix(), content)
        archive.writestr("__MACOSX/._x.png", b"junk")


def dot(path, shade=0):
    """An image of one pixel, whose colour is `shade`."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (1, 1), shade).save(path)


def stored(folder):
    """By the stock reader: (domain, split, class or None, shade) for each image, sorted."""
    from webdataset import WebDataset

    classes = json.loads(Path(folder, "manifest.json").read_text())["classes"]
    tars = [str(path) for path in Path(folder).rglob("*.tar")]
    found = [
        (
            sample["json"]["domain"],
            sample["__key__"].split("/")[1].partition("-")[0],
            classes[sample["cls"]] if "cls" in sample else None,
            int.from_bytes(bytes(sample.get("png", sample.get("jpg")).getpixel((0, 0))), "little"),
        )
        for sample in WebDataset(tars, shardshuffle=False).decode("pil")
    ]
    return sorted(found, key=lambda each: each[3])
