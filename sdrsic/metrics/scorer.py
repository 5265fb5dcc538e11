"""Reported scores, which are pycocoevalcap's own but for `semantic`."""

from collections.abc import Collection, Iterable, Sequence
from typing import Self

import numpy as np
from pycocoevalcap.bleu.bleu_scorer import BleuScorer
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from sdrsic.metrics.base import STANDARD, Statistics, meteor_columns
from sdrsic.metrics.meteor import Meteor, has_java
from sdrsic.metrics.semantic import Semantic


class Scorer:
    """A context in which one JVM serves every call. Without Java, METEOR is left out."""

    def __init__(self, metrics: Collection[str] = STANDARD) -> None:
        self._metrics = metrics
        self._semantic = Semantic() if "semantic" in metrics else None
        self._meteor = Meteor() if "meteor" in metrics and has_java() else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._meteor:
            self._meteor.close()

    def score(self, captions: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, float]:
        """Scores ×100 of one caption per image. All text must be tokenized, which also keeps METEOR's protocol safe."""
        return self.measure(captions, references)[0]

    def measure(
        self, captions: Sequence[str], references: Sequence[Sequence[str]]
    ) -> tuple[dict[str, float], Statistics]:
        """The scores, and what each image adds to them. CIDEr's part is always there: the report sorts images by it."""
        truth = {image: list(texts) for image, texts in enumerate(references)}
        guess = {image: [caption] for image, caption in enumerate(captions)}
        scores: dict[str, float] = {}
        statistics: Statistics = {}
        if any(name.startswith("bleu") for name in self._metrics):
            values, statistics["bleu"] = _bleu(captions, references)
            scores |= {f"bleu{n}": value for n, value in enumerate(values, 1)}
        for name, scorer in {"rouge_l": Rouge(), "cider": Cider()}.items():
            if name in (*self._metrics, "cider"):
                scores[name], each = scorer.compute_score(truth, guess)
                statistics[name] = np.column_stack([each, np.ones(len(each))])
        if self._semantic:
            each = self._semantic.scores(captions, references)
            scores["semantic"], statistics["semantic"] = each.mean(), np.column_stack([each, np.ones(len(each))])
        if self._meteor:  # last, to give the JVM time to start
            scores["meteor"], counts = self._meteor.score(truth, guess)
            statistics["meteor"] = meteor_columns(counts)
        return {name: round(100 * float(scores[name]), 2) for name in self._metrics if name in scores}, statistics


def _bleu(captions: Sequence[str], references: Sequence[Sequence[str]]) -> tuple[list[float], np.ndarray]:
    scorer = BleuScorer()
    for pair in zip(captions, references, strict=True):
        scorer += pair
    rows = [
        [*image["correct"], *image["guess"], min((abs(n - image["testlen"]), n) for n in image["reflen"])[1]]
        for image in scorer.ctest
    ]
    return scorer.compute_score(option="closest")[0], np.array(rows, float)


# Captions that stop in mid-phrase, as in "a harbor with a". CIDEr rewards them, since they start a common n-gram.

ARTICLES = ("a", "an", "the", "its", "some", "many", "several")
LINKS = ("and", "or", "is", "are", "of", "with", "in", "on", "at", "to", "by", "for", "from", "near", "next", "between")
DANGLING = frozenset(ARTICLES + LINKS)


class Endings:
    """A dangling word may end a caption if the last two words end one in training, as "passed by" does in Sydney's."""

    def __init__(self, training: Iterable[str]) -> None:
        self._known = {_last_two(caption) for caption in training}

    def is_broken(self, caption: str) -> bool:
        return caption.rpartition(" ")[2] in DANGLING and _last_two(caption) not in self._known


def _last_two(caption: str) -> tuple[str, ...]:
    return tuple(caption.split()[-2:])


# Habits that raise a score without describing better. Each is a percentage of the captions.


def habits(captions: Sequence[str], training: Collection[str]) -> dict[str, float]:
    """``training`` is the set of the training split's captions. All text must be tokenized."""
    counts = {
        "distinct": len(set(captions)),
        "copied": sum(caption in training for caption in captions),
        "broken": sum(map(Endings(training).is_broken, captions)),
    }
    return {name: round(100 * count / len(captions), 2) for name, count in counts.items()}
