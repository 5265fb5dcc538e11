"""Scoring captions against references, and comparing two models' scores."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sdrsic.api.arguments import Place, without_none
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.progress import say

if TYPE_CHECKING:
    from sdrsic.data.predictions import References
    from sdrsic.metrics.scorer import Scorer

ByImage = Mapping[Any, str | Sequence[str]]


def score(
    predictions: Place | ByImage,
    references: Place | ByImage,
    *,
    split: str | None = None,
    metrics: str | Sequence[str] | None = None,
    semantic: bool = False,
    images: Place | None = None,
    prediction_column: str | None = None,
    workspace: Place = ".",
    **reading: Any,
) -> dict[str, Any]:
    """Return scores, by name, for the images that ``predictions`` has.

    Each side is a path, or a dict from an image to its caption or its references. Each score is a float whose
    ``signature`` says how it was made.

    ``metrics`` names the scores: by default BLEU, METEOR, ROUGE-L and CIDEr, ×100. ``semantic`` adds that metric, and
    METEOR is left out if there is no Java. A metric of your own is the file scorers/NAME.py in ``workspace``.
    ``image_text`` reads the folder ``images``, which is by default that of the references.

    If the images lie in several splits of the references, each split is scored apart, and the result is a dict of
    scores for each, as in ``result["test"]["cider"]``. ``split`` picks ``train``, ``val`` or ``test`` alone, or mixes
    them with ``all``.

    ``prediction_column`` names the predictions in a table that has other captions too. ``reading`` takes the settings
    that say how to read a file of references, such as ``image_column``.
    """
    from sdrsic.data.predictions import match_predictions
    from sdrsic.metrics.names import STANDARD
    from sdrsic.report.comparison import by_split

    root, split, found = Path(workspace), _split_name(split), {}
    names = [*(_asked(metrics, root) or STANDARD), *["semantic"] * semantic]
    truth = _references(references, split, reading, [predictions], "score()")
    with _scorer(names, root, truth, images) as scorer:
        matched = match_predictions(predictions, truth, column=prediction_column)
        pairs = dict(zip(matched.images, zip(matched.captions, matched.references, strict=True), strict=True))
        for part, members in by_split(matched.images, truth, split).items():
            captions, texts = zip(*(pairs[image] for image in members), strict=True)
            found[part] = scorer.score(captions, texts, members)
    for note in matched.notes:
        say(note)
    _report_absent(names, [name for scores in found.values() for name in scores])
    return found if len(found) > 1 else found[part]


def compare(
    a: Place,
    b: Place,
    *,
    references: Place | ByImage | None = None,
    split: str | None = None,
    metrics: str | Sequence[str] | None = None,
    images: Place | None = None,
    prediction_columns: Sequence[str] = (),
    workspace: Place = ".",
    **reading: Any,
) -> dict[str, Any]:
    """Say whether ``b`` scores better than ``a``, with intervals from a paired bootstrap over images and seeds.

    They are two models of the ``workspace``, or two files of predictions. Models are compared on the test split,
    unless ``split`` is ``val``. Files are compared against ``references``, by default the workspace's. Their splits,
    ``split`` and ``reading`` work as in ``score``. ``prediction_columns`` names the column of both files, or of each.

    ``metrics`` and ``images`` work as in ``score``. Without ``references``, the default metrics are the workspace's,
    and ``image_text`` reads its cached features.

    The result's ``metrics`` hold, for each metric, the scores ``a`` and ``b``, their ``difference``, its interval from
    ``low`` to ``high``, its ``p`` and whether it is ``significant``, with its ``title`` and ``lower_is_better``.
    """
    from sdrsic.formats.dataset import HELD_OUT
    from sdrsic.metrics.names import STANDARD, parse_metrics
    from sdrsic.report.comparison import (
        compare_files,
        compare_runs,
        workspace_dataset,
        workspace_references,
        workspace_scorer,
    )
    from sdrsic.report.results import find_pair
    from sdrsic.runtime.params import param
    from sdrsic.workspace.grid import Grid

    root, first, second, split = Path(workspace), Path(a), Path(b), _split_name(split)
    if without_none(**reading, images=images) and not references:
        raise SdrsicError("--images and the options that say how to read a file are for --references. Give that too.")

    def chosen() -> Sequence[str]:
        return _asked(metrics, root) or (STANDARD if references else parse_metrics(param("metrics", root=root), root))

    if references or prediction_columns or any(path.is_file() or path.suffix for path in (first, second)):
        if absent := [path for path in (first, second) if not path.is_file()]:
            raise SdrsicError(f"{absent[0]} is not a file. Give two files of predictions, or two models of the grid.")
        if references:
            truth = _references(references, split, reading, [a, b], "compare()")
            scorer = _scorer(names := chosen(), root, truth, images)
        else:
            dataset = workspace_dataset(root, first)
            truth, scorer = workspace_references(root, dataset), workspace_scorer(root, dataset, names := chosen())
        with scorer:
            found = compare_files(first, second, truth, scorer, prediction_columns, split)
    elif (split := split or "test") in HELD_OUT:
        pair = find_pair(Grid.read(root), first.name, second.name)
        found = {split: compare_runs(*pair, names := chosen(), split, root)}
    else:
        raise SdrsicError(f"--split is {split}, but the grid's models caption only val and test. Choose one of those.")
    _report_absent(names, [name for comparison in found.values() for name in comparison.scores])
    plain = {part: comparison.as_json() for part, comparison in found.items()}
    return plain if len(plain) > 1 else next(iter(plain.values()))


def _asked(metrics: str | Sequence[str] | None, root: Path) -> list[str]:
    """Return the metrics that the caller names, if any. One text may name several, with commas between them."""
    from sdrsic.metrics.names import parse_metrics

    if metrics is None:
        return []
    texts = [metrics] if isinstance(metrics, str) else metrics
    return parse_metrics([name for text in texts for name in str(text).replace(",", " ").split()], root, "--metrics")


def _scorer(names: Sequence[str], root: Path, truth: "References", images: Place | None) -> "Scorer":
    """Return a scorer that knows the references' tags and, for `image_text`, where their images are."""
    from sdrsic.metrics.scorer import Scorer

    if "image_text" not in names:
        if images:
            raise SdrsicError("Only the `image_text` metric reads --images. Add it to --metrics.")
        return Scorer(names, root, truth.tags)
    files = truth.image_finder(Path(images) if images else None)
    from sdrsic.metrics.image_text import ImageText

    return Scorer(names, root, truth.tags, ImageText.from_files(files))


def _report_absent(asked: Sequence[str], scored: Sequence[str]) -> None:
    from sdrsic.metrics.names import NO_JAVA

    if "meteor" in asked and "meteor" not in scored:
        say(f"{NO_JAVA}.")
    if not scored:
        raise SdrsicError("None of the metrics can be computed here. Choose others with --metrics.")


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
