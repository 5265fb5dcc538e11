"""The grid's results, by model: a model is the runs that differ only in their seed.

They are read from files under metrics/, which are in git, and from files that DVC holds, which may not be here.
"""

import csv
import shlex
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from sdrsic.formats.curves import read_curves
from sdrsic.metrics.scorer import Scored
from sdrsic.metrics.significance import Estimate, bootstrap
from sdrsic.runtime.errors import SdrsicError, some
from sdrsic.runtime.files import read_json
from sdrsic.runtime.params import PARAMS
from sdrsic.workspace.grid import OUTSIDE, Grid, Run
from sdrsic.workspace.paths import CURVES, METRICS, STATISTICS, report_inputs

BASELINE = "nic"


@dataclass(frozen=True)
class Details:
    """What stages/score.py keeps of a run beside its statistics. Outside predictions have none of it."""

    training: dict[str, Any] = field(default_factory=dict)  # as in model.json
    confidence: dict[str, float] = field(default_factory=dict)  # by test image
    right: dict[str, bool] = field(default_factory=dict)  # whether its caption is what the confidence foretells
    topics: dict[str, Any] = field(default_factory=dict)  # their `words`, and by image the topic of its `references`
    by_topic: list[dict[str, Any]] = field(default_factory=list)  # a topic model's test predictions

    def kept_epochs(self) -> list[int]:
        """Return the epoch whose weights each member kept."""
        kept = self.training.get("epoch", [])
        return kept if isinstance(kept, list) else [kept]


@dataclass(frozen=True)
class Result:
    """A model, with its runs' captions and its scores' intervals."""

    label: str  # as in metrics/summary.json
    title: str  # with the encoder, if the grid has several
    runs: list[Run]
    scored: list[Scored]
    details: list[Details]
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
        details = [Details(**read_json(STATISTICS / f"{run.name}.json").get("details", {})) for run in runs]
        results.append(Result(label, title, runs, scored[name], details, estimates[name], means, spreads))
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


def best_two(results: list[Result]) -> tuple[Result, Result]:
    """(runner-up, best) by test CIDEr, of at least two."""
    best, second, *_ = sorted(results, key=lambda result: -result.estimates["cider"].value)
    return second, best


def model_name(run: Run) -> str:
    """The run's name without its seed."""
    return run.name.removesuffix(f"-{run.seed}")


def models_of(grid: Grid) -> dict[str, list[Run]]:
    models: dict[str, list[Run]] = {}
    for run in grid.runs():
        models.setdefault(model_name(run), []).append(run)
    return models


def find_pair(grid: Grid, a: str, b: str) -> tuple[list[Run], list[Run]]:
    """The runs that two names stand for. A short name takes its dataset, and if need be its encoder, from the other."""
    pairs = [(x, y) for x, y in product(_matches(grid, a), _matches(grid, b)) if x[0].dataset == y[0].dataset]
    if not pairs:
        raise SdrsicError(f"{a} and {b} are models of different datasets. Compare two that caption the same images.")
    pairs = [(x, y) for x, y in pairs if x[0].encoder == y[0].encoder] or pairs
    if len(pairs) > 1:
        choices = "".join(f"\n  {model_name(x[0])} {model_name(y[0])}" for x, y in pairs)
        raise SdrsicError(f"The grid has several pairs called {a} and {b}. Name one in full:{choices}")
    return pairs[0]


def _matches(grid: Grid, name: str) -> list[list[Run]]:
    found, models = [], models_of(grid)
    for full, runs in models.items():
        run = runs[0]
        starts = "", f"{run.encoder}-", f"{run.dataset}-", f"{run.dataset}-{run.encoder}-"
        ends = grid.label(run), full.removeprefix(starts[-1])
        if name in (start + end for start, end in product(starts, ends)):
            found.append(runs)
    if found := found or [[run] for run in grid.runs() if run.name == name]:
        return found
    raise SdrsicError(f"{name} is no file, and no model of the grid in {PARAMS}. That has {some(list(models), 12)}.")


def require_inputs(grid: Grid) -> None:
    """DVC pulls only a stage's declared dependencies, and it cannot declare these."""
    if absent := [path.as_posix() for path in report_inputs(grid) if not path.exists()]:
        raise SdrsicError(
            f"The report needs files that are not here. Fetch them with\n  dvc pull {shlex.join(absent)}\n"
            "or run `sdrsic repro --pull`, which also makes any that the remote lacks."
        )


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_log(folder: str, run: Run) -> list[list[dict[str, float]]]:
    """Return each member's rows of a run's `curves`, or the rows of its `guidance`, if it has them."""
    if folder == "curves":
        return read_curves(CURVES / run.name)
    rows = read_rows(path) if (path := METRICS / folder / f"{run.name}.csv").exists() else []
    return [[{name: float(value) for name, value in row.items()} for row in rows]] if rows else []


def read_by_topic(dataset: str, root: Path = Path()) -> dict[str, dict[str, dict[str, float]]]:
    """The test scores by topic of each encoder's models. A workspace need not score by topic."""
    path = root / METRICS / "by_topic.json"
    return read_json(path).get(dataset, {}) if path.exists() else {}
