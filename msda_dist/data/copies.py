"""Finding images that are copies of each other: resized, or saved again.

An image's signature is its lowest frequencies and a coarse picture in colour. A k-d tree proposes a
few candidates for each image, so no pass looks at all pairs. Two images are copies if they differ
no more than resizing and JPEG explain, and also much less than each differs from its other
candidates. That keeps apart images which all look alike, such as parts under a fixed camera.
Copies that were cropped, turned or retouched are not found.
"""

import numpy as np
from PIL import Image
from scipy.fft import dctn
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from msda_dist.progress import track

_SIDE, _COLOUR_SIDE = 32, 4
_FREQUENCIES, _SEARCHED_FREQUENCIES = 12, 4
SIGNATURE = np.dtype(
    [
        ("pattern", "f4", (_FREQUENCIES, _FREQUENCIES)),  # Of length 1, unless the image is blank.
        ("contrast", "f4"),  # The pattern's standard deviation, in levels of 255.
        ("colours", "i2", 3 * _COLOUR_SIDE**2),
        ("side", "i4"),  # The image's shorter side, in pixels.
    ]
)

_MAX_DIFFERENCE = 170
"""In levels times the smaller image's side, since noise averages out over more pixels."""
_MAX_COLOUR_DIFFERENCE = 12
_CANDIDATES, _UNRELATED, _MAX_RATIO = 32, 24, 0.18
"""Of an image's 32 candidates, the 24th nearest is taken to be unrelated. A copy is much nearer."""
_SEARCH_SLACK = 2
"""The tree may return a candidate that is three times as far as the best, which a copy survives."""
_ROWS_AT_ONCE = 1024


def signature(image: Image.Image) -> np.ndarray:
    small = image.convert("RGB").resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    pattern = dctn(np.asarray(small.convert("L"), float), norm="ortho")[
        :_FREQUENCIES, :_FREQUENCIES
    ]
    pattern[0, 0] = 0
    length = np.linalg.norm(pattern)
    colours = np.asarray(small.reduce(_SIDE // _COLOUR_SIDE)).ravel()
    return np.array((pattern / max(length, 1), length / _SIDE, colours, min(image.size)), SIGNATURE)


def copy_numbers(signatures: np.ndarray, contents: np.ndarray) -> np.ndarray:
    """For each image, a number that it shares with its copies, and their copies, and no other.

    `contents` are hashes of the pixels. Exact copies are set aside first, however many there are.
    """
    _, first, numbers = np.unique(contents, return_index=True, return_inverse=True)
    return linked(len(first), *near_copies(signatures[first]).T)[numbers]


def near_copies(signatures: np.ndarray) -> np.ndarray:
    """The rows [pairs, 2] of images that are copies. A pair may be there in both orders."""
    if (size := len(signatures)) < 3:
        return np.empty((0, 2), int)
    lowest = signatures["pattern"][:, :_SEARCHED_FREQUENCIES, :_SEARCHED_FREQUENCIES]
    keys = lowest.reshape(size, -1) * signatures["contrast"][:, None]
    tree, count = KDTree(keys), min(1 + _CANDIDATES, size)
    unrelated, found = np.empty(size), []
    starts = range(0, size, _ROWS_AT_ONCE)
    for start in track(starts, len(starts), "Looking for copies"):
        rows = np.arange(start, min(start + _ROWS_AT_ONCE, size))
        candidates = tree.query(keys[rows], count, eps=_SEARCH_SLACK)[1]
        one, others = signatures[rows, None], signatures[candidates]
        differences = _difference(one, others)
        unrelated[rows] = np.sort(differences, 1)[:, min(_UNRELATED, count - 1)]
        is_close = (
            (differences * np.minimum(one["side"], others["side"]) <= _MAX_DIFFERENCE)
            & (np.abs(one["colours"] - others["colours"]).max(2) <= _MAX_COLOUR_DIFFERENCE)
            & (candidates != rows[:, None])
        )
        found.append((rows[is_close.nonzero()[0]], candidates[is_close], differences[is_close]))
    first, second, differences = map(np.concatenate, zip(*found, strict=True))
    stands_out = differences < _MAX_RATIO * np.minimum(unrelated[first], unrelated[second])
    return np.stack([first, second], 1)[stands_out]


def linked(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A number for each of `count` items, shared by those that a chain of these pairs joins."""
    links = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return connected_components(links, directed=False)[1].astype(np.int64)


def _difference(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """In levels, at equal contrast: saving a line drawing again makes its lines a little darker."""
    apart = one["pattern"] - other["pattern"]
    contrast = np.maximum(one["contrast"], other["contrast"])
    return contrast * np.sqrt(np.einsum("...ij,...ij->...", apart, apart))
