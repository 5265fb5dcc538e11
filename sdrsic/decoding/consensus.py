"""Minimum-risk choice (Kumar and Byrne 2004): of several captions, the one that agrees best with the rest."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy.sparse import csr_array, hstack

from sdrsic.decoding.search import Step, sample
from sdrsic.formats.vocabulary import END, PAD
from sdrsic.metrics.cider import ORDERS, Rarity, Texts, mean_cider
from sdrsic.models.layers import State

FLOOR = 0.02  # rarer words would only add noise (Freitag et al. 2023)
SHARPNESS = 1.5  # a sample drawn n times weighs n to this power; with 1, captions grow wordy and BLEU falls
MATCH_WEIGHT = 10.0  # times a sample's cosine with its image, the log of its further weight
SAMPLES_SHARE = 0.15  # of the judgement, where other references are given too
UNIFORM = Rarity(np.zeros(0, np.int64), np.zeros(0), 1.0)

Cosines = Callable[[Texts], np.ndarray]  # of some captions with their images


def sample_consensus(
    step: Step,
    state: State,
    samples: int,
    max_length: int,
    rarity: Rarity,
    cosines: Cosines | None = None,
    references: tuple[Texts, np.ndarray] | None = None,
) -> list[tuple[list[int], float, list[float]]]:
    """Choose, for each row of ``state``, the sample with the best mean CIDEr against the other samples.

    Return its words, its mean log-probability, and the share of the samples that have each of its words.
    Every image takes the same draws, so its caption is repeatable. At each step they are evenly spread.

    With ``cosines``, the samples that suit their image count for more, so that a wrong colour or number loses.
    ``references`` are further captions for each image, with their weights, which then do most of the judging.
    """
    inputs, spread = len(state[0]), np.random.RandomState(0).rand(samples, max_length).argsort(0) + 0.5
    draws = torch.tensor(spread / samples, dtype=torch.float32, device=state[0].device)
    drawn, means = sample(step, state, draws.expand(inputs, -1, -1), FLOOR)
    labelled = np.column_stack([np.arange(inputs).repeat(samples), drawn.cpu().numpy()])
    distinct, firsts, counts = np.unique(labelled, axis=0, return_index=True, return_counts=True)
    texts = Texts(distinct[:, 1:], distinct[:, 0])
    weights = counts**SHARPNESS * (np.exp(MATCH_WEIGHT * cosines(texts)) if cosines else 1)
    scores = mean_cider(texts, texts, weights, rarity)
    if references:
        scores = SAMPLES_SHARE * scores + (1 - SAMPLES_SHARE) * mean_cider(texts, *references, rarity)
    ranked = np.lexsort((-counts, -scores, texts.images))
    best = ranked[np.searchsorted(texts.images, np.arange(inputs))]
    found = [[word for word in ids if word not in (END, PAD)] for ids in texts.ids[best].tolist()]
    each = zip(labelled[:, 1:].reshape(inputs, samples, -1, 1), found, strict=True)
    shares = [(own == ids).any(1).mean(0).tolist() for own, ids in each]
    return list(zip(found, means.cpu().numpy()[firsts[best]].tolist(), shares, strict=True))


class PoolConsensus:
    """Among retrieved training captions, agreement is the cosine of tf-idf n-grams (Devlin et al. 2015)."""

    def __init__(self, captions: Sequence[tuple[int, ...]], of_image: list[list[int]]) -> None:
        images = _counts(of_image, len(captions))
        self._grams = hstack([_tf_idf(captions, images, order) for order in range(1, ORDERS + 1)]).tocsr()

    def choose(self, candidates: list[int]) -> int:
        grams = self._grams[candidates]
        return candidates[int((grams @ grams.sum(0) - grams.power(2).sum(1)).argmax())]


def _tf_idf(captions: Sequence[tuple[int, ...]], images: csr_array, order: int) -> csr_array:
    """Return each caption's weights of n-grams, as a unit row. Rarity is counted in images."""
    columns: dict[tuple[int, ...], int] = {}
    grams = [[words[start : start + order] for start in range(len(words) - order + 1)] for words in captions]
    rows = [[columns.setdefault(gram, len(columns)) for gram in own] for own in grams]
    counts = _counts(rows, len(columns) + 1)
    weighted = counts.multiply(np.log((1 + images.shape[0]) / np.maximum(((images @ counts) > 0).sum(0), 1)))
    return weighted.multiply(np.maximum(weighted.power(2).sum(1), 1e-12)[:, None] ** -0.5).tocsr()


def _counts(rows: list[list[int]], columns: int) -> csr_array:
    where = np.array([(row, column) for row, own in enumerate(rows) for column in own], int).reshape(-1, 2).T
    return csr_array((np.ones(where.shape[1]), tuple(where)), (len(rows), columns))
