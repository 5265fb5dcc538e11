"""Scores as a table for the terminal."""

import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from sdrsic.formats.dataset import read_image_list, read_splits
from sdrsic.formats.workspace import DATASETS, DEMO_DATASET, METRICS, MODELS, OUTSIDE, RAW, REPORT, Grid, Run
from sdrsic.metrics.base import DIAGNOSTIC_TITLES, NO_JAVA, TITLES, TOPIC_TITLES
from sdrsic.runtime.files import read_json

Rows = Mapping[str, Mapping[str, float]]


def score_table(rows: Rows, metrics: Mapping[str, str] = TITLES, spreads: Rows | None = None) -> str:
    """One line of scores for each label, each score with its spread if it has one."""
    titles = {name: text for name, text in metrics.items() if any(name in row for row in rows.values())}
    columns = [[title, *_column(name, rows, spreads or {})] for name, title in titles.items()]
    width = max(map(len, rows), default=0)
    padded = [[cell.rjust(max(7, *map(len, column)) + 2) for cell in column] for column in columns]
    return "\n".join(
        (label.ljust(width) + "".join(cells)).rstrip() for label, *cells in zip(["", *rows], *padded, strict=True)
    )


def _column(name: str, rows: Rows, spreads: Rows) -> Iterable[str]:
    after = {label: f" ± {spreads[label][name]:.1f}" for label in rows if name in spreads.get(label, {})}
    width = max(map(len, after.values()), default=0)
    for label, row in rows.items():
        yield (f"{row[name]:.1f}" if name in row else "-") + after.get(label, "").ljust(width)


# What a run ends with: the results, and a command to try next.

# `sdrsic repro` sets this, and prints the results itself once DVC has had its last word.
DEFERRED = "_SDRSIC_PRINTS_RESULTS"
BY_TOPIC = {name: TITLES[name] for name in ("bleu4", "cider")} | TOPIC_TITLES


def closing(grid: Grid, metrics: Collection[str], command: str = "sdrsic", root: Path = Path()) -> Iterator[str]:
    """Paths are printed from ``root``."""
    summary, validation = read_json(METRICS / "summary.json"), read_json(METRICS / "validation.json")
    seeds = f"mean ± standard deviation of {len(grid.seeds)} seeds" if len(grid.seeds) > 1 else f"seed {grid.seeds[0]}"
    spread, scored = read_json(METRICS / "spread.json"), set(metrics)
    for dataset, encoders in summary.items():
        note = " (generated data: these scores only show that the pipeline runs)" if dataset == DEMO_DATASET else ""
        rows, spreads = _rows(encoders), _rows(spread.get(dataset, {}))
        scored = scored.intersection(*rows.values())
        yield f"\n{dataset}, test split, {seeds}{note}\n{score_table(rows, TITLES, spreads)}"
        yield "\nPercent of captions: distinct, copied from training, or broken off"
        yield score_table(rows, DIAGNOSTIC_TITLES)
        if grid.models.topic:
            rows = _rows(read_json(METRICS / "by_topic.json")[dataset])
            yield f"\nBy topic, with topic models given their references' topics\n{score_table(rows, BY_TOPIC)}"
    if "meteor" in metrics and "meteor" not in scored:
        stages = [f"{stage}_{family}" for stage in ("score", "by_topic") for family, names in grid.models if names]
        yield f"\n{NO_JAVA}, then run `{command} repro --force --downstream {' '.join(stages)}`."
    if (page := REPORT / "index.html").exists():
        yield f"\nIntervals, curves and every test caption are in the report:\n  {root / page}"

    def validation_cider(run: Run) -> float:
        return float(validation.get(run.dataset, {}).get(run.encoder, {}).get(grid.label(run), {}).get("cider", 0))

    trained = [run for run in grid.runs() if run.dataset == grid.datasets[0] and run.encoder != OUTSIDE]
    if not trained:
        return
    best = max(trained, key=validation_cider)
    start = f"  {command} caption {shlex.quote(_example(best.dataset, root))} --model"
    if topical := next((run for run in trained if run.model in grid.models.topic), None):
        yield f"\nCaption an image once for each of its topics:\n{start} {root / MODELS / topical.name} --topics"
    yield f"\nCaption an image:\n{start} {shlex.quote(str(root / MODELS / best.name))}"


def _rows(encoders: dict[str, Any]) -> dict[str, dict[str, float]]:
    return {f"{encoder} {model}": row for encoder, models in encoders.items() for model, row in models.items()}


def _example(dataset: str, root: Path) -> str:
    """A test image, on a machine that has the images."""
    ingested = DATASETS / dataset
    if not (ingested / "images.csv").exists() or not (RAW / dataset).exists():
        return "IMAGE"
    test = read_splits(ingested / "splits.json")["test"]
    return str(
        root / RAW / dataset / next(path for name, path in read_image_list(ingested / "images.csv") if name in test)
    )
