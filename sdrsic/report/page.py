"""The report: one HTML page that holds all that it shows, and its tables as Markdown and LaTeX."""

import base64
import hashlib
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from sdrsic.data.thumbnails import Thumbnails, read_thumbnails
from sdrsic.formats.dataset import Captions, read_captions
from sdrsic.formats.workspace import DATASETS, DEMO_DATASET, METRICS, SUMMARIES, THUMBNAILS, Grid
from sdrsic.report.charts import colours, gain_bars, run_charts
from sdrsic.report.results import Result, read_rows, require_inputs, results_of
from sdrsic.report.tables import ASSETS, latex, markdown, tables_of
from sdrsic.runtime.files import read_json, write_text
from sdrsic.runtime.progress import say

MEANINGLESS = "The demo's data is generated, so these scores are meaningless: they only show that the pipeline runs."
CURVES = {"val_cider": "Validation CIDEr", "loss": "Training loss"}
TUNING = {"val_cider": "Validation CIDEr in self-critical tuning"}
GUIDANCE = {"alpha": "Mean \N{GREEK SMALL LETTER ALPHA}", "guided_words": "Guided words, %"}


class Sample(NamedTuple):
    """A training image, with its captions."""

    name: str
    picture: str | None
    captions: Counter[str]
    summaries: dict[str, str]  # by corpus


def write_report(grid: Grid, metrics: Collection[str], folder: Path) -> None:
    require_inputs(grid)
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
    say(f"Wrote {folder / 'index.html'}, and its tables as Markdown and LaTeX.")


def _dataset(grid: Grid, name: str, metrics: Collection[str]) -> dict[str, Any]:
    """All that assets/page.html shows of one dataset."""
    results = results_of(grid, name, metrics)
    captions = read_captions(DATASETS / name / "captions.json")
    thumbnails = read_thumbnails(THUMBNAILS / f"{name}.json")
    topics = read_rows(path) if (path := METRICS / "topics" / f"{name}.csv").exists() else []
    return {
        "name": name,
        "warnings": [MEANINGLESS] if name == DEMO_DATASET else [],
        "results": results,
        "tables": tables_of(name, results, metrics),
        "signatures": dict.fromkeys(text for one in results for run in one.scored for text in run.signatures.values()),
        "gains": gain_bars(results),
        "curves": run_charts(results, METRICS / "curves", "epoch", CURVES)
        + run_charts(results, METRICS / "tuning", "epoch", TUNING, grid.models.tuned),
        "guidance": run_charts(results, METRICS / "guidance", "step", GUIDANCE),
        "topics": sorted(topics, key=lambda row: -int(row["captions"])),
        "audit": read_json(DATASETS / name / "audit.json"),
        "samples": _samples(name, results, captions, thumbnails),
        "gallery": _gallery(results, captions, thumbnails),
        "attends": any(result.scored[0].attention for result in results),
        "pictures": sum(map(bool, thumbnails["test"].values())),
    }


def _gallery(results: list[Result], references: Captions, thumbnails: Thumbnails) -> dict[str, Any]:
    """What assets/gallery.js draws. Captions repeat, so each is stored once, in ``texts``, and named by its place."""
    texts: dict[str, int] = {}

    def place(text: str) -> int:
        return texts.setdefault(text, len(texts))

    names, colour = list(results[0].scored[0].captions), colours(results)
    images = [
        {
            "name": name,
            "picture": thumbnails["test"].get(name),
            "references": [[place(text), count] for text, count in Counter(references[name]).items()],
        }
        for name in names
    ]
    models = [
        {
            "title": result.title,
            "colour": colour[result.label],
            "runs": [
                {
                    "seed": run.seed,
                    "captions": [place(scored.captions[name]) for name in names],
                    "cider": (100 * scored.statistics["cider"][:, 0]).round(1).tolist(),
                    "attention": scored.attention and [" ".join(scored.attention[name]) for name in names],
                }
                for run, scored in zip(result.runs, result.scored, strict=True)
            ],
        }
        for result in results
    ]
    return {"images": images, "models": models, "texts": list(texts)}


def _samples(dataset: str, results: list[Result], captions: Captions, thumbnails: Thumbnails) -> list[Sample]:
    """Training images, with the summaries that guided a model."""
    corpora = dict.fromkeys(run.corpus for result in results for run in result.runs if run.corpus)
    summaries = {name: read_json(SUMMARIES / f"{dataset}-{name}" / "summaries.json")["summaries"] for name in corpora}
    return [
        Sample(name, picture, Counter(captions[name]), {corpus: texts[name] for corpus, texts in summaries.items()})
        for name, picture in thumbnails["train"].items()
    ]
