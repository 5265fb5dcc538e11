"""The report: one HTML page that holds all that it shows, and its tables as Markdown and LaTeX."""

import base64
import hashlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from sdrsic.core.files import read_json, write_text
from sdrsic.datasets.tables import read_captions
from sdrsic.grid import DEMO_DATASET, Grid
from sdrsic.paths import DATASETS, METRICS, THUMBNAILS
from sdrsic.report import charts
from sdrsic.report.exports import latex, markdown
from sdrsic.report.gallery import gallery, samples
from sdrsic.report.inputs import read_rows
from sdrsic.report.published import ASSETS
from sdrsic.report.results import results_of
from sdrsic.report.tables import tables_of
from sdrsic.report.thumbnails import read_thumbnails

MEANINGLESS = "The demo's data is generated, so these scores are meaningless: they only show that the pipeline runs."
CURVES = {"val_cider": "Validation CIDEr", "loss": "Training loss"}
TUNING = {"val_cider": "Validation CIDEr in self-critical tuning"}
GUIDANCE = {"alpha": "Mean \N{GREEK SMALL LETTER ALPHA}", "guided_words": "Guided words, %"}


def write_report(grid: Grid, metrics: Collection[str], folder: Path) -> None:
    scored = dict.fromkeys(run.dataset for run in grid.runs())
    datasets = [_dataset(grid, name, metrics) for name in scored]
    environment = Environment(
        loader=FileSystemLoader(ASSETS),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters["count"] = "{:,}".format
    style, script = ((ASSETS / name).read_text(encoding="utf-8") for name in ("report.css", "gallery.js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()  # the only script that may run
    page = environment.get_template("page.html").render(datasets=datasets, style=style, script=script, digest=digest)
    write_text(folder / "index.html", page + "\n")

    tables = [
        table._replace(title=f"{one['name']}: {table.title}", notes=one["warnings"] + table.notes)
        for one in datasets
        for table in one["tables"].values()
    ]
    write_text(folder / "tables.md", markdown(tables))
    write_text(folder / "tables.tex", latex(tables))


def _dataset(grid: Grid, name: str, metrics: Collection[str]) -> dict[str, Any]:
    results = results_of(grid, name, metrics)
    captions = read_captions(DATASETS / name / "captions.json")
    thumbnails = read_thumbnails(THUMBNAILS / f"{name}.json")
    topics = read_rows(METRICS / "topics" / f"{name}.csv")
    return {
        "name": name,
        "warnings": [MEANINGLESS] if name == DEMO_DATASET else [],
        "results": results,
        "tables": tables_of(name, results, metrics),
        "gains": charts.gain_bars(results),
        "curves": charts.run_charts(results, METRICS / "curves", "epoch", CURVES)
        + charts.run_charts(results, METRICS / "tuning", "epoch", TUNING, grid.models.tuned),
        "guidance": charts.run_charts(results, METRICS / "guidance", "step", GUIDANCE),
        "topics": sorted(topics, key=lambda row: -int(row["captions"])),
        "audit": read_json(DATASETS / name / "audit.json"),
        "samples": samples(name, results, captions, thumbnails),
        "gallery": gallery(results, captions, thumbnails),
        "attends": any(result.scored[0].attention for result in results),
        "pictures": sum(map(bool, thumbnails["test"].values())),
    }
