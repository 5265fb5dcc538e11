"""CIDEr-D (Vedantam et al. 2015), for reported scores, validation, consensus and self-critical training alike.

It equals pycocoevalcap's, but works on arrays of word ids, since training compares thousands of captions at each step.
An n-gram is known by a 64-bit hash, and all pairs of a caption and a reference are one sparse product.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from sdrsic.formats.vocabulary import PAD, Ragged
from sdrsic.metrics.base import MeanMetric, References

ORDERS = 4  # the longest n-gram
SIGMA = 6.0  # of the penalty for a difference in length
MULTIPLIER = np.int64(0x5851F42D4C957F2D)  # model folders store hashes, so this and `_mix` are part of their format


class CiderMetric(MeanMetric):
    name = "cider"
    gives = ("cider",)
    package = "sdrsic"
    parameters = {"variant": "D", "n": ORDERS, "sigma": SIGMA, "idf": "references"}

    def per_image(self, captions: Sequence[str], references: References) -> np.ndarray:
        return Cider(references).per_image(captions)


class Cider:
    """This scores tokenized text against fixed references, which are indexed once and say how rare each n-gram is."""

    def __init__(self, references: References) -> None:
        counted = [Counter(texts) for texts in references]
        self._ids: dict[str, int] = {}
        self._images = np.arange(len(counted))
        texts = Texts(_encode(list(chain(*counted)), self._ids), self._images.repeat(list(map(len, counted))))
        repeats = np.array([count for counts in counted for count in counts.values()])
        self._index = ReferenceIndex(texts, repeats, Rarity.of(texts))

    def per_image(self, captions: Sequence[str]) -> np.ndarray:
        """Return the score, from 0 to 10, of each image's caption."""
        if len(captions) != len(self._images):
            raise ValueError(f"There are {len(captions)} captions for {len(self._images)} images.")
        return self._index.score(Texts(_encode(captions, self._ids.copy()), self._images))

    def score(self, captions: Sequence[str]) -> float:
        """Return the score, ×100, of one caption per image."""
        return 100 * float(self.per_image(captions).mean())


def _encode(texts: Sequence[str], ids: dict[str, int]) -> np.ndarray:
    """Return rows of word ids. Each word that ``ids`` lacks is added to it."""
    rows = [[ids.setdefault(word, PAD + 1 + len(ids)) for word in text.split()] for text in texts]
    return Ragged.of(rows).padded()


class Texts(NamedTuple):
    ids: np.ndarray  # (N, T), padded with PAD
    images: np.ndarray  # (N,) the image that each one describes


class Rarity(NamedTuple):
    """This holds the inverse document frequency of n-grams that several images have. That of others is ``unseen``."""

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
        places, known = _find(hashes, self.hashes)
        values = np.full(hashes.shape, self.unseen)
        values[known] = self.values[places[known]]
        return values


class ReferenceIndex:
    """This holds references as a matrix of n-grams by references. Each reference counts by its weight.

    CIDEr-D clips a count c by the reference's r. Here min(c, r) is how many of a gram's occurrences both have, so
    each occurrence has a row.
    """

    def __init__(self, references: Texts, weights: np.ndarray, rarity: Rarity) -> None:
        texts, keys, masses, scales = _occurrences(references, rarity)
        self._keys, rows = np.unique(keys, return_inverse=True)
        self._matrix = csr_array((masses * scales, (rows, texts)), (len(self._keys), len(weights)))
        self._lengths = (references.ids != PAD).sum(1)
        self._shares = weights / np.bincount(references.images, weights)[references.images]
        self._rarity = rarity

    def score(self, captions: Texts) -> np.ndarray:
        """Return each caption's score from 0 to 10 against its image's references."""
        texts, keys, _, scales = _occurrences(captions, self._rarity)
        places, known = _find(keys, self._keys)
        ours = csr_array((scales[known], (texts[known], places[known])), (len(captions.ids), len(self._keys)))
        pairs = (ours @ self._matrix).tocoo()
        # pycocoevalcap counts lengths in bigrams. The gap is the same unless a text is empty, and then nothing matches.
        gaps = (captions.ids != PAD).sum(1)[pairs.row] - self._lengths[pairs.col]
        parts = pairs.data * np.exp(-(gaps**2) / (2 * SIGMA**2)) * self._shares[pairs.col]
        return 10 / ORDERS * np.bincount(pairs.row, parts, len(captions.ids))


def mean_cider(captions: Texts, references: Texts, weights: np.ndarray, rarity: Rarity) -> np.ndarray:
    """Return each caption's score from 0 to 10, against references that are needed only this once."""
    return ReferenceIndex(references, weights, rarity).score(captions)


def _occurrences(texts: Texts, rarity: Rarity) -> tuple[np.ndarray, ...]:
    """Return each n-gram's row, a key for its image, hash and occurrence, its count × rarity², and 1 / its norm."""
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
    """Return each n-gram's row, its n - 1, and its hash."""
    found, hashes = [], np.ones(ids.shape, np.int64)
    for order in range(ORDERS):
        last = ids[:, order:]
        hashes = _mix(hashes[:, : last.shape[1]], last)
        rows, places = np.nonzero(last != PAD)
        found.append((rows, np.full(len(rows), order), hashes[rows, places]))
    return tuple(map(np.concatenate, zip(*found, strict=True)))


def _mix(hashes: np.ndarray, values: np.ndarray) -> np.ndarray:
    mixed = (hashes * MULTIPLIER + values) * MULTIPLIER
    return mixed ^ (mixed.view(np.uint64) >> np.uint64(29)).view(np.int64)


def _find(values: np.ndarray, ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each value's place in an increasing array, and whether it is there."""
    places = np.searchsorted(ordered, values)
    known = places < len(ordered)
    known[known] = ordered[places[known]] == values[known]
    return places, known
