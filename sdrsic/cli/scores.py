"""The commands that score captions, and compare two models'."""

import json
from pathlib import Path
from typing import Annotated

import typer

from sdrsic.api import scores as api
from sdrsic.cli import options
from sdrsic.runtime.progress import say

READING = ("annotations", "image_column", "caption_columns", "caption_separator", "sheet", "encoding")
ScoredSplit = Annotated[
    str | None, typer.Option(metavar="NAME", help="Use one split alone: train, val or test. `all` mixes them.")
]
Metrics = Annotated[
    list[str] | None,
    typer.Option(metavar="NAMES", help="The scores, such as cider,hallucinated,missed,image_text or one in scorers/."),
]
Images = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The images, for image_text. Default: the references' folder.")
]


def score(
    predictions: Annotated[
        Path, typer.Argument(metavar="PREDICTIONS", help="A caption per image: COCO results, or any table.")
    ],
    references: Annotated[Path, typer.Argument(metavar="REFERENCES", help="An annotation file or a dataset folder.")],
    split: ScoredSplit = None,
    metrics: Metrics = None,
    images: Images = None,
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

    The images that PREDICTIONS lists are scored, each split apart, by BLEU, METEOR, ROUGE-L and CIDEr unless --metrics
    names others. The options that say how to read a file are for REFERENCES.
    """
    reading = {name: value for name, value in locals().items() if name in READING}
    from sdrsic.data.captions.entries import ReadOptions
    from sdrsic.metrics.names import BUILT_IN
    from sdrsic.metrics.own import MetricFile
    from sdrsic.report.terminal import score_table

    flags = options.given(ReadOptions, **reading)
    found = api.score(
        predictions,
        references,
        split=split,
        metrics=metrics,
        semantic=semantic,
        images=images,
        prediction_column=prediction_column,
        **flags,
    )
    splits = {f"{name}, ": scores for name, scores in found.items() if isinstance(scores, dict)} or {"": found}
    scored = [(label, name, one) for label, scores in splits.items() for name, one in scores.items()]
    rows = {f"{label}{one.images:,} scored": splits[label] for label, _, one in scored}
    names = dict.fromkeys(name for _, name, _ in scored)
    info = {name: BUILT_IN.get(name) or MetricFile(name, Path()).info for name in names}
    titles = {name: one.title + " ↓" * one.lower_is_better for name, one in info.items()}
    print(json.dumps(found, indent=2) if as_json else score_table(rows, titles))
    if signatures:
        say("\n".join(dict.fromkeys(one.signature for _, _, one in scored)))


def compare(
    a: Annotated[str, typer.Argument(metavar="A", help="The baseline: a model of the grid, or COCO results.")],
    b: Annotated[str, typer.Argument(metavar="B", help="What is compared with it.")],
    references: Annotated[
        Path | None, typer.Option(help="For files: an annotation file or a dataset folder. Default: the workspace's.")
    ] = None,
    split: ScoredSplit = None,
    metrics: Metrics = None,
    images: Images = None,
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

    Each metric's difference gets an interval, from a paired bootstrap over images and seeds. Models are compared on the
    test split, and files on each split that they cover. The options that say how to read a file are for --references.
    """
    reading = {name: value for name, value in locals().items() if name in READING}
    from sdrsic.data.captions.entries import ReadOptions
    from sdrsic.report.comparison import comparison_lines

    flags = options.given(ReadOptions, **reading)
    found = api.compare(
        a,
        b,
        references=references,
        split=split,
        metrics=metrics,
        images=images,
        prediction_columns=prediction_columns or (),
        **flags,
    )
    splits = {"": found} if "metrics" in found else {f"Split: {name}\n": one for name, one in found.items()}
    tables = (heading + "\n".join(comparison_lines(one)) for heading, one in splits.items())
    print(json.dumps(found, indent=2) if as_json else "\n\n".join(tables))
