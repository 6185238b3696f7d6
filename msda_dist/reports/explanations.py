"""The page of `msda explain`, and a few heat maps for the report of a run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from msda_dist.data.images import UnreadableImage, to_stored
from msda_dist.data.libraries import MissingLibrary
from msda_dist.data.loading.label_files import StoredImages
from msda_dist.data.loading.splits import fingerprint, stored_splits
from msda_dist.data.loading.subsets import Subset, joined
from msda_dist.data.store import Store, open_store
from msda_dist.errors import Failure, InputError
from msda_dist.progress import track
from msda_dist.reports.drawing import Picture, short
from msda_dist.reports.page import jpeg_url, render
from msda_dist.runs.reader import RunReader
from msda_dist.runs.snapshots import Snapshot
from msda_dist.serving.explaining import (
    Explanation,
    Labelled,
    explain,
    explain_stored,
    few_of_each_class,
    shards_at_hand,
)
from msda_dist.serving.exporting import describe
from msda_dist.serving.loading import LoadedModel
from msda_dist.serving.reading import ImageFiles
from msda_dist.storage import ownership

PAGE, MAX_IMAGES = "explain.html", 500
ABOUT_HEAT = (
    "The brighter a place, the more it speaks for the model's answer. A map is coarse, and is "
    "scaled to its own brightest place. Look for heat on what should not matter, such as a border."
)
_PAIRS_ACROSS = 3


def write_explanations(
    model: LoadedModel, inputs: ImageFiles, shards: str | None, out: Path
) -> int:
    """Returns the number of images on the page. `shards` has labelled images to compare with."""
    if not inputs.files:
        raise inputs.refusal(f"Found no image in {inputs.places}. Check the path.")
    if len(inputs.files) > MAX_IMAGES:
        raise InputError(
            f"{inputs.places} has {len(inputs.files):,} images, and a page takes up to "
            f"{MAX_IMAGES}. Give some of the files, or a smaller folder."
        )
    if out.is_file():
        raise InputError(f"{out} is a file. Give --out a folder.")
    ownership.check_replaceable(out / PAGE)
    labelled, by_class = _labelled(model, shards), defaultdict(list)
    for each in explain(model, _stored(model, inputs), labelled):
        by_class[each.class_name].append(each)
    if not by_class:
        raise inputs.refusal(f"No image in {inputs.places} can be read.")
    beside = "No labelled images are at hand. To see the nearest ones, give --labelled SHARDS."
    if labelled:
        beside = f"Beside it are the nearest of {len(labelled.images):,} labelled images."
    page = render(
        f"reports/{PAGE}",
        title="Why the model answers as it does",
        about=f"{ABOUT_HEAT} {beside}",
        sections={name: by_class[name] for name in model.classes if name in by_class},
        notices=inputs.warnings(),
        url=jpeg_url,
    )
    out.mkdir(parents=True, exist_ok=True)
    ownership.write(out / PAGE, page)
    return sum(map(len, by_class.values()))


def _labelled(model: LoadedModel, shards: str | None) -> Labelled | None:
    """The target's own labels are for scoring, so they are not shown."""
    if not (
        store := open_store(shards) if shards else shards_at_hand(model.folder.path.absolute())
    ):
        return None
    training, domains = describe(model)["training"], store.manifest.domains
    targets = {training["target"], *training["target"].split(",")}
    sources = [name for name in training["sources"] if name in domains]
    return Labelled.of(model, store, sources or [name for name in domains if name not in targets])


def _stored(model: LoadedModel, inputs: ImageFiles) -> Iterator[tuple[str, bytes]]:
    for file in track(inputs.files, len(inputs.files), "Explaining"):
        try:
            stored = to_stored(file.read(), model.reader.stored_size, model.reader.rule)
        except (UnreadableImage, MissingLibrary) as error:
            inputs.account.fail(str(file), str(error).removesuffix("."))
        else:
            yield str(file), stored.content


def heat_maps_of_run(run: RunReader, snapshots: Sequence[Snapshot]) -> Iterator[Picture]:
    """Nothing unless the run has finished, its model loads, and its shards are on this machine."""
    with suppress(Failure):
        store = shards_at_hand(run.folder.path) if run.result and snapshots else None
        if store and (target := _target_of_snapshot(store, run, snapshots[-1])):
            order = np.argsort(snapshots[-1].target("ids"))
            rows = few_of_each_class(snapshots[-1].target("probabilities").argmax(1)[order], 24)
            model = LoadedModel(run.folder.path, "cpu")
            yield _picture(explain_stored(model, StoredImages(store, target), rows))


def _target_of_snapshot(store: Store, run: RunReader, snapshot: Snapshot) -> Subset | None:
    """None if the shards are no longer those of the run."""
    manifest, stored = store.manifest, run.result["provenance"]["data"]
    if any(n not in manifest.domains or fingerprint(manifest, n) != stored[n] for n in stored):
        return None
    splits = (each for name in manifest.domains for each in stored_splits(manifest, name).values())
    images = joined(splits, run.result["target"]["domain"])
    found = images.where(np.isin(images.sample_ids(), snapshot.target("ids")))
    return found if len(found) == len(snapshot.target("ids")) else None


def _picture(explanations: Iterable[Explanation]) -> Picture:
    shown = list(explanations)
    down = -(-len(shown) // _PAIRS_ACROSS)
    figure = Figure(figsize=(2.6 * _PAIRS_ACROSS, 1.5 * down), layout="constrained")
    for number, each in enumerate(shown, 1):
        axes = figure.add_subplot(down, _PAIRS_ACROSS, number)
        axes.imshow(np.hstack([each.pixels, each.heat]))
        axes.set_title(f"{short(each.class_name, 24)}, {each.confidence:.0%}")
        axes.set_axis_off()
    return Picture("heat-maps", f"Target images by predicted class. {ABOUT_HEAT}", figure)
