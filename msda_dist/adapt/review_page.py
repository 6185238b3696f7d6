"""A labelling page for the images that `msda predict` gave no class."""

import shlex
from collections.abc import Collection, Sequence
from pathlib import Path

from msda_dist.adapt.folder import PLAN
from msda_dist.adapt.labelling_page import PageImage, write_page
from msda_dist.data.images import content_hash, to_stored
from msda_dist.data.loading.label_files import content_id
from msda_dist.data.sources.file_refs import FileRef
from msda_dist.randomness import permutation
from msda_dist.serving.exporting import describe
from msda_dist.serving.loading import LoadedModel

MAX_IMAGES = 1000


def write_review_page(
    path: Path, model: LoadedModel, files: Sequence[FileRef], unanswered: Collection[str]
) -> int:
    """Returns how many images it has. Of too many, it takes some at random."""
    wanted, images = [file for file in files if str(file) in unanswered], {}
    for place in sorted(permutation(len(wanted), "review")[:MAX_IMAGES]):
        file = wanted[place]
        stored = to_stored(file.read(), model.reader.stored_size, model.reader.rule)
        image = content_id(content_hash(stored.pixels))
        images[image] = PageImage(str(file), "", image, stored.content)
    target, adapted_in = describe(model)["training"]["target"], model.folder.path.absolute().parent
    out = str(adapted_in) if (adapted_in / PLAN).exists() else "DIR"
    command = shlex.join(["msda", "adapt", "FOLDER", f"--target={target}", "--out", out])
    advice = (
        "FOLDER has all your images. Any of these that are new go into the target's folder first."
    )
    write_page(path, target, [*images.values()], model.classes, {}, command, advice)
    return len(images)
