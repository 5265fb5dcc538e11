import json
from pathlib import Path
from typing import Annotated

import typer


def score(
    predictions: Annotated[Path, typer.Argument(metavar="PREDICTIONS", help="COCO results: image_id and caption.")],
    references: Annotated[Path, typer.Argument(metavar="REFERENCES", help="An annotation file or a dataset folder.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
) -> None:
    """Score captions against reference captions.

    The images that PREDICTIONS lists are scored, by BLEU, METEOR, ROUGE-L and CIDEr.
    """
    from sdrsic.datasets.layouts import read_annotations
    from sdrsic.report.table import score_table
    from sdrsic.runtime import say
    from sdrsic.scoring.names import NO_JAVA
    from sdrsic.scoring.results import match_entries, read_results
    from sdrsic.scoring.scorer import Scorer
    from sdrsic.text.tokenizer import tokenize

    with Scorer() as scorer:
        annotated = read_annotations(references)
        captions = read_results(predictions, {entry.name for entry in annotated})
        entries = match_entries(list(captions), annotated, references)
        truth = [list(map(tokenize, entry.captions)) for entry in entries]
        scores = scorer.score(list(map(tokenize, captions.values())), truth)

    print(json.dumps(scores, indent=2) if as_json else score_table({f"{len(entries):,} scored": scores}))
    splits = {entry.split for entry in entries}
    if left_out := sum(entry.split in splits for entry in annotated) - len(entries):
        named = " and ".join(sorted(filter(None, splits))) or "annotated"
        say(f"{left_out:,} {named} images have no prediction and were not scored.")
    if len(entries) == 1:
        say("CIDEr weighs words by their rarity among the scored images, so for a single image it is 0.")
    if "meteor" not in scores:
        say(f"{NO_JAVA}.")
