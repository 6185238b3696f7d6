"""The target's images, by row: their names, their pictures and the user's labels for them."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from msda_dist.adapting.folder import SOURCE_ONLY
from msda_dist.adapting.labels import gather_labels
from msda_dist.adapting.preparing import Request, Setup
from msda_dist.adapting.sample import Sample
from msda_dist.data.loading.label_files import StoredImages
from msda_dist.data.loading.reader import Reader
from msda_dist.data.loading.splits import make_splits
from msda_dist.errors import InputError
from msda_dist.job.preparation import open_data
from msda_dist.runs.folder import RunFolder
from msda_dist.serving.predicting import prediction_writer

THUMBNAIL = 96


class Target:
    def __init__(self, setup: Setup) -> None:
        config = setup.config(SOURCE_ONLY)
        self._store = store = open_data(config)
        self.splits = splits = make_splits(store, config.data, config.train.seed)
        self.name, self.classes = splits.target.domain, splits.classes
        self.images = StoredImages(store, splits.target)
        known = [store.rows(each)["content"] for each in (*splits.labelled, *splits.validation)]
        self.unseen: np.ndarray = ~np.isin(
            self.images.contents, np.concatenate([self.images.contents[:0], *known])
        )
        """A flag for each image that is in no source. Only those are judged and measured."""
        if not self.unseen.any():
            raise InputError(
                f"Every image of '{self.name}' is also in a source, so there is nothing new to "
                "adapt to. Take the copies out of the sources."
            )
        numbers = splits.sites_of(splits.target)
        self.sites = {name: numbers == n for n, name in enumerate(splits.sites)}
        self.site_numbers = numbers
        self._out = RunFolder(setup.out)

    @cached_property
    def sample(self) -> Sample:
        return Sample.stored(self._out, self.images)

    def labels(self, request: Request, warn: Callable[[str], None]) -> dict[int, int]:
        return gather_labels(self.sample, self.classes, request.labels, request.source, warn)

    def thumbnails(self, rows: Sequence[int]) -> np.ndarray:
        samples = [each for row in rows for each in self.splits.target.between(row, row + 1)]
        return Reader(self._store, (THUMBNAIL, THUMBNAIL), "pad").read(samples)[0].numpy()

    def write_predictions(self, path: Path, labels: np.ndarray, confidences: np.ndarray) -> None:
        paths = self.images.paths
        with prediction_writer(path) as write:
            for row in sorted(range(len(paths)), key=paths.__getitem__):
                write(paths[row], [(self.classes[labels[row]], confidences[row])])
