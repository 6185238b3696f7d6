"""Random numbers as pure functions of what they are for, so that there is no state to save.

The hashes are written out because a library's generator may change its stream between releases,
and a run must continue with the same samples after an upgrade.
"""

import hashlib
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

_LOW_32 = 0xFFFFFFFF


def key(*words: int | str) -> int:
    """Hash the words to a 63-bit number."""
    digest = hashlib.blake2b("\0".join(map(str, words)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def _splitmix(keys: np.ndarray | int, counters: np.ndarray) -> np.ndarray:
    """Output number `counter` of the SplitMix64 generator seeded with `key`."""
    x = (counters.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    x = x + np.asarray(keys, dtype=np.uint64)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def permutation(count: int, *words: int | str) -> np.ndarray:
    """Return a shuffle of `range(count)` that depends on `words` alone."""
    return np.argsort(_splitmix(key(*words), np.arange(count)))


@dataclass(frozen=True)
class Draws:
    """Random numbers, made on the host, for some slots of one stream of one step's batch."""

    seed: int
    step: int
    stream: str
    slots: np.ndarray

    def uniform(self, name: str, width: int) -> np.ndarray:
        """Return [slots, width] in [0, 1)."""
        bits = _splitmix(self._bits(name)[:, None], np.arange(width))
        return (bits >> np.uint64(11)) / 2.0**53

    def keys(self, name: str) -> Tensor:
        """Return a key per slot, for `keyed_uniform`."""
        return torch.from_numpy((self._bits(name) >> np.uint64(1)).astype(np.int64))

    def _bits(self, name: str) -> np.ndarray:
        return _splitmix(key(self.seed, self.step, self.stream, name), self.slots)


def keyed_uniform(keys: Tensor, name: str, width: int) -> Tensor:
    """Return [rows, width] in [0, 1), on the device of `keys`. Row `i` depends only on `keys[i]`.

    It traces under `torch.compile`. Values stay below 2**63 because compiled code may not overflow.
    """
    salt = 0
    for letter in name:
        salt = (salt * 131 + ord(letter)) & _LOW_32
    columns = torch.arange(width, device=keys.device)
    x = _scramble(_scramble((keys & _LOW_32) ^ salt)[:, None] ^ columns)
    return (_scramble(x ^ (keys >> 32)[:, None]) >> 8) / 2.0**24


def _scramble(x: Tensor) -> Tensor:
    x = ((x >> 16) ^ x) * 0x45D9F3B & _LOW_32
    x = ((x >> 16) ^ x) * 0x45D9F3B & _LOW_32
    return (x >> 16) ^ x
