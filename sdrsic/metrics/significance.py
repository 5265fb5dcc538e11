"""Scores over seeds: their means, and a bootstrap that gives a score or a difference of scores its interval.

Each replicate draws the images with replacement, the same ones for every model, which makes a difference paired. It
then draws each model's seeds with replacement, on their own, and averages their scores on those images. Of S seeds it
draws S - 1: with S, the variance of their mean would come out too small by a factor of (S - 1) / S.
"""

import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

import numpy as np

from sdrsic.formats.workspace import METRICS, Grid
from sdrsic.metrics.base import TITLES, Statistics
from sdrsic.metrics.scorer import scores_of
from sdrsic.runtime.files import read_json

REPLICATES = 10_000
LEVEL = 95  # percent
CELLS = 1 << 20  # of replicates by images, held at once


def over_seeds(grid: Grid, folder: str, split: str, spread: bool = False) -> dict[str, Any]:
    """``{dataset: {encoder: {model: {metric: mean}}}}`` of a folder of metrics/, or else the standard deviations.

    The grid says which runs count: a glob would also find those since removed. One seed has no deviation.
    """
    seeds = defaultdict(list)
    for run in grid.runs():
        for metric, value in read_json(METRICS / folder / f"{run.name}.json").get(split, {}).items():
            seeds[run.dataset, run.encoder, grid.label(run), metric].append(value)
    nested: dict[str, Any] = {}
    for (dataset, encoder, model, metric), values in seeds.items():
        if len(values) > 1 or not spread:
            value = round(stdev(values) if spread else fmean(values), 2)
            nested.setdefault(dataset, {}).setdefault(encoder, {}).setdefault(model, {})[metric] = value
    return nested


@dataclass(frozen=True)
class Estimate:
    value: float
    replicates: np.ndarray

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.replicates - other.replicates)

    @property
    def interval(self) -> tuple[float, float]:
        low, high = np.percentile(self.replicates, [50 - LEVEL / 2, 50 + LEVEL / 2]).round(9)
        return float(low), float(high)

    @property
    def significant(self) -> bool:
        """Whether the interval leaves out zero."""
        low, high = self.interval
        return low > 0 or high < 0

    @property
    def p(self) -> float:
        """Twice the share of replicates on the rarer side of zero. A tie counts for both sides."""
        values = self.replicates.round(9)
        rarer = min(np.count_nonzero(values <= 0), np.count_nonzero(values >= 0))
        return min(1.0, 2 * (int(rarer) + 1) / (len(values) + 1))


def bootstrap(
    models: Mapping[str, Sequence[Statistics]], metrics: Collection[str] = tuple(TITLES), replicates: int = REPLICATES
) -> dict[str, dict[str, Estimate]]:
    """Each model's mean over its seeds, in each of the ``metrics`` that they all have. All cover the same images.

    A model's draws of seeds follow from its name, so neither the other models nor their order changes its result.
    """
    images = len(next(iter(next(iter(models.values()))[0].values())))
    stacks = {
        model: {name: np.stack([run[name] for run in runs]) for name in runs[0] if all(name in run for run in runs)}
        for model, runs in models.items()
    }  # (seeds, images, columns)
    sums: dict[str, list[Statistics]] = {model: [] for model in models}
    for counts in _samples(images, replicates):
        for model, stack in stacks.items():
            sums[model].append({name: counts @ values for name, values in stack.items()})

    estimates = {}
    for model, stack in stacks.items():
        seeds, parts = len(models[model]), sums.pop(model)
        whole = scores_of({name: values.sum(axis=1) for name, values in stack.items()})  # (seeds,)
        sampled = scores_of({name: np.concatenate([part[name] for part in parts], axis=1) for name in stack})
        rng = np.random.default_rng([1, zlib.crc32(model.encode(errors="replace"))])
        drawn = rng.integers(seeds, size=(max(seeds - 1, 1), replicates))
        means = {metric: float(values.round(2).mean()) for metric, values in whole.items()}  # of scores as reported
        estimates[model] = {
            metric: Estimate(means[metric], np.take_along_axis(sampled[metric], drawn, 0).mean(axis=0))
            for metric in TITLES
            if metric in metrics and metric in whole
        }
    return estimates


def _samples(images: int, replicates: int) -> Iterator[np.ndarray]:
    """How often each replicate draws each image, some replicates at a time."""
    rng, step = np.random.default_rng(0), max(CELLS // images, 1)
    for start in range(0, replicates, step):
        rows = min(step, replicates - start)
        drawn = rng.integers(images, size=(rows, images)) + images * np.arange(rows)[:, None]
        yield np.bincount(drawn.ravel(), minlength=rows * images).reshape(rows, images).astype(float)
