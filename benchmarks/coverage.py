"""Measure how often the bootstrap's interval holds the true difference, in simulated experiments of UCM's size."""

import numpy as np

from sdrsic.metrics.base import Statistics
from sdrsic.metrics.significance import bootstrap
from sdrsic.runtime.files import write_csv
from sdrsic.workspace.paths import METRICS

COVERAGE = METRICS / "interval_coverage.csv"
EXPERIMENTS, IMAGES = 1000, 210
CASES = (1, 0), (1, 15), (2, 15), (3, 0), (3, 15), (3, 50), (5, 15)  # seeds, and the deviation of a seed's effect


def _runs(rng: np.random.Generator, seeds: int, spread: float) -> list[Statistics]:
    scores = rng.normal(0, spread, (seeds, 1)) + rng.normal(0, 60, IMAGES) + rng.normal(0, 100, (seeds, IMAGES))
    return [{"cider": np.column_stack([run / 100, np.ones(IMAGES)])} for run in scores]


def held(seeds: int, spread: float) -> float:
    """Return the percentage of intervals that hold zero when two models are equally good."""
    rng, count = np.random.default_rng(0), 0
    for _ in range(EXPERIMENTS):
        found = bootstrap({name: _runs(rng, seeds, spread) for name in "ab"}, replicates=1000)
        count += not (found["b"]["cider"] - found["a"]["cider"]).significant
    return 100 * count / EXPERIMENTS


if __name__ == "__main__":
    write_csv(COVERAGE, [{"seeds": seeds, "spread": spread, "held": held(seeds, spread)} for seeds, spread in CASES])
