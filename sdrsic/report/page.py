"""The report: one HTML page that holds all that it shows, and its tables as Markdown, LaTeX and CSV."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from sdrsic.data.thumbnails import Thumbnails, read_thumbnails
from sdrsic.formats.dataset import Captions, read_captions
from sdrsic.report.charts import gain_bars, log_charts
from sdrsic.report.confidence import confidence_charts, confidence_table
from sdrsic.report.exports import PREAMBLE, csv, latex, markdown
from sdrsic.report.gallery import gallery_of
from sdrsic.report.results import Result, require_inputs, results_of
from sdrsic.report.standalone import ASSETS, render_page
from sdrsic.report.tables import Table, tables_of
from sdrsic.runtime.files import read_json, write_text
from sdrsic.runtime.progress import say
from sdrsic.workspace.grid import DEMO_DATASET, Grid
from sdrsic.workspace.paths import DATASETS, SUMMARIES, THUMBNAILS

MEANINGLESS = "The demo's data is generated, so these scores are meaningless: they only show that the pipeline runs."
CURVES = {"val_cider": "Validation CIDEr", "loss": "Training loss"}
GUIDANCE = {"alpha": "Mean \N{GREEK SMALL LETTER ALPHA}", "guided_words": "Guided words, %"}


class Sample(NamedTuple):
    """A training image, with its captions."""

    name: str
    picture: str | None
    captions: Counter[str]
    summaries: dict[str, str]  # by corpus


class Shown(NamedTuple):
    """A table, and its exports."""

    table: Table
    stem: str  # of their files
    markdown: str
    latex: str
    csv: str


def write_report(grid: Grid, metrics: Collection[str], recall: Collection[str], folder: Path) -> None:
    """``recall`` names the models whose search by words is scored."""
    require_inputs(grid)
    names = dict.fromkeys(run.dataset for run in grid.runs())
    datasets = [_dataset(grid, name, metrics, recall) for name in names]
    values = {"title": f"Captioning report: {', '.join(names)}", "datasets": datasets, "preamble": PREAMBLE}
    scripts = [ASSETS / "gallery.js", ASSETS / "tables.js"]
    write_text(folder / "index.html", render_page(ASSETS / "report.html", [ASSETS / "report.css"], scripts, values))

    tables = [shown for one in datasets for shown in one["tables"].values()]
    write_text(folder / "tables.md", "\n".join(shown.markdown for shown in tables))
    floats = ("\n".join(shown.latex for shown in one["tables"].values()) for one in datasets)
    write_text(folder / "tables.tex", f"{PREAMBLE}\n\n" + "\n\\clearpage\n\n".join(floats))  # LaTeX holds only so many
    for shown in tables:
        write_text(folder / "tables" / f"{shown.stem}.csv", shown.csv)
    say(f"Wrote {folder / 'index.html'}, and its tables as Markdown, LaTeX and CSV.")


def _dataset(grid: Grid, name: str, metrics: Collection[str], recall: Collection[str]) -> dict[str, Any]:
    """All that assets/report.html shows of one dataset."""
    results = results_of(grid, name, metrics)
    captions = read_captions(DATASETS / name / "captions.json")
    thumbnails = read_thumbnails(THUMBNAILS / f"{name}.json")
    warnings = [MEANINGLESS] if name == DEMO_DATASET else []
    tables = tables_of(name, results, metrics, recall) | {"confidence": confidence_table(results)}
    return {
        "name": name,
        "warnings": warnings,
        "results": results,
        "tables": {key: _shown(table, name, key, warnings) for key, table in tables.items() if table.groups},
        "signatures": dict.fromkeys(text for one in results for run in one.scored for text in run.signatures.values()),
        "gains": gain_bars(results) if len(results) > 1 else None,
        "confidence": confidence_charts(results),
        "curves": log_charts(results, "curves", "epoch", CURVES),
        "guidance": log_charts(results, "guidance", "step", GUIDANCE),
        "audit": read_json(DATASETS / name / "audit.json"),
        "samples": _samples(name, results, captions, thumbnails),
        "gallery": gallery_of(results, captions, thumbnails),
        "attends": any(result.scored[0].attention for result in results),
        "pictures": sum(map(bool, thumbnails["test"].values())),
    }


def _shown(table: Table, dataset: str, key: str, warnings: list[str]) -> Shown:
    """Away from the page, a table must name its dataset and carry its warnings."""
    alone, stem = table._replace(title=f"{dataset}: {table.title}", notes=warnings + table.notes), f"{dataset}-{key}"
    return Shown(table, stem, markdown(alone), latex(alone, f"tab:{stem}"), csv(alone, dataset))


def _samples(dataset: str, results: list[Result], captions: Captions, thumbnails: Thumbnails) -> list[Sample]:
    """Training images, with the summaries that guided a model."""
    corpora = dict.fromkeys(run.corpus for result in results for run in result.runs if run.corpus)
    summaries = {name: read_json(SUMMARIES / f"{dataset}-{name}" / "summaries.json")["summaries"] for name in corpora}
    return [
        Sample(name, picture, Counter(captions[name]), {corpus: texts[name] for corpus, texts in summaries.items()})
        for name, picture in thumbnails["train"].items()
    ]
