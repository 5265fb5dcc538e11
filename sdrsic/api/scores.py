"""Scoring captions against references."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sdrsic.api.arguments import Place, without_none
from sdrsic.runtime.progress import say

if TYPE_CHECKING:
    from sdrsic.metrics.base import Score

ByImage = Mapping[Any, str | Sequence[str]]


def score(
    predictions: Place | ByImage,
    references: Place | ByImage,
    *,
    semantic: bool = False,
    prediction_column: str | None = None,
    **reading: Any,
) -> dict[str, "Score"]:
    """BLEU, METEOR, ROUGE-L and CIDEr ×100, by name, of the images that ``predictions`` has.

    Each side is a path, or a dict from an image to its caption or its references. Each score is a float whose
    ``signature`` says how it was made. ``semantic`` adds that metric; METEOR is left out if there is no Java.
    ``prediction_column`` names the predictions in a table that has other captions too.
    ``reading`` takes the settings that say how to read a file of references, such as ``image_column``.
    """
    from sdrsic.data.predictions import match_predictions
    from sdrsic.data.reading import ReadOptions
    from sdrsic.metrics.base import NO_JAVA, STANDARD, TITLES
    from sdrsic.metrics.scorer import Scorer

    options = ReadOptions.parse(without_none(**reading), "", Path("score()"))
    with Scorer(TITLES if semantic else STANDARD) as scorer:
        matched = match_predictions(predictions, references, options, prediction_column)
        scores = scorer.score(matched.captions, matched.references)
    for note in matched.notes + [f"{NO_JAVA}."] * ("meteor" not in scores):
        say(note)
    return scores
