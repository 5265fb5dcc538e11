"""CIDEr-D against fixed references, for validation after every epoch.

It equals pycocoevalcap's, which weighs every reference again on each call. Here each image's references are
indexed once, by n-gram, so scoring a caption touches only the n-grams that it shares with them.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from sdrsic.formats.vocabulary import PAD

ORDERS = 4
SIGMA = 6.0

Gram = tuple[str, ...]


class Cider:
    def __init__(self, references: Sequence[Sequence[str]]) -> None:
        frequency: Counter[Gram] = Counter()
        for captions in references:
            frequency.update({gram for caption in set(captions) for gram in _counted(caption)})
        self._unseen = math.log(len(references))
        self._rarity = {gram: self._unseen - math.log(count) for gram, count in frequency.items()}
        self._images = [self._index(captions) for captions in references]

    def _weigh(self, caption: str) -> tuple[dict[Gram, float], list[float], int]:
        """A caption's tf-idf weights, their norm for each n, and its length, which pycocoevalcap counts in bigrams."""
        weights = {gram: count * self._rarity.get(gram, self._unseen) for gram, count in _counted(caption).items()}
        squares = [0.0] * (ORDERS + 1)
        for gram, weight in weights.items():
            squares[len(gram)] += weight * weight
        return weights, [math.sqrt(square) for square in squares], max(len(caption.split()) - 1, 0)

    def _index(self, captions: Sequence[str]) -> dict[Gram, list[tuple[float, float, int]]]:
        """For each n-gram, and each distinct reference with it: its weight, its part in the mean, and the length."""
        index = defaultdict(list)
        for caption, count in Counter(captions).items():
            weights, norms, length = self._weigh(caption)
            for gram, weight in weights.items():
                if weight:
                    index[gram].append((weight, weight / norms[len(gram)] * count / len(captions), length))
        return dict(index)

    def score(self, captions: Sequence[str]) -> float:
        """The score, ×100, of one tokenized caption per image."""
        weighed = {caption: self._weigh(caption) for caption in set(captions)}
        total = 0.0
        for caption, index in zip(captions, self._images, strict=True):
            weights, norms, length = weighed[caption]
            for gram in filter(index.__contains__, weights):
                ours, shared = weights[gram], 0.0
                for theirs, part, their_length in index[gram]:
                    shared += (ours if ours < theirs else theirs) * part * _penalty(length - their_length)
                total += shared / norms[len(gram)]
        return 100 * 10 * total / ORDERS / len(captions)


@cache
def _penalty(difference: int) -> float:
    return math.exp(-(difference**2) / (2 * SIGMA**2))


def _counted(caption: str) -> Counter[Gram]:
    words = caption.split()
    shifted = [words[start:] for start in range(ORDERS)]
    return Counter(chain.from_iterable(zip(*shifted[:n], strict=False) for n in range(1, ORDERS + 1)))


# CIDEr-D on arrays of word ids, for the thousands of captions that self-critical training and consensus compare.
#
# Captions are rows padded with PAD. An n-gram is known by a 64-bit hash, and all the pairs are one sparse product.

MULTIPLIER = np.int64(0x5851F42D4C957F2D)


class Texts(NamedTuple):
    ids: np.ndarray  # (N, T)
    images: np.ndarray  # (N,) the image that each one describes


class Rarity(NamedTuple):
    """The inverse document frequency of each n-gram that several images have. Any other's is ``unseen``."""

    hashes: np.ndarray  # increasing
    values: np.ndarray
    unseen: float

    @classmethod
    def of(cls, references: Texts) -> Self:
        rows, _, hashes = _grams(references.ids)
        once = np.unique(_mix(hashes, references.images[rows]), return_index=True)[1]
        hashes, counts = np.unique(hashes[once], return_counts=True)
        unseen = float(np.log(len(np.unique(references.images))))
        return cls(hashes[counts > 1], unseen - np.log(counts[counts > 1]), unseen)

    def look_up(self, hashes: np.ndarray) -> np.ndarray:
        places = np.searchsorted(self.hashes, hashes)
        return np.where(np.append(self.hashes, 0)[places] == hashes, np.append(self.values, 0)[places], self.unseen)


def mean_cider(captions: Texts, references: Texts, weights: np.ndarray, rarity: Rarity) -> np.ndarray:
    """Each caption's score from 0 to 10 against its image's references, which count by their ``weights``.

    CIDEr-D clips a count c by the reference's r. Here min(c, r) is how many of a gram's occurrences both have, so
    each occurrence has a column.
    """
    (rows, keys, _, scales), (their_rows, their_keys, masses, their_scales) = (
        _occurrences(texts, rarity) for texts in (captions, references)
    )
    distinct, columns = np.unique(np.concatenate([keys, their_keys]), return_inverse=True)
    ours = csr_array((scales, (rows, columns[: len(rows)])), (len(captions.ids), len(distinct)))
    theirs = csr_array((masses * their_scales, (columns[len(rows) :], their_rows)), (len(distinct), len(weights)))
    pairs = (ours @ theirs).tocoo()
    gaps = (captions.ids != PAD).sum(1)[pairs.row] - (references.ids != PAD).sum(1)[pairs.col]
    shares = weights / np.bincount(references.images, weights)[references.images]
    parts = pairs.data * np.exp(-(gaps**2) / (2 * SIGMA**2)) * shares[pairs.col]
    return 10 / ORDERS * np.bincount(pairs.row, parts, len(captions.ids))


def _occurrences(texts: Texts, rarity: Rarity) -> tuple[np.ndarray, ...]:
    """For each: its row; a key for its image, gram and turn; its gram's count times rarity²; one over its norm."""
    rows, orders, hashes = _grams(texts.ids)
    within = _mix(hashes, rows)
    order = within.argsort()
    rows, orders, hashes = rows[order], orders[order], hashes[order]
    _, firsts, counts = np.unique(within[order], return_index=True, return_counts=True)
    turns = np.arange(len(rows)) - firsts.repeat(counts)
    masses = counts.repeat(counts) * rarity.look_up(hashes) ** 2
    vectors = rows * ORDERS + orders
    norms = np.sqrt(np.bincount(vectors, masses))[vectors]
    return rows, _mix(_mix(hashes, turns), texts.images[rows]), masses, 1 / np.maximum(norms, 1e-12)


def _grams(ids: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each n-gram's row, its n - 1, and its hash."""
    found, hashes = [], np.ones(ids.shape, np.int64)
    for order in range(min(ORDERS, ids.shape[1])):
        last = ids[:, order:]
        hashes = _mix(hashes[:, : last.shape[1]], last)
        rows, places = np.nonzero(last != PAD)
        found.append((rows, np.full(len(rows), order), hashes[rows, places]))
    return tuple(map(np.concatenate, zip(*found, strict=True)))


def _mix(hashes: np.ndarray, values: np.ndarray) -> np.ndarray:
    mixed = (hashes * MULTIPLIER + values) * MULTIPLIER
    return mixed ^ (mixed.view(np.uint64) >> np.uint64(29)).view(np.int64)
