"""The head that learns the image-text match of models/match.py. It adds no column: searches and confidence use it."""

from typing import TYPE_CHECKING, Self

import numpy as np
from torch import Tensor

from sdrsic.decoding.heads.base import Exercise, Head, Lesson
from sdrsic.decoding.speedups import accelerated
from sdrsic.formats.dataset import Captions
from sdrsic.formats.vocabulary import END, Ragged, Vocabulary
from sdrsic.metrics.recall import recalls
from sdrsic.models.base import Schedule
from sdrsic.models.layers import copy_grown
from sdrsic.models.match import Match
from sdrsic.runtime.devices import to_device

if TYPE_CHECKING:
    from sdrsic.decoding.captioner import Captioner

RATE, WARM_RATE = 0.002, 0.0005


class MatchHead(Match, Head):
    name = "match"

    @classmethod
    def untrained(cls, captioner: "Captioner") -> Self:
        return cls(captioner.width, len(captioner.vocabulary))

    @classmethod
    def fit(cls, lesson: Lesson) -> Self | None:
        captioner, settings, first = lesson.captioner, lesson.captioner.settings, lesson.views[0]
        if not settings.match:
            return None
        match, before = accelerated(cls.untrained(captioner), captioner.device), lesson.start and lesson.start.match
        if before:
            copy_grown(before, match)
        else:
            match.fit_statistics(map(first.pooled, first.blocks()))
        (images, texts), (val_images, val_texts) = (
            _pairs(own, captioner.vocabulary) for own in (lesson.train, lesson.val)
        )
        val = lesson.features_of(lesson.val).pooled(np.arange(len(lesson.val)))

        def loss(rows: np.ndarray) -> Tensor:
            return match(lesson.view().pooled(images[rows]), to_device(texts.padded(rows), captioner.device))

        def validate() -> dict[str, float]:
            vectors = match.texts(to_device(val_texts.padded(), captioner.device))
            return {
                "val_mean_recall": recalls((vectors @ match.images(val).T).cpu().numpy(), val_images)["mean_recall"]
            }

        rate, steps = WARM_RATE if before else RATE, settings.min_steps // 4
        schedule = Schedule(epochs=settings.match, min_steps=steps, batch_size=256, learning_rate=rate, anneal=True)
        lesson.optimise(Exercise(match, len(images), loss, validate), schedule)
        return match


def _pairs(captions: Captions, vocabulary: Vocabulary) -> tuple[np.ndarray, Ragged]:
    """Return the place of each distinct caption's image, and its words."""
    pairs = [(image, text) for image, texts in enumerate(captions.values()) for text in dict.fromkeys(texts)]
    return np.array([image for image, _ in pairs]), Ragged.of([[*vocabulary.read(text), END] for _, text in pairs])
