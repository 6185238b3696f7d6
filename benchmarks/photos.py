"""Photographs without a download: windows on the two that scikit-learn ships."""

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images


def draw_photos(folder, count, side=256):
    photos, random = load_sample_images().images, np.random.default_rng(0)
    for number in range(count):
        photo = photos[number % 2]
        top, left = (random.integers(length - side) for length in photo.shape[:2])
        path = folder / f"d{number // 2 % 4}" / str(number % 7) / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(photo[top : top + side, left : left + side]).save(path, quality=92)
