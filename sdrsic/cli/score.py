import json
from pathlib import Path
from typing import Annotated

import typer

from sdrsic.cli import options


def score(
    predictions: Annotated[
        Path, typer.Argument(metavar="PREDICTIONS", help="A caption per image: COCO results, or any table.")
    ],
    references: Annotated[Path, typer.Argument(metavar="REFERENCES", help="An annotation file or a dataset folder.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
    semantic: Annotated[bool, typer.Option("--semantic", help="Also compare meaning, with a small model.")] = False,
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
    from sdrsic.data.annotations import load_annotations
    from sdrsic.data.predictions import match_entries, read_results, unscored
    from sdrsic.data.reading import ReadOptions
    from sdrsic.data.tokenizer import tokenize
    from sdrsic.metrics.base import NO_JAVA, STANDARD, TITLES
    from sdrsic.metrics.scorer import Scorer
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
    with Scorer(TITLES if semantic else STANDARD) as scorer:
        annotated = load_annotations(references, ReadOptions(**flags), but=[predictions])
        captions = read_results(predictions, {entry.name for entry in annotated.entries})
        entries = match_entries(list(captions), annotated.entries, references)
        truth = [list(map(tokenize, entry.captions)) for entry in entries]
        scores = scorer.score(list(map(tokenize, captions.values())), truth)

    print(json.dumps(scores, indent=2) if as_json else score_table({f"{len(entries):,} scored": scores}))
    for problem in annotated.problems:
        if problem.kind != "wordless_captions":  # these are scored as they are
            say(f"In the references, {problem}")
    for problem in unscored(entries, annotated.entries):
        say(str(problem))
    if len(entries) == 1:
        say("CIDEr weighs words by their rarity among the scored images, so for a single image it is 0.")
    if "meteor" not in scores:
        say(f"{NO_JAVA}.")
