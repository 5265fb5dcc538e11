"""How well the models' confidences foretell a right caption on the test split: a table, and two kinds of curve."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from sdrsic.metrics.confidence import BINS, COVERAGES, SUPPORT, calibration_error, coverage_curve
from sdrsic.report.charts import Chart, Curve, Dot, encoder_charts
from sdrsic.report.results import Result
from sdrsic.report.tables import OVER_SEEDS, PERCENT, Table, mean_row

DEFINITIONS = {
    "Confidence": "The mean confidence, from 0 to 100. It should be close to Right.",
    "Right": f"The percentage of captions with at least {SUPPORT:.0%} of their content words in the image's "
    f"references. {PERCENT}",
    "Surer half": f"The same among the more confident half of the captions. {PERCENT}",
    "Calibration error": f"The mean gap between confidence and the percentage right, in {BINS} bins of confidence. "
    "From 0 to 100, and lower is better.",
}
KEPT = "most confident captions kept, %"


class Judged(NamedTuple):
    """A run's test captions."""

    confidence: np.ndarray  # from 0 to 1
    right: np.ndarray  # 0 or 100
    cider: np.ndarray


def confidence_table(results: list[Result]) -> Table:
    def figures(run: Judged) -> list[float]:
        half = coverage_curve(run.confidence, run.right)[0.5]
        error = 100 * calibration_error(run.confidence, run.right / 100)
        return [100 * float(run.confidence.mean()), float(run.right.mean()), half, error]

    rows = [mean_row(one.title, [figures(run) for run in runs]) for one in results if (runs := _judged(one))]
    lacking = [run.name for one in results for run, own in zip(one.runs, one.details, strict=True) if not own.right]
    notes = [OVER_SEEDS] + [f"Left out, since they have no calibrated confidence: {', '.join(lacking)}."] * bool(
        lacking
    )
    return Table("Confidence on the test split", list(DEFINITIONS), {"": rows} if rows else {}, notes, DEFINITIONS)


def confidence_charts(results: list[Result]) -> list[Chart]:
    return [
        *encoder_charts(results, "Calibration: percent right", "confidence, %", _calibration, ideal=True),
        *encoder_charts(results, "Coverage: percent right", KEPT, partial(_coverage, "right")),
        *encoder_charts(results, "Coverage: CIDEr", KEPT, partial(_coverage, "cider")),
    ]


def _judged(result: Result) -> list[Judged]:
    """Of the runs that have a confidence."""
    return [
        Judged(
            np.array([details.confidence[name] for name in scored.captions]),
            np.array([100.0 * details.right[name] for name in scored.captions]),
            100 * scored.statistics["cider"][:, 0],
        )
        for scored, details in zip(result.scored, result.details, strict=True)
        if details.right
    ]


def _calibration(result: Result) -> Iterator[Curve]:
    """All the seeds' captions together, in the bins of the calibration error. A dot grows with its bin's share."""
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
    """The mean of the seeds' curves."""
    if curves := [list(coverage_curve(run.confidence, getattr(run, quality)).values()) for run in _judged(result)]:
        yield Curve(result.title, [100 * share for share in COVERAGES], np.mean(curves, axis=0).tolist())
