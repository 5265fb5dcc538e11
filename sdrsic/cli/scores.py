"""The commands that score captions, and compare two models'."""

import json
from collections.abc import Collection
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sdrsic.api import scores as api
from sdrsic.cli import options
from sdrsic.runtime.errors import SdrsicError

if TYPE_CHECKING:
    from sdrsic.data.predictions import References


class Split(StrEnum):
    val = "val"
    eval = "eval"
    test = "test"


def score(
    predictions: Annotated[
        Path, typer.Argument(metavar="PREDICTIONS", help="A caption per image: COCO results, or any table.")
    ],
    references: Annotated[Path, typer.Argument(metavar="REFERENCES", help="An annotation file or a dataset folder.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
    semantic: Annotated[bool, typer.Option("--semantic", help="Also compare meaning, with a small model.")] = False,
    signatures: Annotated[bool, typer.Option("--signatures", help="Say how each score was made.")] = False,
    prediction_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The column of PREDICTIONS to score, if it has other captions.")
    ] = None,
    annotations: options.Annotations = None,
    image_column: options.ImageColumn = None,
    caption_columns: options.CaptionColumns = None,
    caption_separator: options.CaptionSeparator = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
) -> None:
    """Score captions against reference captions.

    The images that PREDICTIONS lists are scored, by BLEU, METEOR, ROUGE-L and CIDEr. The options that say how to read
    a file are for REFERENCES.
    """
    from sdrsic.data.reading import ReadOptions
    from sdrsic.report.terminal import score_table
    from sdrsic.runtime.progress import say

    flags = options.given(
        ReadOptions,
        annotations=annotations,
        image_column=image_column,
        caption_columns=caption_columns,
        caption_separator=caption_separator,
        sheet=sheet,
        encoding=encoding,
    )
    scores = api.score(predictions, references, semantic=semantic, prediction_column=prediction_column, **flags)
    print(json.dumps(scores, indent=2) if as_json else score_table({f"{scores['cider'].images:,} scored": scores}))
    if signatures:
        say("\n".join(found.signature for found in scores.values()))


def compare(
    a: Annotated[str, typer.Argument(metavar="A", help="The baseline: a model of the grid, or COCO results.")],
    b: Annotated[str, typer.Argument(metavar="B", help="What is compared with it.")],
    references: Annotated[
        Path | None, typer.Option(help="For files: an annotation file or a dataset folder. Default: the workspace's.")
    ] = None,
    split: Annotated[Split | None, typer.Option(help="For models: the split. Default: test.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
    prediction_columns: Annotated[
        list[str] | None,
        typer.Option(
            "--prediction-column", metavar="NAME", help="For files: the column to score. Twice: A's, then B's."
        ),
    ] = None,
    annotations: options.Annotations = None,
    image_column: options.ImageColumn = None,
    caption_columns: options.CaptionColumns = None,
    caption_separator: options.CaptionSeparator = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
) -> None:
    """Say whether B's captions score better than A's.

    Each metric's difference gets an interval, from a paired bootstrap over images and seeds. The options that say how
    to read a file are for --references.
    """
    from sdrsic.data.predictions import read_references
    from sdrsic.data.reading import SPLIT_WORDS, ReadOptions
    from sdrsic.formats.workspace import Grid
    from sdrsic.metrics.base import NO_JAVA, STANDARD, parse_metrics
    from sdrsic.report.comparison import compare_files, compare_runs
    from sdrsic.report.results import find_pair
    from sdrsic.runtime.params import param
    from sdrsic.runtime.progress import say

    flags = options.given(
        ReadOptions,
        annotations=annotations,
        image_column=image_column,
        caption_columns=caption_columns,
        caption_separator=caption_separator,
        sheet=sheet,
        encoding=encoding,
    )
    if flags and not references:
        raise SdrsicError("The options that say how to read a file are for --references. Give that too.")
    metrics: Collection[str] = STANDARD
    if references or prediction_columns or any(Path(name).is_file() or Path(name).suffix for name in (a, b)):
        if absent := [name for name in (a, b) if not Path(name).is_file()]:
            raise SdrsicError(f"{absent[0]} is not a file. Give two files of COCO results, or two models of the grid.")
        if split:
            raise SdrsicError("--split is for models of the grid. Files are compared on the images that they list.")
        if references:
            truth = read_references(references, ReadOptions(**flags), but=[Path(a), Path(b)])
        else:
            truth = _workspace_references(Path(a))
        result = compare_files(Path(a), Path(b), truth, prediction_columns or ())
    else:
        metrics = parse_metrics(param("metrics"))
        runs = find_pair(Grid.of(param("grid")), Path(a).name, Path(b).name)
        result = compare_runs(*runs, metrics, SPLIT_WORDS[split or "test"])

    print(json.dumps(result.as_json(), indent=2) if as_json else "\n".join(result.lines()))
    if "meteor" in metrics and "meteor" not in result.scores:
        say(f"{NO_JAVA}.")


def _workspace_references(results: Path) -> "References":
    """The captions of the grid's only dataset, or of the one whose run wrote these results."""
    from sdrsic.data.predictions import References
    from sdrsic.data.reading import Entry
    from sdrsic.formats.dataset import read_captions, read_splits
    from sdrsic.formats.workspace import DATASETS, Grid
    from sdrsic.runtime.params import PARAMS, param

    datasets = []
    if PARAMS.exists():
        grid = Grid.of(param("grid"))
        datasets = [run.dataset for run in grid.runs() if run.name == results.parent.name] or grid.datasets
    if len(datasets) != 1 or not (DATASETS / datasets[0] / "captions.json").exists():
        raise SdrsicError(f"Which references does {results} go with? Give them as --references ANNOTATIONS.")
    source = DATASETS / datasets[0] / "captions.json"
    captions, splits = read_captions(source), read_splits(source.with_name("splits.json"))
    entries = [
        Entry(name, number, split, captions[name])
        for split, images in splits.items()
        for name, number in images.items()
    ]
    return References(str(source), entries, [])
