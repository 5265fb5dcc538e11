"""The table and the curves that show how well the models' confidences predict a right caption on the test split."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from sdrsic.metrics.confidence import BINS, COVERAGES, SUPPORT, calibration_error, coverage_curve
from sdrsic.report.charts import Chart, Curve, Dot, encoder_charts
from sdrsic.report.results import Result
from sdrsic.report.tables import OVER_SEEDS, PERCENT, PERCENT_LOWER, Column, Table, mean_line

COLUMNS = [
    Column("Confidence", meaning="The mean confidence, from 0 to 100. It should be close to Right."),
    Column(
        "Right",
        meaning=f"The percentage of captions with at least {SUPPORT:.0%} of their content words in the image's "
        f"references. {PERCENT}",
    ),
    Column("Surer half", meaning=f"The percentage right among the more confident half of the captions. {PERCENT}"),
    Column(
        "Calibration error",
        lower_is_better=True,
        meaning=f"The mean gap between confidence and the percentage right, in {BINS} bins of confidence. "
        + PERCENT_LOWER,
    ),
]
KEPT = "most confident captions kept, %"


class Judged(NamedTuple):
    """These are three figures for each of a run's test captions."""

    confidence: np.ndarray  # from 0 to 1
    right: np.ndarray  # 0 or 100
    cider: np.ndarray


def confidence_table(results: list[Result]) -> Table:
    def figures(run: Judged) -> list[float]:
        half = coverage_curve(run.confidence, run.right)[0.5]
        error = 100 * calibration_error(run.confidence, run.right / 100)
        return [100 * float(run.confidence.mean()), float(run.right.mean()), half, error]

    lines = [mean_line(one.title, [figures(run) for run in runs]) for one in results if (runs := _judged(one))]
    notes = [OVER_SEEDS]
    if lacking := [seed.run.name for result in results for seed in result.seeds if not seed.right]:
        notes.append(f"These runs are left out, since they have no calibrated confidence: {', '.join(lacking)}.")
    return Table("Confidence on the test split", COLUMNS, {"": lines} if lines else {}, notes)


def confidence_charts(results: list[Result]) -> list[Chart]:
    return [
        *encoder_charts(results, "Calibration: percent right", "confidence, %", _calibration, ideal=True),
        *encoder_charts(results, "Coverage: percent right", KEPT, partial(_coverage, "right")),
        *encoder_charts(results, "Coverage: CIDEr", KEPT, partial(_coverage, "cider")),
    ]


def _judged(result: Result) -> list[Judged]:
    """Return the figures of each of a model's runs that has a confidence."""
    return [
        Judged(
            np.array([seed.confidence[name] for name in seed.scored.captions]),
            np.array([100.0 * seed.right[name] for name in seed.scored.captions]),
            100 * seed.scored.statistics["cider"][:, 0],
        )
        for seed in result.seeds
        if seed.right
    ]


def _calibration(result: Result) -> Iterator[Curve]:
    """Yield one curve of all the seeds' captions, with a dot for each bin of confidence that grows with its share."""
    if not (runs := _judged(result)):
        return
    confidence, right, _ = map(np.concatenate, zip(*runs, strict=True))
    bins, dots = np.minimum(confidence * BINS, BINS - 1).astype(int), []
    for inside in (bins == number for number in np.unique(bins)):
        x, y = 100 * float(confidence[inside].mean()), float(right[inside].mean())
        tip = f"{result.title}: {y:.0f}% right of {inside.sum():,} at a confidence of {x:.0f}%"
        dots.append(Dot(x, y, tip, round(3 + 12 * float(inside.mean()) ** 0.5, 1)))
    yield Curve(result.title, [dot.x for dot in dots], [dot.y for dot in dots], dots)


def _coverage(quality: str, result: Result) -> Iterator[Curve]:
    """Yield the mean of the seeds' curves."""
    if curves := [list(coverage_curve(run.confidence, getattr(run, quality)).values()) for run in _judged(result)]:
        yield Curve(result.title, [100 * share for share in COVERAGES], np.mean(curves, axis=0).tolist())
