from pathlib import Path

import numpy as np
from PIL import Image

from msda_dist import api
from msda_dist.data.building.pipeline import build_shards
from tests.jobs import tiny, train

GRAINS = {"fine": 14, "medium": 22, "coarse": 35}


def draw_grain(folder, seed):
    """Grey images whose class is the strength of their noise, which resampling weakens."""
    random = np.random.default_rng(seed)
    for name, strength in GRAINS.items():
        (folder / name).mkdir(parents=True)
        for number, pixels in enumerate(random.normal(128, strength, (20, 16, 16, 3))):
            image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
            image.save(folder / name / f"{number}.png")
    return sorted(folder.glob("*/*"))


def test_a_student_tells_fine_textures_apart_in_images_that_are_not_cropped():
    for seed, domain in enumerate(["blue", "red"]):
        draw_grain(Path("in", domain), seed)
    build_shards("in", "grain", workers=1)
    keys = "backbone=small_cnn", "image_size=16", "steps=150", "batch=16", "lr=0.003"
    words = "method.name=source_only", "train.stages=distillation"
    train(tiny("grain", *words, *(f"stages.distillation.{key}" for key in keys)))
    fresh = draw_grain(Path("fresh"), seed=2)
    found = [each.class_name for each in api.load_model("run").predict(fresh)]
    assert np.mean(np.equal(found, [file.parent.name for file in fresh])) > 0.92
