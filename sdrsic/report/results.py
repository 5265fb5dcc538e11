"""A dataset's models, each with its runs' captions and its scores' intervals."""

from collections.abc import Collection
from dataclasses import dataclass

from sdrsic.core.files import read_json
from sdrsic.grid import OUTSIDE, Grid, Run
from sdrsic.paths import METRICS, STATISTICS
from sdrsic.report.models import models_of
from sdrsic.scoring.significance import Estimate, bootstrap
from sdrsic.scoring.statistics import Scored

BASELINE = "nic"


@dataclass(frozen=True)
class Result:
    label: str  # as in metrics/summary.json
    title: str  # with the encoder, if the grid has several
    runs: list[Run]
    scored: list[Scored]
    estimates: dict[str, Estimate]  # of the report's metrics, and of CIDEr whether or not it is one
    means: dict[str, float]  # as in metrics/summary.json
    spreads: dict[str, float]  # as in metrics/spread.json

    @property
    def encoder(self) -> str:
        return self.runs[0].encoder


def results_of(grid: Grid, dataset: str, metrics: Collection[str]) -> list[Result]:
    models = {name: runs for name, runs in models_of(grid).items() if runs[0].dataset == dataset}
    scored = {name: [Scored.load(STATISTICS / f"{run.name}.json") for run in runs] for name, runs in models.items()}
    estimates = bootstrap(
        {name: [one.statistics for one in runs] for name, runs in scored.items()}, {*metrics, "cider"}
    )
    stored = [read_json(METRICS / name).get(dataset, {}) for name in ("summary.json", "spread.json")]
    results = []
    for name, runs in models.items():
        label, encoder = grid.label(runs[0]), runs[0].encoder
        title = label if len(grid.encoders) == 1 or encoder == OUTSIDE else f"{label} ({encoder})"
        means, spreads = (one.get(encoder, {}).get(label, {}) for one in stored)
        results.append(Result(label, title, runs, scored[name], estimates[name], means, spreads))
    return results


def against_baselines(results: list[Result]) -> list[tuple[Result, Result]]:
    """(baseline, model) pairs. An encoder's baseline is its `nic`, else its first model.

    Those baselines, and outside predictions, are set against the first encoder's.
    """
    baselines: dict[str, Result] = {}
    for result in results:
        if result.encoder not in baselines or result.label == BASELINE:
            baselines[result.encoder] = result
    first = baselines[results[0].encoder]
    baselines[OUTSIDE] = first
    return [
        (first if result is baselines[result.encoder] else baselines[result.encoder], result)
        for result in results
        if result is not first
    ]
