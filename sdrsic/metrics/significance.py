"""A bootstrap over images and seeds, which gives a score or a difference of scores its interval.

Each replicate draws the images with replacement, the same ones for every model, which makes a difference paired. It
then draws each model's seeds with replacement, on their own, and averages their scores on those images. Of S seeds it
draws S - 1: with S, the variance of their mean would come out too small by a factor of (S - 1) / S.
"""

import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from sdrsic.metrics.base import DECIMALS, Statistics
from sdrsic.metrics.names import in_order
from sdrsic.metrics.scorer import scores_of

REPLICATES = 10_000
LEVEL = 95  # percent
CELLS = 1 << 20  # of replicates by images, held at once


@dataclass(frozen=True)
class Estimate:
    value: float
    replicates: np.ndarray
    least_p: float = 0  # the chance that all the images favour one side by luck, which resampling cannot reveal

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.replicates - other.replicates, self.least_p)

    @property
    def interval(self) -> tuple[float, float]:
        low, high = np.percentile(self.replicates, [50 - LEVEL / 2, 50 + LEVEL / 2]).round(DECIMALS)
        return float(low), float(high)

    @property
    def significant(self) -> bool:
        """Tell whether the interval leaves out zero, and there are enough images for that to mean anything."""
        low, high = self.interval
        return (low > 0 or high < 0) and self.least_p < 1 - LEVEL / 100

    @property
    def p(self) -> float:
        """Return twice the share of replicates on the rarer side of zero. A tie counts for both sides."""
        values = self.replicates.round(DECIMALS)
        rarer = min(np.count_nonzero(values <= 0), np.count_nonzero(values >= 0))
        return min(1.0, max(2 * (int(rarer) + 1) / (len(values) + 1), self.least_p))


def decimals_for(low: float, high: float) -> int:
    """Return the decimals for showing an interval: one, or more if it leaves out zero but an end would print as 0."""
    return next(places for places in count(1) if low <= 0 <= high or (round(low, places) and round(high, places)))


def bootstrap(
    models: Mapping[str, Sequence[Statistics]], metrics: Collection[str] = (), replicates: int = REPLICATES
) -> dict[str, dict[str, Estimate]]:
    """Estimate each model's mean over seeds, on the same images, in each of the ``metrics`` that its seeds all have.

    Without ``metrics``, it estimates every score that the statistics give. A model's draws of seeds follow from its
    name, so neither the other models nor their order changes its result.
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

    estimates, least_p = {}, 0.5 ** (images - 1)
    for model, stack in stacks.items():
        seeds, parts = len(models[model]), sums.pop(model)
        whole = scores_of({name: values.sum(axis=1) for name, values in stack.items()})  # (seeds,)
        sampled = scores_of({name: np.concatenate([part[name] for part in parts], axis=1) for name in stack})
        rng = np.random.default_rng([1, zlib.crc32(model.encode(errors="replace"))])
        drawn = rng.integers(seeds, size=(max(seeds - 1, 1), replicates))
        means = {metric: float(values.mean()) for metric, values in whole.items()}
        estimates[model] = {
            metric: Estimate(means[metric], np.take_along_axis(sampled[metric], drawn, 0).mean(axis=0), least_p)
            for metric in in_order(whole)
            if metric in metrics or not metrics
        }
    return estimates


def _samples(images: int, replicates: int) -> Iterator[np.ndarray]:
    """Yield how often each replicate draws each image, some replicates at a time."""
    rng, step = np.random.default_rng(0), max(CELLS // images, 1)
    for start in range(0, replicates, step):
        rows = min(step, replicates - start)
        drawn = rng.integers(images, size=(rows, images)) + images * np.arange(rows)[:, None]
        yield np.bincount(drawn.ravel(), minlength=rows * images).reshape(rows, images).astype(float)
