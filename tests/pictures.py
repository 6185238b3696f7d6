"""A small set of images in which the class is a bar's place and the domain is its colour."""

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
