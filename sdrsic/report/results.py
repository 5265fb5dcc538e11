"""A dataset's models, each with its runs' captions and its scores' intervals."""

from collections.abc import Collection
from dataclasses import dataclass
from statistics import stdev

from sdrsic.core.files import read_json
from sdrsic.grid import Grid, Run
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
    spreads: dict[str, float]  # the standard deviation over seeds, if there are several

    @property
    def encoder(self) -> str:
        return self.runs[0].encoder


def results_of(grid: Grid, dataset: str, metrics: Collection[str]) -> list[Result]:
    models = {name: runs for name, runs in models_of(grid).items() if runs[0].dataset == dataset}
    scored = {name: [Scored.load(STATISTICS / f"{run.name}.json") for run in runs] for name, runs in models.items()}
    estimates = bootstrap(
        {name: [one.statistics for one in runs] for name, runs in scored.items()}, {*metrics, "cider"}
    )
    results = []
    for name, runs in models.items():
        label, encoder = grid.label(runs[0]), runs[0].encoder
        title = label if grid.encoders == [encoder] else f"{label} ({encoder})"
        seeds = [read_json(METRICS / "scores" / f"{run.name}.json")["test"] for run in runs]
        shared = [metric for metric in metrics if len(seeds) > 1 and all(metric in seed for seed in seeds)]
        spreads = {metric: stdev(seed[metric] for seed in seeds) for metric in shared}
        results.append(Result(label, title, runs, scored[name], estimates[name], spreads))
    return results


def against_baselines(results: list[Result]) -> list[tuple[Result, Result]]:
    """(baseline, model) pairs. An encoder's baseline is `nic`, else its first model, and is set against the first's."""
    baselines: dict[str, Result] = {}
    for result in results:
        if result.encoder not in baselines or result.label == BASELINE:
            baselines[result.encoder] = result
    first = baselines[results[0].encoder]
    return [
        (first if result is baselines[result.encoder] else baselines[result.encoder], result)
        for result in results
        if result is not first
    ]
