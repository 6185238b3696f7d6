"""How many planted copies the search finds, and how many other images it merges.

python -m benchmarks.copies SHARDS... [--planted 300] [--seed 0]

A third of the copies are saved again as JPEG at a quality of 50 to 95, a third are resized to
between 0.5 and 1.5 times the size (1 to 2 times, under 64 px), and a third get both. The merges are
counted before any is planted. Some of them are copies that the data set has, so look at them.
"""

import argparse
import io
from pathlib import Path

import numpy as np
from PIL import Image

from msda_dist.cli.tables import print_table
from msda_dist.data.copies import copy_numbers, signature
from msda_dist.data.images import to_stored
from msda_dist.data.loading.label_files import StoredImages
from msda_dist.data.loading.splits import whole_domain
from msda_dist.data.store import open_store

FILTERS = Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS


def planted_copy(file, kind, random):
    """`kind` is 0 to save again, 1 to resize and 2 for both."""
    image = Image.open(io.BytesIO(file)).convert("RGB")
    if kind:
        scale = random.uniform(1, 2) if min(image.size) < 64 else random.uniform(0.5, 1.5)
        size = round(image.width * scale), round(image.height * scale)
        image = image.resize(size, FILTERS[random.integers(3)])
    quality = int(random.integers(50, 96))
    image.save(copy := io.BytesIO(), "PNG" if kind == 1 else "JPEG", quality=quality)
    return copy.getvalue()


def signatures_of(files):
    return np.stack([signature(Image.open(io.BytesIO(file))) for file in files])


def measure(root, count, random):
    store, files, index, domains = open_store(root), [], [], []
    for name in store.manifest.domains:
        whole = whole_domain(store.manifest, name)
        files += StoredImages(store, whole).files(range(len(whole)))
        index.append(store.rows(whole))
        domains += [name] * len(whole)
    labels, contents = (np.concatenate(index)[field] for field in ("label", "content"))
    signatures = signatures_of(files)
    numbers = copy_numbers(signatures, contents)
    sets = len(set(numbers))
    merged, across = len(set(contents)) - sets, len(set(zip(numbers, labels, strict=True))) - sets

    originals, size = random.choice(len(files), count, replace=False), store.manifest.stored_size
    copies = [planted_copy(files[row], n % 3, random) for n, row in enumerate(originals)]
    planted = signatures_of(to_stored(copy, size).content for copy in copies)
    all_contents = np.concatenate([contents, np.arange(count, dtype=contents.dtype)])
    numbers = copy_numbers(np.concatenate([signatures, planted]), all_contents)
    is_found, of_original = numbers[originals] == numbers[len(files) :], np.take(domains, originals)
    share, worst = min((is_found[of_original == name].mean(), name) for name in set(of_original))
    found = f"{100 * is_found.mean():.1f}", f"{100 * share:.1f} ({worst})"
    return [Path(root).name, f"{len(files):,}", *found, str(merged), str(across)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shards", nargs="+")
    parser.add_argument("--planted", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    rows = [measure(r, given.planted, np.random.default_rng(given.seed)) for r in given.shards]
    header = [
        "data",
        "images",
        "found, %",
        "in the worst domain",
        "other images merged",
        "merged across classes",
    ]
    print_table([header, *rows])


if __name__ == "__main__":
    main()
