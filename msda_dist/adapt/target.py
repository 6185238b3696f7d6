"""The target's images, by row: their names, their pictures and their sample."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from msda_dist.adapt.folder import SOURCE_ONLY_RUN
from msda_dist.adapt.sample import Sample
from msda_dist.adapt.setup import Setup
from msda_dist.data.loading.label_files import StoredImages
from msda_dist.data.loading.reader import ShardReader
from msda_dist.data.loading.splits import make_splits
from msda_dist.data.loading.strata import strata
from msda_dist.data.loading.subsets import Sample as StoredSample
from msda_dist.data.manifest import NO_GROUP
from msda_dist.errors import InputError
from msda_dist.job.preparation import open_data
from msda_dist.runs.folder import RunFolder
from msda_dist.serving.predicting import prediction_writer

THUMBNAIL = 96
_EXAMPLES, _MAX_EXAMPLES = 3, 1000
"""Of a class, and in all, though every class has one."""


class Target:
    def __init__(self, setup: Setup) -> None:
        config = setup.config(SOURCE_ONLY_RUN)
        self._store = store = open_data(config)
        self.splits = splits = make_splits(store, config.data, config.train.seed)
        self.name, self.new_classes = splits.target.domain, tuple(setup.stored.new_classes)
        self.classes = (*splits.classes, *self.new_classes)
        self.images = StoredImages(store, splits.target)
        groups, known = splits.groups.with_copies, (*splits.labelled, *splits.validation)
        if not splits.groups.counts_copies and groups.have_copy_in(splits.target, *known).all():
            groups = splits.groups  # The folder was begun without this check, and must still open.
        self.unseen: np.ndarray = ~groups.have_copy_in(splits.target, *known)
        """A flag for each image with no copy in a source. Only those are judged and measured."""
        if not self.unseen.any():
            raise InputError(
                f"Every image of '{self.name}' is also in a source, perhaps resized or saved "
                "again, so there is nothing new to adapt to. Take the copies out of the sources."
            )
        self.groups: np.ndarray = np.unique(groups.of(splits.target), return_inverse=True)[1]
        """Images of one slide or video share a number, as do copies. Any other's is unique."""
        self.copies = groups.copies(splits.target)
        """The same for copies alone."""
        numbers = splits.sites_of(splits.target)
        self.sites = {name: numbers == n for n, name in enumerate(splits.sites)}
        self.site_numbers = numbers
        self._out = RunFolder(setup.out)
        self._reader = ShardReader(store, (THUMBNAIL, THUMBNAIL), "pad")

    @cached_property
    def sample(self) -> Sample:
        return replace(
            Sample.stored(self._out, self.images), groups=self.groups, copies=self.copies
        )

    @cached_property
    def group_names(self) -> np.ndarray:
        """The group that a table gives each image, or an empty text."""
        if (self._store.rows(self.splits.target)["group"] == NO_GROUP).all():
            return np.full(len(self.groups), "", object)
        metadata = self._store.metadata(self.splits.target)
        return np.array([each.get("group", "") for each in metadata], object)

    def thumbnails(self, rows: Sequence[int]) -> np.ndarray:
        return self._thumbnails(self.splits.target.at(rows))

    def examples(self) -> dict[str, list[np.ndarray]]:
        """Thumbnails of a few source images of each class, from different sources if it can."""
        count = max(1, min(_EXAMPLES, _MAX_EXAMPLES // len(self.classes)))
        by_class: dict[str, list[list[StoredSample]]] = {}
        sources = self.splits.labelled
        for cell in strata(sources, "classes", self._store) if sources else ():
            label = self.splits.label_map[self._store.rows(cell.subset.between(0, 1))["label"][0]]
            if len(cells := by_class.setdefault(self.classes[label], [])) < count:
                cells.append(list(cell.subset.between(0, count)))
        found = {}
        for name, cells in by_class.items():
            in_turn = [cell[turn] for turn in range(count) for cell in cells if turn < len(cell)]
            found[name] = list(self._thumbnails(in_turn[:count]))
        return found

    def _thumbnails(self, samples: Sequence[StoredSample]) -> np.ndarray:
        return self._reader.read(samples)[0].numpy()

    def write_predictions(self, path: Path, labels: np.ndarray, confidences: np.ndarray) -> None:
        paths = self.images.paths
        with prediction_writer(path) as write:
            for row in sorted(range(len(paths)), key=paths.__getitem__):
                write(paths[row], [(self.classes[labels[row]], confidences[row])])
