"""Training examples: an image with one of its captions."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from sdrsic.formats.dataset import Captions
from sdrsic.formats.vocabulary import END, Ragged, Vocabulary


@dataclass
class Pairs:
    """Repeats of a pair are folded into one, weighted by their number. That leaves Eq. 1 as it is."""

    images: np.ndarray  # (P,) each pair's image, by its place in the captions; increasing
    captions: Ragged  # each ends in END
    weights: np.ndarray  # (P,)
    texts: list[str]

    def __len__(self) -> int:
        return len(self.images)


def fold(captions: Captions, vocabulary: Vocabulary) -> Pairs:
    images, ids, weights, distinct = [], [], [], []
    for image, texts in enumerate(captions.values()):
        for text, count in Counter(texts).items():
            images.append(image)
            ids.append([*vocabulary.encode(text.split()), END])
            weights.append(count)
            distinct.append(text)
    return Pairs(np.array(images), Ragged.of(ids), np.array(weights, np.float32), distinct)
