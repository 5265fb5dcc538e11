"""The head that keeps the training captions, so that those of the most similar images can judge a consensus.

A decoder's samples favour the few templates that its training set repeats. What people wrote about similar images is
a better guess at what they would write about a new one (compare Devlin et al. 2015). N counts the kept images, and P
their distinct captions.
"""

from collections import Counter
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch import Tensor, nn

from sdrsic.decoding.heads.base import Head, Lesson
from sdrsic.formats.vocabulary import END, Ragged
from sdrsic.metrics.cider import Texts
from sdrsic.models.base import DecoderSettings
from sdrsic.models.match import WIDTH

if TYPE_CHECKING:
    from sdrsic.decoding.captioner import Captioner

SHARPNESS = 11.0  # times the cosine of two images in the match's space, the log of a neighbour's weight
VARIETY = 3  # a neighbour also weighs the number of its distinct captions to this power
MOST_IMAGES = 50_000  # of a larger training set, those with the most distinct captions are kept


class Neighbours(Head):
    name = "neighbours"
    places: Tensor
    counts: Tensor
    shares: Tensor
    lengths: Tensor
    words: Tensor

    def __init__(self, captioner: "Captioner") -> None:
        super().__init__()
        self.wanted = captioner.search_settings.neighbours
        self.places = nn.Buffer(torch.zeros(0, WIDTH))  # (N, D) in the match's space
        self.counts = nn.Buffer(torch.zeros(0, dtype=torch.int32))  # (N,) of each image's distinct captions
        self.shares = nn.Buffer(torch.zeros(0))  # (P,) of each caption among its image's, counting repeats
        self.lengths, self.words = (nn.Buffer(torch.zeros(0, dtype=torch.int32)) for _ in range(2))  # as in `Ragged`

    @classmethod
    @torch.no_grad()
    def fit(cls, lesson: Lesson) -> Self | None:
        captioner, features, match = lesson.captioner, lesson.views[0], lesson.captioner.match
        if not match or not isinstance(captioner.settings, DecoderSettings) or not captioner.settings.neighbours:
            return None
        every = [Counter(texts) for texts in lesson.train.values()]
        images = np.sort(np.argsort([-len(own) for own in every], kind="stable")[:MOST_IMAGES])
        kept = [every[image] for image in images]
        texts = Ragged.of([[*captioner.vocabulary.encode(text.split()), END] for own in kept for text in own])
        places = torch.cat([match.images(features.pooled(block)) for block in features.blocks()])
        tensors = {
            "places": places.cpu()[images],
            "counts": torch.tensor(list(map(len, kept))),
            "shares": torch.tensor([count / own.total() for own in kept for count in own.values()]),
            "lengths": torch.from_numpy(texts.lengths),
            "words": torch.from_numpy(texts.values),
        }
        return cls(captioner).restore(tensors).to(captioner.device)

    def references(self, places: Tensor) -> tuple[Texts, np.ndarray]:
        """Return the captions of the nearest training images to each of these places (B, D), and their weights."""
        scores = SHARPNESS * places @ self.places.T + VARIETY * self.counts.log()  # (B, N)
        best, images = scores.topk(min(self.wanted, len(self.places)))
        weights, nearest = best.softmax(1).flatten().cpu().numpy(), images.cpu().numpy()
        counts, shares, lengths, words = (x.cpu().numpy() for x in (self.counts, self.shares, self.lengths, self.words))
        firsts = counts.cumsum() - counts
        captions = np.concatenate([firsts[image] + np.arange(counts[image]) for image in nearest.flat])
        texts = Texts(Ragged(words, lengths).padded(captions), np.arange(len(places)).repeat(counts[nearest].sum(1)))
        return texts, weights.repeat(counts[nearest].ravel()) * shares[captions]
