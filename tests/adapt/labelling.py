"""A site's images and a folder for its labels, without any training."""

import csv
import os
import shutil
import time
from pathlib import Path

import numpy as np
from PIL import Image

from msda_dist.adapt.label_log import LabelLog
from msda_dist.adapt.labels import take_labels
from msda_dist.adapt.sample import Sample
from msda_dist.data.building.pipeline import build_shards
from msda_dist.data.loading.label_files import StoredImages
from msda_dist.data.loading.splits import whole_domain
from msda_dist.data.store import open_store
from msda_dist.runs.folder import RunFolder
from tests.pictures import CLASSES


def rows_of(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_table(path, rows):
    Path(path).parent.mkdir(exist_ok=True)
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        (writer := csv.DictWriter(file, rows[0])).writeheader()
        writer.writerows(rows)
    os.utime(path, ns=(time.time_ns(),) * 2)  # The disk's own clock is coarser.
    return Path(path)


class LabelledSite:
    """Its images are known by their numbers. All sites give them the same files' names."""

    def __init__(self, home="a", count=6, seed=0, classes=CLASSES):
        self.source, self.out, self.classes = Path(home, "images"), Path(home, "out"), classes
        self.paths = [f"site/{number}.png" for number in range(count)]
        (self.source / "site").mkdir(parents=True)
        self.out.mkdir()
        random = np.random.default_rng(seed)
        for path in self.paths:
            Image.fromarray(random.integers(0, 256, (8, 8, 3), np.uint8)).save(self.source / path)
        self.build()
        self.ids = [self.images.id_of(self.images.paths.index(path)) for path in self.paths]
        self.list_images(range(count))

    def build(self):
        shutil.rmtree(shards := self.source.with_name("shards"), ignore_errors=True)
        build_shards(self.source, shards, unlabelled=["site"], workers=1)
        store = open_store(str(shards))
        self.images = StoredImages(store, whole_domain(store.manifest, "site"))

    @property
    def sample(self):
        return Sample.stored(RunFolder(self.out), self.images)

    def list_images(self, numbers):
        (sample := self.sample).add([self.images.rows_by_id[self.ids[n]] for n in numbers], True)
        sample.save()

    def swap_names(self, one, other):
        first, second = (self.source / self.paths[number] for number in (one, other))
        first.rename(spare := self.source / "spare")
        second.rename(first)
        spare.rename(second)
        self.paths[one], self.paths[other] = self.paths[other], self.paths[one]
        self.build()

    def rename(self, number, name):
        (self.source / self.paths[number]).rename(self.source / "site" / name)
        self.paths[number] = f"site/{name}"
        self.build()

    def filled_in(self, labels, path=None):
        """Type into `sample.csv`, or into a copy of it at `path`."""
        rows = rows_of(self.out / "sample.csv")
        for number, label in labels.items():
            rows[number]["label"] = label
        return write_table(path or self.out / "sample.csv", rows)

    def by_path(self, labels, path="mine.csv"):
        return write_table(path, [{"path": self.paths[n], "label": c} for n, c in labels.items()])

    def run(self, file=None):
        """A round. Returns the labels that hold, by the image's number."""
        self.said = []
        take_labels(self.sample, self.classes, file, self.source, self.said.append)
        self.sample.save()
        return self.labels

    @property
    def labels(self):
        held = LabelLog(self.out / "labels.jsonl").labels
        return {self.ids.index(image): label for image, label in held.items()}
