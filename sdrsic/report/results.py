"""The grid's results by dataset and by model, where a model is the runs that differ only in their seed.

They are read from the files under metrics/, which are in git, and from files that DVC holds, which may not be here.
"""

import csv
import math
import shlex
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from sdrsic.formats.curves import read_curves
from sdrsic.metrics.names import BUILT_IN, DIAGNOSTIC_TITLES, TOPIC_TITLES, ScoreInfo, in_order, stored_info
from sdrsic.metrics.scorer import Scored
from sdrsic.metrics.significance import Estimate, bootstrap
from sdrsic.runtime.errors import SdrsicError, some
from sdrsic.runtime.files import read_json
from sdrsic.runtime.params import PARAMS
from sdrsic.workspace.grid import OUTSIDE, Grid, Run, Transfer
from sdrsic.workspace.paths import CURVES, DATASETS, METRICS, STATISTICS, report_inputs, transfer_file

BASELINE = "nic"

Log = list[dict[str, float]]  # a row of figures for each epoch, or for each step of a caption


@dataclass(frozen=True)
class RunResult:
    """This is what one run left. stages/score.py stores the fields that have defaults, for the runs that have them."""

    run: Run
    scored: Scored
    curves: list[Log]  # for each member of an ensemble
    guidance: Log
    recall: dict[str, float]  # on the test split
    training: dict[str, Any] = field(default_factory=dict)  # as in model.json
    confidence: dict[str, float] = field(default_factory=dict)  # by test image
    right: dict[str, bool] = field(default_factory=dict)  # whether each test image's caption is right
    topics: dict[str, Any] = field(default_factory=dict)  # their `words`, and by image the topic of its `references`
    by_topic: list[dict[str, Any]] = field(default_factory=list)  # a topic model's test predictions

    def kept_epochs(self) -> list[int]:
        """Return the epoch whose weights each member kept."""
        kept = self.training.get("epoch", [])
        return kept if isinstance(kept, list) else [kept]

    def warm_up_epochs(self) -> int:
        """Return how many of each member's first epochs were SD-RSIC's warm-up, which trains without summaries."""
        return int((self.training.get("guidance") or {}).get("warmup_epochs", 0))


@dataclass(frozen=True)
class Result:
    """This is one model's result on one dataset."""

    label: str  # as in metrics/summary.json
    title: str  # the label, with the encoder if the grid has several
    seeds: list[RunResult]
    estimates: dict[str, Estimate]  # of the report's metrics, and of CIDEr whether or not it is one
    means: dict[str, float]  # as in metrics/summary.json
    spreads: dict[str, float]  # as in metrics/spread.json
    by_topic: dict[str, float]  # as in metrics/by_topic.json
    transfer: Transfer | None  # if the model was trained on another dataset
    caveats: list[str]  # sentences that go wherever its scores go

    @property
    def encoder(self) -> str:
        return self.seeds[0].run.encoder

    @property
    def trained_here(self) -> bool:
        """Tell whether this workspace trained the model for this dataset."""
        return self.encoder != OUTSIDE and not self.transfer


class DatasetResults(NamedTuple):
    """These are all the models' results on one dataset."""

    name: str
    results: list[Result]
    metrics: dict[str, ScoreInfo]  # those that were asked for and that some model has, in the order of a table
    topics: list[dict[str, str]]  # as in metrics/topics/NAME.csv
    audit: dict[str, Any]


def read_dataset(grid: Grid, dataset: str, metrics: Collection[str], root: Path) -> DatasetResults:
    """Read a dataset's results from the workspace at ``root``, and give each score its interval."""
    models = {name: runs for name, runs in models_of(grid).items() if runs[0].dataset == dataset}
    seeds = {name: [_read_run(run, root) for run in runs] for name, runs in models.items()}
    statistics = {name: [seed.scored.statistics for seed in own] for name, own in seeds.items()}
    estimates = bootstrap(statistics, {*metrics, "cider"})
    stored = [read_summary(name, root).get(dataset, {}) for name in ("summary", "spread", "by_topic")]
    results = []
    for name, (run, *_) in models.items():
        label, transfer = grid.label(run), grid.transfer_of(run)
        title = label if len(grid.encoders) == 1 or run.encoder == OUTSIDE else f"{label} ({run.encoder})"
        means, spreads, by_topic = (one.get(run.encoder, {}).get(label, {}) for one in stored)
        caveats = transfer_caveats(transfer, root) if transfer else []
        results.append(Result(label, title, seeds[name], estimates[name], means, spreads, by_topic, transfer, caveats))

    info = read_info(grid, root)
    shown = {name: info[name] for name in in_order(metrics) if any(name in one.estimates for one in results)}
    topics = read_csv(path) if (path := root / METRICS / "topics" / f"{dataset}.csv").exists() else []
    return DatasetResults(dataset, results, shown, topics, read_json(root / DATASETS / dataset / "audit.json"))


