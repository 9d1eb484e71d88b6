"""The dimensions of Qwen4's n-gram tables, and the hash that picks a token's rows in one."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, islice
from math import isqrt

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]


def _splitmix64(seed: int, step: int) -> int:
    z = (seed + step * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


@dataclass(frozen=True)
class NgramHash:
    """The constants of one table. Each head owns `sizes[head]` of its rows, from `offsets[head]` on."""

    multipliers: Integers  # for a token, the one before it, and so on
    sizes: Integers
    offsets: Integers

    def rows(self, history: Integers) -> Integers:
        """From [tokens, longest n-gram] to [tokens, heads]. The heads of the pairs come first."""
        hashes = np.bitwise_xor.accumulate(history * self.multipliers, axis=1)[:, 1:]
        return self.offsets + np.repeat(hashes, len(self.sizes) // hashes.shape[1], axis=1) % self.sizes


@dataclass(frozen=True)
class Ngrams:
    layers: tuple[int, ...] = (1,)  # DeltaNet layers with a table each, counted from 0
    longest: int = 3  # tokens in an n-gram; also the distance between the convolution's taps
    heads_each: int = 8  # for each length from 2 on
    row: int = 32
    taps: int = 4
    least_rows: int = 100  # of a head
    rows_multiple: int = 64  # of a table
    shards: int = 12  # so that their names sort in another order than their numbers
    seed: int = 77

    @property
    def heads(self) -> int:
        return (self.longest - 1) * self.heads_each

    def head_sizes(self, layer: int) -> Integers:
        """Consecutive primes, which go on from one table to the next."""
        primes = (n for n in count(max(self.least_rows, 2)) if all(n % d for d in range(2, isqrt(n) + 1)))
        first = self.layers.index(layer) * self.heads
        return np.array(list(islice(primes, first, first + self.heads)), np.int64)

    def table_rows(self, layer: int) -> int:
        used = int(self.head_sizes(layer).sum())
        return used + -used % self.rows_multiple

    def hash(self, layer: int, vocabulary: int) -> NgramHash:
        """`vocabulary` counts the rows of the token embedding. No token times a multiplier reaches 2^63."""
        seed, bound = self.seed + 10007 * self.layers.index(layer), (2**63 - 1) // vocabulary // 2
        multipliers = [2 * (_splitmix64(seed, i + 2) % bound) + 1 for i in range(self.longest)]
        sizes = self.head_sizes(layer)
        return NgramHash(np.array(multipliers, np.int64), sizes, np.cumsum(sizes) - sizes)


def histories(tokens: Sequence[int], length: int, end_of_text: int) -> Integers:
    """Each token, then those before it. All that is before the start or an earlier `end_of_text` is that."""
    columns = [np.array(tokens, np.int64)]
    for back in range(1, length):
        earlier = np.concatenate([[end_of_text], columns[-1][:-1]])
        columns.append(earlier if back == 1 else np.where(columns[-1] == end_of_text, end_of_text, earlier))
    return np.stack(columns, axis=1)
