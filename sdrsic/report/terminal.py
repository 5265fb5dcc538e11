"""The tables of scores that the terminal shows, and the text with which a run of the pipeline ends."""

import io
import os
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from sdrsic.formats.dataset import read_image_list, read_splits
from sdrsic.metrics.names import DIAGNOSTIC_TITLES, NO_JAVA, TITLES, TOPIC_TITLES
from sdrsic.report.results import heading_of, read_info, read_summary, score_decimals, transfer_caveats
from sdrsic.runtime.progress import DEFERRED
from sdrsic.workspace.grid import DEMO_DATASET, Grid, Run
from sdrsic.workspace.paths import DATASETS, MODELS, RAW, REPORT, image_folder

BY_TOPIC = {name: TITLES[name] for name in ("bleu4", "cider")} | TOPIC_TITLES
UNLIMITED = 1_000_000  # a width at which rich neither wraps nor cuts a row

Rows = Mapping[str, Mapping[str, float]]  # scores by the labels of their rows


def draw_table(columns: Sequence[Column], rows: Iterable[Sequence[str]]) -> str:
    """Return plain text that is the same in a terminal and in a pipe. Each row is one line, with its label first."""
    table = Table(Column(), *columns, box=None, padding=(0, 0, 0, 1), pad_edge=False)
    for row in rows:
        table.add_row(*(Text(" ".join(cell.splitlines())) for cell in row))
    text = io.StringIO()
    Console(file=text, width=UNLIMITED, force_terminal=False, force_jupyter=False, markup=False).print(table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def number_column(title: str) -> Column:
    return Column(title, justify="right", min_width=max(len(title), 7) + 1)


def score_table(rows: Rows, metrics: Mapping[str, str] = TITLES, spreads: Rows | None = None) -> str:
    """Return a line of scores for each label, with their ``spreads``. ``metrics`` gives the columns' titles by name."""
    columns, cells = [], []
    for name, title in metrics.items():
        if values := [row[name] for row in rows.values() if name in row]:
            form = f"z.{score_decimals(name, values)}f"
            columns.append(number_column(" ".join(title.split())))
            cells.append([f"{row[name]:{form}}" if name in row else "-" for row in rows.values()])
            if spread := {label: row[name] for label, row in (spreads or {}).items() if name in row}:
                columns.append(Column())
                cells.append([f"± {spread[label]:{form}}" if label in spread else "" for label in rows])
    return draw_table(columns, zip(rows, *cells, strict=True))


def print_closing(grid: Grid, metrics: Collection[str]) -> None:
    """Print the results under plain `dvc repro`, where only a stage can. `sdrsic repro` prints them itself."""
    if DEFERRED not in os.environ:
        print(*results_text(grid, metrics), sep="\n", end="\n\n")


def results_text(grid: Grid, metrics: Collection[str], command: str = "sdrsic", root: Path = Path()) -> Iterator[str]:
    """Yield the results of the workspace at ``root``, and a command to try next."""
    summary, spread, by_topic = (read_summary(name, root) for name in ("summary", "spread", "by_topic"))
    seeds = f"mean ± standard deviation of {len(grid.seeds)} seeds" if len(grid.seeds) > 1 else f"seed {grid.seeds[0]}"
    info, scored = read_info(grid, root), set(metrics)
    headings = {name: heading_of(one) for name, one in info.items()}
    for dataset, encoders in summary.items():
        note = " (generated data: these scores only show that the pipeline runs)" if dataset == DEMO_DATASET else ""
        rows, spreads = _rows(encoders), _rows(spread.get(dataset, {}))
        scored = scored.intersection(*rows.values())
        yield f"\n{dataset}, test split, {seeds}{note}\n{score_table(rows, headings, spreads)}"
        if any(info[name].lower_is_better for row in rows.values() for name in row if name in info):
            yield "\N{DOWNWARDS ARROW} means that lower is better."
        for transfer in grid.models.transfer:
            if transfer.test == dataset and any(transfer.label in models for models in encoders.values()):
                yield from transfer_caveats(transfer, root)
        yield "\nPercent of captions: distinct, copied from training, or broken off"
        yield score_table(rows, DIAGNOSTIC_TITLES)
        if grid.models.topic and (rows := _rows(by_topic.get(dataset, {}))):
            yield f"\nBy topic, with topic models given their references' topics\n{score_table(rows, BY_TOPIC)}"
    if "meteor" in metrics and "meteor" not in scored:
        stages = [f"{stage}_{family}" for stage in ("score", "by_topic") for family, names in grid.models if names]
        yield f"\n{NO_JAVA}, then run `{command} repro --force --downstream {' '.join(stages)}`."
    if (page := root / REPORT / "index.html").exists():
        yield f"\nIntervals, curves and every test caption are in the report:\n  {page}"

    if not (best := best_run(grid, root)):
        return
    start = f"  {command} caption {shlex.quote(_example(best.dataset, root))} --model"
    if topical := next((run for run in grid.trained_runs() if run.model in grid.models.topic), None):
        folder = shlex.quote(str(root / MODELS / topical.name))
        yield f"\nCaption an image once for each of its topics:\n{start} {folder} --topics"
    yield f"\nCaption an image:\n{start} {shlex.quote(str(root / MODELS / best.name))}"


def best_run(grid: Grid, root: Path) -> Run | None:
    """Return the first dataset's trained model that has the best CIDEr on validation."""
    validation = read_summary("validation", root)

    def cider(run: Run) -> float:
        return float(validation.get(run.dataset, {}).get(run.encoder, {}).get(grid.label(run), {}).get("cider", 0))

    trained = [run for run in grid.trained_runs() if run.dataset == grid.datasets[0]]
    return max(trained, key=cider, default=None)


def _rows(encoders: Mapping[str, Rows]) -> Rows:
    return {f"{encoder} {model}": row for encoder, models in encoders.items() for model, row in models.items()}


def _example(dataset: str, root: Path) -> str:
    """Return the path of a test image, or a placeholder on a machine that lacks the images."""
    ingested = root / DATASETS / dataset
    if not (ingested / "images.csv").exists() or not (root / RAW / dataset).exists():
        return "IMAGE"
    test = read_splits(ingested / "splits.json")["test"]
    return str(
        image_folder(dataset, root)
        / next(path for name, path in read_image_list(ingested / "images.csv") if name in test)
    )
