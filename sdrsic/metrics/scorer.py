"""Scoring a run: by several metrics at once, by what scores hide, and with each image's part kept in a file."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from sdrsic.metrics.base import STANDARD, Metric, References, Score, Statistics
from sdrsic.metrics.bleu import BleuMetric
from sdrsic.metrics.cider import CiderMetric
from sdrsic.metrics.meteor import MeteorMetric, has_java
from sdrsic.metrics.rouge import RougeMetric
from sdrsic.metrics.semantic import SemanticMetric
from sdrsic.runtime.files import read_versioned, write_json

FORMAT = 1

ARTICLES = ("a", "an", "the", "its", "some", "many", "several")
LINKS = ("and", "or", "is", "are", "of", "with", "in", "on", "at", "to", "by", "for", "from", "near", "next", "between")
DANGLING = frozenset(ARTICLES + LINKS)

# METEOR is last, so that Java starts while the others work.
METRIC_CLASSES: dict[str, type[Metric]] = {
    metric.name: metric for metric in (BleuMetric, RougeMetric, CiderMetric, SemanticMetric, MeteorMetric)
}


class Scorer:
    """The metrics that give the named scores, as a context in which one Java process serves every call.

    Without Java, METEOR is left out. CIDEr's statistics are always made, since the report sorts images by them.
    """

    def __init__(self, names: Collection[str] = STANDARD) -> None:
        self._names = [name for name in names if name != "meteor" or has_java()]
        needed = {*self._names, "cider"}
        self._metrics = [metric() for metric in METRIC_CLASSES.values() if needed.intersection(metric.gives)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for metric in self._metrics:
            metric.close()

    def score(self, captions: Sequence[str], references: References) -> dict[str, Score]:
        """Scores ×100, to two decimals, of one caption per image. All text must be tokenized."""
        return self.measure(captions, references)[0]

    def measure(self, captions: Sequence[str], references: References) -> tuple[dict[str, Score], Statistics]:
        """The scores, and what each image adds to them."""
        statistics = {metric.name: metric.statistics(captions, references) for metric in self._metrics}
        scores = {
            name: Score(round(float(value), 2), metric.signature(name, references), len(captions))
            for metric in self._metrics
            for name, value in metric.scores(statistics[metric.name].sum(axis=0)).items()
        }
        return {name: scores[name] for name in self._names}, statistics


def scores_of(sums: Statistics) -> dict[str, np.ndarray]:
    """Scores ×100 from statistics summed over images, for any number of samples at once: (..., columns) to (...)."""
    return {name: score for key, total in sums.items() for name, score in METRIC_CLASSES[key].scores(total).items()}


class Scored(NamedTuple):
    """A run's caption of each test image, and the statistics in the same order: data/statistics/RUN.json."""

    captions: dict[str, str]
    statistics: Statistics
    attention: dict[str, list[str]] | None = None  # each word's cells, as hexadecimal digits
    signatures: dict[str, str] = {}  # of each score. A file need not have them

    def save(self, path: Path) -> None:
        columns = {name: values.round(8).tolist() for name, values in self.statistics.items()}
        write_json(path, {"format": FORMAT, **self._asdict(), "statistics": columns}, indent=None)

    @classmethod
    def load(cls, path: Path) -> Self:
        stored = read_versioned(path, FORMAT)
        statistics = {name: np.array(rows, float) for name, rows in stored["statistics"].items()}
        return cls(stored["captions"], statistics, stored.get("attention"), stored.get("signatures", {}))


def diagnose(captions: Sequence[str], training: Collection[str]) -> dict[str, float]:
    """The percentage of the captions that are distinct, copied from the set of ``training`` captions, or broken off.

    Each is a way to raise a score without describing better: CIDEr rewards an ending such as "a harbor with a", since
    it starts a common n-gram.
    """
    counts = {
        "distinct": len(set(captions)),
        "copied": sum(caption in training for caption in captions),
        "broken": sum(map(EndingChecker(training).is_broken, captions)),
    }
    return {name: round(100 * count / len(captions), 2) for name, count in counts.items()}


class EndingChecker:
    """A dangling word may end a caption if the last two words end one in training, as "passed by" does in Sydney's."""

    def __init__(self, training: Iterable[str]) -> None:
        self._known = {_last_two(caption) for caption in training}

    def is_broken(self, caption: str) -> bool:
        return caption.rpartition(" ")[2] in DANGLING and _last_two(caption) not in self._known


def _last_two(caption: str) -> tuple[str, ...]:
    return tuple(caption.split()[-2:])
