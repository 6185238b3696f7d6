"""Photographs without a download: windows on the two that scikit-learn ships."""

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images


def draw_photos(folder, count, height=256, width=256):
    """Four domains, d0 to d3. A class is one of the two photographs, upright or upside down."""
    photos, random = load_sample_images().images, np.random.default_rng(0)
    photos = [*photos, *(photo[::-1] for photo in photos)]
    for number in range(count):
        label, domain = number % 4, number // 4 % 4
        photo = photos[label]
        top, left = random.integers(np.subtract(photo.shape[:2], (height, width)))
        path = folder / f"d{domain}" / str(label) / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(photo[top : top + height, left : left + width]).save(path, quality=92)
