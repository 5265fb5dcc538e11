"""Scoring a run by several metrics at once, and keeping each image's part of the scores in a file."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from sdrsic.metrics.base import DECIMALS, Metric, References, Score, Statistics
from sdrsic.metrics.bleu import BleuMetric
from sdrsic.metrics.cider import CiderMetric
from sdrsic.metrics.meteor import MeteorMetric, has_java
from sdrsic.metrics.names import STANDARD
from sdrsic.metrics.rouge import RougeMetric
from sdrsic.metrics.semantic import SemanticMetric
from sdrsic.runtime.files import read_versioned, write_json

FORMAT = 1

# METEOR is last, so that Java starts while the others work.
METRIC_CLASSES: dict[str, type[Metric]] = {
    metric.name: metric for metric in (BleuMetric, RougeMetric, CiderMetric, SemanticMetric, MeteorMetric)
}


class Scorer:
    """This computes the named scores. Use it as a context, in which one Java process serves every call.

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
        """Return the scores ×100 of one caption per image. All text must be tokenized."""
        return self.measure(captions, references)[0]

    def measure(self, captions: Sequence[str], references: References) -> tuple[dict[str, Score], Statistics]:
        """Return the scores, and what each image adds to them."""
        statistics = {metric.name: metric.statistics(captions, references) for metric in self._metrics}
        scores = {
            name: Score(round(float(value), DECIMALS), metric.signature(name, references), len(captions))
            for metric in self._metrics
            for name, value in metric.scores(statistics[metric.name].sum(axis=0)).items()
        }
        return {name: scores[name] for name in self._names}, statistics


def scores_of(sums: Statistics) -> dict[str, np.ndarray]:
    """Turn statistics summed over images (..., columns) into scores ×100 (...), for many samples at once."""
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
