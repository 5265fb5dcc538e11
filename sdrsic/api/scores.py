"""Scoring captions against references, and comparing two models' scores."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sdrsic.api.arguments import Place, without_none
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.progress import say

if TYPE_CHECKING:
    from sdrsic.data.predictions import References

ByImage = Mapping[Any, str | Sequence[str]]


def score(
    predictions: Place | ByImage,
    references: Place | ByImage,
    *,
    split: str | None = None,
    semantic: bool = False,
    prediction_column: str | None = None,
    **reading: Any,
) -> dict[str, Any]:
    """Return BLEU, METEOR, ROUGE-L and CIDEr ×100, by name, for the images that ``predictions`` has.

    Each side is a path, or a dict from an image to its caption or its references. Each score is a float whose
    ``signature`` says how it was made. ``semantic`` adds that metric. METEOR is left out if there is no Java.

    If the images lie in several splits of the references, each split is scored apart, and the result is a dict of
    scores for each, as in ``result["test"]["cider"]``. ``split`` picks ``train``, ``val`` or ``test`` alone, or mixes
    them with ``all``.

    ``prediction_column`` names the predictions in a table that has other captions too. ``reading`` takes the settings
    that say how to read a file of references, such as ``image_column``.
    """
    from sdrsic.data.predictions import match_predictions
    from sdrsic.metrics.names import NO_JAVA, STANDARD, TEXT_ONLY
    from sdrsic.metrics.scorer import Scorer
    from sdrsic.report.comparison import by_split

    split, found = _split_name(split), {}
    with Scorer(TEXT_ONLY if semantic else STANDARD) as scorer:
        truth = _references(references, split, reading, [predictions], "score()")
        matched = match_predictions(predictions, truth, column=prediction_column)
        pairs = dict(zip(matched.images, zip(matched.captions, matched.references, strict=True), strict=True))
        for part, images in by_split(matched.images, truth, split).items():
            found[part] = scores = scorer.score([pairs[one][0] for one in images], [pairs[one][1] for one in images])
    for note in matched.notes + [f"{NO_JAVA}."] * ("meteor" not in scores):
        say(note)
    return found if len(found) > 1 else scores


def compare(
    a: Place,
    b: Place,
    *,
    references: Place | ByImage | None = None,
    split: str | None = None,
    prediction_columns: Sequence[str] = (),
    workspace: Place = ".",
    **reading: Any,
) -> dict[str, Any]:
    """Say whether ``b`` scores better than ``a``, with intervals from a paired bootstrap over images and seeds.

    They are two models of the ``workspace``, or two files of predictions. Models are compared on the test split,
    unless ``split`` is ``val``. Files are compared against ``references``, by default the workspace's. Their splits,
    ``split`` and ``reading`` work as in ``score``. ``prediction_columns`` names the column of both files, or of each.

    The result's ``metrics`` hold, for each metric, the scores ``a`` and ``b``, their ``difference``, its interval from
    ``low`` to ``high``, its ``p`` and whether it is ``significant``.
    """
    from sdrsic.formats.dataset import HELD_OUT
    from sdrsic.metrics.names import NO_JAVA, STANDARD, parse_metrics
    from sdrsic.report.comparison import compare_files, compare_runs, workspace_references
    from sdrsic.report.results import find_pair
    from sdrsic.runtime.params import param
    from sdrsic.workspace.grid import Grid

    root, first, second, split = Path(workspace), Path(a), Path(b), _split_name(split)
    if without_none(**reading) and not references:
        raise SdrsicError("The options that say how to read a file are for --references. Give that too.")
    metrics: Collection[str] = STANDARD
    if references or prediction_columns or any(path.is_file() or path.suffix for path in (first, second)):
        if absent := [path for path in (first, second) if not path.is_file()]:
            raise SdrsicError(f"{absent[0]} is not a file. Give two files of predictions, or two models of the grid.")
        truth = (
            _references(references, split, reading, [a, b], "compare()")
            if references
            else workspace_references(root, first)
        )
        found = compare_files(first, second, truth, prediction_columns, split)
    elif (split := split or "test") in HELD_OUT:
        metrics = parse_metrics(param("metrics", root=root))
        found = {split: compare_runs(*find_pair(Grid.read(root), first.name, second.name), metrics, split, root)}
    else:
        raise SdrsicError(f"--split is {split}, but the grid's models caption only val and test. Choose one of those.")
    plain = {part: comparison.as_json() for part, comparison in found.items()}
    one = next(iter(plain.values()))
    if "meteor" in metrics and "meteor" not in one["metrics"]:
        say(f"{NO_JAVA}.")
    return plain if len(plain) > 1 else one


def _split_name(given: str | None) -> str | None:
    """Return the usual name of a split. A reader's error advises `--split new`, which here means to ignore splits."""
    from sdrsic.data.captions.entries import SPLIT_WORDS

    names = SPLIT_WORDS | {"all": "all", "new": "all"}
    if given is not None and str(given).lower() not in names:
        raise SdrsicError(f"--split is {given!r}: it should be train, val, test or all.")
    return given and names[given.lower()]


def _references(
    given: Place | ByImage, split: str | None, reading: dict[str, Any], predictions: Sequence[object], caller: str
) -> "References":
    """Read the references, passing over the files of ``predictions`` if they lie in the same folder."""
    from sdrsic.data.captions.entries import ReadOptions
    from sdrsic.data.predictions import read_references

    unsplit = {"split": "new"} if split == "all" and not isinstance(given, Mapping) else {}
    options = ReadOptions.parse(without_none(**reading) | unsplit, "", Path(caller))
    return read_references(given, options, [Path(one) for one in predictions if isinstance(one, str | os.PathLike)])
