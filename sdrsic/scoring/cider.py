"""CIDEr-D against fixed references, for validation after every epoch.

It equals pycocoevalcap's, which weighs every reference again on each call. Here each image's references are
indexed once, by n-gram, so scoring a caption touches only the n-grams that it shares with them.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import chain

ORDERS = 4
SIGMA = 6.0

Gram = tuple[str, ...]


class Cider:
    def __init__(self, references: Sequence[Sequence[str]]) -> None:
        frequency: Counter[Gram] = Counter()
        for captions in references:
            frequency.update({gram for caption in set(captions) for gram in _grams(caption)})
        self._unseen = math.log(len(references))
        self._rarity = {gram: self._unseen - math.log(count) for gram, count in frequency.items()}
        self._images = [self._index(captions) for captions in references]

    def _weigh(self, caption: str) -> tuple[dict[Gram, float], list[float], int]:
        """A caption's tf-idf weights, their norm for each n, and its length, which pycocoevalcap counts in bigrams."""
        weights = {gram: count * self._rarity.get(gram, self._unseen) for gram, count in _grams(caption).items()}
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


def _grams(caption: str) -> Counter[Gram]:
    words = caption.split()
    shifted = [words[start:] for start in range(ORDERS)]
    return Counter(chain.from_iterable(zip(*shifted[:n], strict=False) for n in range(1, ORDERS + 1)))
