"""Labelled shards, whole or cut down to so many images of each domain."""

from pathlib import Path

import numpy as np
import torch
from filelock import FileLock

from msda_dist import api
from msda_dist.data.loading.label_files import StoredImages
from msda_dist.data.loading.splits import whole_domain
from msda_dist.data.store import open_store
from msda_dist.job.frozen_features import Extractor


class DataSet:
    def __init__(self, root):
        self.root, self.store = root, open_store(str(root))
        manifest = self.store.manifest
        self.domains = {name: whole_domain(manifest, name) for name in manifest.domains}

    def labels(self, images):
        return self.store.rows(images)["label"].astype(np.int64)

    def write_images(self, domain, count, folder):
        """The first images of a domain, which the build has shuffled. Returns their files."""
        images, files = self.domains[domain].between(0, count), []
        contents = StoredImages(self.store, images).files(range(len(images)))
        for number, (label, content) in enumerate(zip(self.labels(images), contents, strict=True)):
            files.append(folder / domain / self.store.manifest.classes[label] / f"{number}.jpg")
            files[-1].parent.mkdir(parents=True, exist_ok=True)
            files[-1].write_bytes(content)
        return files

    def write_domains(self, names, folder):
        """All their images. Returns the files."""
        return [
            file
            for name in names
            for file in self.write_images(name, len(self.domains[name]), folder)
        ]

    def features(self, domain, backbone=None):
        extractor = Extractor.usual(backbone)
        return extractor.features(self.store, self.domains[domain], torch.device("cpu"))


def data_set(word, runs):
    """`word` is SHARDS[:IMAGES]. Returns the set, and a folder for it below `runs`."""
    root, _, count = word.partition(":")
    (folder := runs / Path(root).name).mkdir(parents=True, exist_ok=True)
    whole = DataSet(Path(root).resolve())
    if not count:
        return whole, folder
    with FileLock(folder / "shards.lock"):
        for domain in whole.domains:
            whole.write_images(domain, int(count), folder / "images")
        api.build_shards(folder / "images", folder / "shards")
    return DataSet(folder / "shards"), folder
