"""The report: one HTML page that holds all that it shows, and its tables as Markdown, LaTeX and CSV."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from sdrsic.data.thumbnails import Thumbnails, read_thumbnails
from sdrsic.formats.dataset import Captions, read_captions
from sdrsic.metrics.significance import LEVEL
from sdrsic.report.charts import gain_bars, guidance_charts, training_charts
from sdrsic.report.confidence import confidence_charts, confidence_table
from sdrsic.report.exports import PREAMBLE, csv, latex, markdown
from sdrsic.report.gallery import gallery_of
from sdrsic.report.results import DatasetResults, Result, read_dataset, require_inputs
from sdrsic.report.standalone import ASSETS, render_page
from sdrsic.report.tables import Table, tables_of
from sdrsic.runtime.files import read_json, write_text
from sdrsic.runtime.progress import say
from sdrsic.workspace.grid import DEMO_DATASET, Grid
from sdrsic.workspace.paths import DATASETS, REPORT, SUMMARIES, THUMBNAILS

MEANINGLESS = "The demo's data is generated, so these scores are meaningless: they only show that the pipeline runs."


class Sample(NamedTuple):
    """This is a training image that the page shows with its captions."""

    name: str
    picture: str | None
    captions: Counter[str]
    summaries: dict[str, str]  # by corpus


class Exported(NamedTuple):
    """This is a table together with its text in each format."""

    table: Table
    stem: str  # of their files
    markdown: str
    latex: str
    csv: str


def write_report(grid: Grid, metrics: Collection[str], recall: Collection[str], root: Path) -> None:
    """Write the report of the workspace at ``root``. ``recall`` names the models whose search by words is scored."""
    require_inputs(grid, root)
    folder, names = root / REPORT, dict.fromkeys(run.dataset for run in grid.runs())
    datasets = [_article(read_dataset(grid, name, metrics, root), recall, root) for name in names]
    title = f"Captioning report: {', '.join(names)}"
    values = {"title": title, "datasets": datasets, "preamble": PREAMBLE, "level": LEVEL}
    scripts = [ASSETS / "gallery.js", ASSETS / "layout.js"]
    write_text(folder / "index.html", render_page(ASSETS / "report.html", [ASSETS / "report.css"], scripts, values))

    tables = [table for one in datasets for table in one["tables"].values()]
    write_text(folder / "tables.md", "\n".join(table.markdown for table in tables))
    floats = ("\n".join(table.latex for table in one["tables"].values()) for one in datasets)
    write_text(folder / "tables.tex", f"{PREAMBLE}\n\n" + "\n\\clearpage\n\n".join(floats))  # LaTeX holds only so many
    for table in tables:
        write_text(folder / "tables" / f"{table.stem}.csv", table.csv)
    say(f"Wrote {folder / 'index.html'}, and its tables as Markdown, LaTeX and CSV.")


def _article(dataset: DatasetResults, recall: Collection[str], root: Path) -> dict[str, Any]:
    """Return all that assets/report.html shows of one dataset."""
    name, results = dataset.name, dataset.results
    captions = read_captions(root / DATASETS / name / "captions.json")
    thumbnails = read_thumbnails(root / THUMBNAILS / f"{name}.json")
    warnings = [MEANINGLESS] if name == DEMO_DATASET else []
    tables = tables_of(dataset, recall) | {"confidence": confidence_table(results)}
    scored = [seed.scored for result in results for seed in result.seeds]
    return {
        "name": name,
        "warnings": warnings,
        "results": results,
        "tables": {key: _export(table, key, dataset, warnings) for key, table in tables.items() if table.groups},
        "signatures": dict.fromkeys(text for run in scored for text in run.signatures.values()),
        "gains": gain_bars(results) if len(results) > 1 else None,
        "confidence": confidence_charts(results),
        "curves": training_charts(results),
        "guidance": guidance_charts(results),
        "audit": dataset.audit,
        "samples": _samples(results, captions, thumbnails, root),
        "gallery": gallery_of(results, captions, thumbnails),
        "attends": any(run.attention for run in scored),
        "pictures": sum(map(bool, thumbnails["test"].values())),
    }


def _export(table: Table, key: str, dataset: DatasetResults, warnings: list[str]) -> Exported:
    """Give a table the caveats of its models. Its exports also name the dataset and carry the page's warnings."""
    labels, stem = {line.label for line in table.lines}, f"{dataset.name}-{key}"
    caveats = dict.fromkeys(text for result in dataset.results if result.title in labels for text in result.caveats)
    table = table._replace(notes=[*caveats, *table.notes])
    alone = table._replace(title=f"{dataset.name}: {table.title}", notes=warnings + table.notes)
    return Exported(table, stem, markdown(alone), latex(alone, f"tab:{stem}"), csv(alone, dataset.name))


def _samples(results: list[Result], captions: Captions, thumbnails: Thumbnails, root: Path) -> list[Sample]:
    """Return some training images, with the summaries that guided a model."""
    runs = [result.seeds[0].run for result in results]
    folders = {run.corpus: root / SUMMARIES / f"{run.dataset}-{run.corpus}" for run in runs if run.corpus}
    summaries = {corpus: read_json(folder / "summaries.json")["summaries"] for corpus, folder in folders.items()}
    return [
        Sample(name, picture, Counter(captions[name]), {corpus: texts[name] for corpus, texts in summaries.items()})
        for name, picture in thumbnails["train"].items()
    ]