def _read_run(run: Run, root: Path) -> RunResult:
    statistics, curves = root / STATISTICS / f"{run.name}.json", read_curves(root / CURVES / run.name)
    steps = read_csv(path) if (path := root / METRICS / "guidance" / f"{run.name}.csv").exists() else []
    guidance = [{name: float(value) for name, value in step.items()} for step in steps]
    recall = read_json(path)["test"] if (path := root / METRICS / "recall" / f"{run.name}.json").exists() else {}
    return RunResult(run, Scored.load(statistics), curves, guidance, recall, **read_json(statistics).get("details", {}))


def read_summary(name: str, root: Path) -> dict[str, dict[str, dict[str, dict[str, float]]]]:
    """Return the scores in metrics/NAME.json by dataset, encoder and model, or none if no stage has written it."""
    return read_json(path) if (path := root / METRICS / f"{name}.json").exists() else {}


def read_info(grid: Grid, root: Path) -> dict[str, ScoreInfo]:
    """Return the title and direction of every score that the workspace may hold, the user's own included."""
    files = [root / METRICS / "scores" / f"{run.name}.json" for run in grid.runs()]
    return stored_info(filter(Path.exists, files))  # a run that was added to the grid has no scores yet


def read_csv(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def require_inputs(grid: Grid, root: Path) -> None:
    """Name the report's inputs that are absent. DVC does not pull them by itself, since dvc.yaml cannot list them."""
    if absent := [path.as_posix() for path in report_inputs(grid) if not (root / path).exists()]:
        raise SdrsicError(
            f"The report needs files that are not here. Fetch them with\n  dvc pull {shlex.join(absent)}\n"
            "or run `sdrsic repro --pull`, which also makes any that the remote lacks."
        )


def transfer_caveats(transfer: Transfer, root: Path) -> list[str]:
    """Say where a model was trained, and what makes its test on another dataset less fair."""
    origin = f"{transfer.label} is {transfer.model}, trained on {transfer.train} and tested on {transfer.test}."
    return [origin, *read_json(root / transfer_file(transfer))["notes"]]


def score_decimals(metric: str, values: Iterable[float]) -> int:
    """Return the decimals for showing a score. A user's own may have any scale, so its largest value gets 3 digits."""
    largest = max(map(abs, values), default=0)
    if not largest or metric in {*BUILT_IN, *DIAGNOSTIC_TITLES, *TOPIC_TITLES}:
        return 1
    return max(1, 2 - math.floor(math.log10(largest)))


def heading_of(info: ScoreInfo) -> str:
    """Return the heading of a score's column, which has an arrow if lower is better."""
    return info.title + " \N{DOWNWARDS ARROW}" * info.lower_is_better


def against_baselines(results: list[Result]) -> list[tuple[Result, Result]]:
    """Pair each model but the first baseline with its own baseline, as (baseline, model).

    An encoder's baseline is its `nic`, or else its first model. The other encoders' baselines and outside predictions
    are set against the first encoder's. A model from another dataset is set against the same model trained on this one.
    """
    baselines: dict[str, Result] = {}
    for result in results:
        if result.encoder not in baselines or result.label == BASELINE:
            baselines[result.encoder] = result
    first = baselines[OUTSIDE] = baselines[results[0].encoder]
    by_name = {model_name(result.seeds[0].run): result for result in results}

    def baseline(result: Result) -> Result:
        if result.transfer:
            return by_name[f"{result.transfer.test}-{result.encoder}-{result.transfer.model}"]
        return first if result is baselines[result.encoder] else baselines[result.encoder]

    return [(baseline(result), result) for result in results if result is not first]


def best_two(results: list[Result]) -> tuple[Result, Result]:
    """Return the runner-up and the best of at least two models, by their CIDEr on the test split."""
    best, second, *_ = sorted(results, key=lambda result: -result.estimates["cider"].value)
    return second, best


def model_name(run: Run) -> str:
    """Return the run's name without its seed."""
    return run.name.removesuffix(f"-{run.seed}")


def models_of(grid: Grid) -> dict[str, list[Run]]:
    """Return the runs of each model, by the model's full name."""
    models: dict[str, list[Run]] = {}
    for run in grid.runs():
        models.setdefault(model_name(run), []).append(run)
    return models


def find_pair(grid: Grid, a: str, b: str) -> tuple[list[Run], list[Run]]:
    """Return the runs that two names stand for. A short name takes its dataset and its encoder from the other."""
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
