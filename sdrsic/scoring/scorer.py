"""Reported scores, which are pycocoevalcap's own."""

from collections.abc import Collection, Sequence
from typing import Self

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from sdrsic.scoring.meteor import Meteor, has_java
from sdrsic.scoring.names import TITLES


class Scorer:
    """A context in which one JVM serves every call. Without Java, METEOR is left out."""

    def __init__(self, metrics: Collection[str] = tuple(TITLES)) -> None:
        self._metrics = metrics
        self._meteor = Meteor() if "meteor" in metrics and has_java() else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._meteor:
            self._meteor.close()

    def score(self, captions: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, float]:
        """Scores ×100 of one caption per image. All text must be tokenized, which also keeps METEOR's protocol safe."""
        truth = {image: list(texts) for image, texts in enumerate(references)}
        guess = {image: [caption] for image, caption in enumerate(captions)}
        scores: dict[str, float] = {}
        if any(name.startswith("bleu") for name in self._metrics):
            scores |= {f"bleu{n}": value for n, value in enumerate(Bleu().compute_score(truth, guess, verbose=0)[0], 1)}
        if "rouge_l" in self._metrics:
            scores["rouge_l"] = Rouge().compute_score(truth, guess)[0]
        if "cider" in self._metrics:
            scores["cider"] = Cider().compute_score(truth, guess)[0]
        if self._meteor:  # last, to give the JVM time to start
            scores["meteor"] = self._meteor.score(truth, guess)
        return {name: round(100 * float(scores[name]), 2) for name in self._metrics if name in scores}
