"""The Python interface, which the commands call. Each function imports what it needs, so scoring loads no torch."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.progress import say

if TYPE_CHECKING:
    from sdrsic.imagery.images import Source
    from sdrsic.inference.model import Model
    from sdrsic.metrics.base import Score

Place = str | os.PathLike[str]
FEW_IMAGES = 1000
MAP_BUDGET = 40.0  # megabytes

Scale = Sequence[float] | Literal["auto"]
ByImage = Mapping[Any, str | Sequence[str]]


def load(
    folder: Place | None = None,
    *,
    device: str | None = None,
    weights: Place | Sequence[Place] | None = None,
    bands: Sequence[int] | None = None,
    scale: Scale | None = None,
    nodata: float | None = None,
    beam: int | None = None,
    consensus: int | None = None,
) -> "Model":
    """Open a model folder, or by default the ready model.

    ``device`` is ``cpu``, ``cuda``, ``cuda:N`` or ``mps``; by default, the best there is. ``weights`` is a local
    copy of the encoder's weights, for when the hub is out of reach or the file that trained the model has moved.
    For joined networks it is a list, in their order.

    Images are read as the training images were, unless ``bands`` (red, green and blue, counted from 1), ``scale`` (the
    values of black and white, or ``auto`` to stretch each image by itself) or ``nodata`` says otherwise.

    The search is the model's own, unless ``beam`` asks for a beam search of that width, or ``consensus`` for the
    consensus of that many samples.
    """
    from sdrsic.formats.model_folder import model_folder
    from sdrsic.imagery.pixels import ImagerySettings
    from sdrsic.inference.model import open_model
    from sdrsic.runtime.devices import pick_device

    imagery = ImagerySettings.parse({"bands": bands, "scale": scale, "nodata": nodata}, "", Path("load()"))
    copies = [os.fspath(copy) for copy in ([weights] if isinstance(weights, str | os.PathLike) else weights or [])]
    return open_model(
        model_folder(folder or "ready"), pick_device(device), copies, imagery, _given(beam=beam, consensus=consensus)
    )


def train(
    path: Place,
    *,
    start: Place | None = None,
    workspace: Place | None = None,
    encoder: str | None = None,
    check_content: bool = False,
    bands: Sequence[int] | None = None,
    scale: Scale | None = None,
    nodata: float | None = None,
    **reading: Any,
) -> "Model":
    """Train the recommended model on a folder of captioned images. Call it again to resume, or after the data changes.

    ``start`` is ``ready`` or a model folder, to start from. If ``path`` is a table of that model's captions with their
    confidence, the rows that now differ are taken for corrections. A new model is compared with the one before it.

    The work is kept in ``workspace``, by default NAME-captioner after the folder. ``encoder`` names one in place of the
    recipe's. ``check_content`` reads every file again, to notice one that was replaced by another of its size and time.
    ``reading`` takes the other settings of a dataset, such as ``image_column`` or ``split``.

    It changes the process's working directory while it runs.
    """
    from sdrsic.data.dataset import DatasetSettings
    from sdrsic.formats.workspace import GATHERED, MODELS, Grid
    from sdrsic.report.comparison import compare_captions
    from sdrsic.report.terminal import best_run
    from sdrsic.runtime.params import param
    from sdrsic.workspace.corrections import Table
    from sdrsic.workspace.create import dataset_name, prepare_recipe
    from sdrsic.workspace.repro import train_and_score
    from sdrsic.workspace.retraining import Retraining, start_from
    from sdrsic.workspace.sources import add_source

    imagery = _given(bands=bands, scale=scale, nodata=nodata)
    settings = DatasetSettings.parse(_given(**reading, imagery=imagery or None), "", Path("train()"))
    if not Path(path).exists():
        raise SdrsicError(f"{path} does not exist. Give the folder that holds the dataset.")
    if start and encoder:
        raise SdrsicError("--from keeps that model's encoder. Leave out --encoder.")
    data, flags = Path(path).resolve(), settings.model_dump(exclude_unset=True)
    table = Table.at(data, settings) if start or data.is_file() else None
    first = load(start, **imagery) if start else None
    source = data if data.is_dir() or table else data.parent
    name = dataset_name(source.with_suffix("") if source.is_file() else source)
    home = Path(workspace or f"{name}-captioner")
    prepare_recipe(home, source, encoder)
    if table:
        data = (home / GATHERED / name).resolve()
        flags = table.gather(data, first)

    with contextlib.chdir(home):
        if first:
            start_from(first, calibrate=not (table and table.corrections))
        added = add_source(name, data, corpus=False, flags=flags)
        say(f"Added {name}: {added.holds}.")
        grid = Grid.of(param("grid"))
        retraining = Retraining(grid)
        if added.size < FEW_IMAGES and not retraining.starts:
            say("With so few images, starting from the ready model gives better captions: add --from ready.")
        train_and_score(added.size, check_content)
        if not (run := best_run(grid)):
            raise SdrsicError(f"The grid of {home} has no model to train. List one under grid.models.")
        model = load(MODELS / run.name)
        if both := retraining.old_and_new(run):
            say("\n".join(["", *compare_captions(*both, ("bleu4", "cider")).lines()]))
        if table:
            table.say_taken(model)
        return model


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

    options = ReadOptions.parse(_given(**reading), "", Path("score()"))
    with Scorer(TITLES if semantic else STANDARD) as scorer:
        matched = match_predictions(predictions, references, options, prediction_column)
        scores = scorer.score(matched.captions, matched.references)
    for note in matched.notes + [f"{NO_JAVA}."] * ("meteor" not in scores):
        say(note)
    return scores


def index(
    paths: Place | Sequence[Place],
    output: Place,
    *,
    model: Place | None = None,
    device: str | None = None,
    weights: Place | Sequence[Place] | None = None,
    tile: int | None = None,
    overlap: int | None = None,
    bands: Sequence[int] | None = None,
    scale: Scale | None = None,
    nodata: float | None = None,
) -> dict[str, Any]:
    """Embed and caption images, scenes, folders, URLs and STAC items or collections, into the folder ``output``.

    Call it again to resume, or to do the files that are new or have changed. The index keeps its ``tile``, ``overlap``,
    ``bands``, ``scale`` and ``nodata``. ``model`` is a model folder; by default, the ready model.

    Returns the number of ``rows`` in the index and of those just ``added``; of the files ``indexed``, ``unchanged`` and
    ``removed``; and the ``errors`` of the files that could not be read, which do not stop the rest.
    """
    from functools import partial

    from sdrsic.imagery.pixels import ImagerySettings
    from sdrsic.imagery.sources import is_url
    from sdrsic.indexing.build import Request, build
    from sdrsic.runtime.ranks import spread

    imagery = ImagerySettings.parse({"bands": bands, "scale": scale, "nodata": nodata}, "", Path("index()"))
    if not (given := _places(paths)):
        raise SdrsicError("There is nothing to index. Give an image, a folder, a URL or a STAC file.")
    if missing := [path for path in given if not (is_url(path) or Path(path).exists())]:
        raise SdrsicError(f"{missing[0]} does not exist. Give an image, a folder, an http(s) URL or a STAC file.")
    folder = os.fspath(model) if model else None
    request = Request(given, Path(output), folder, _places(weights), device, imagery, tile, overlap)
    return spread(partial(build, request, load))


def search(
    folder: Place,
    text: str | None = None,
    *,
    like: "Source | None" = None,
    bbox: Sequence[float] | None = None,
    top: int | None = None,
    model: Place | None = None,
    device: str | None = None,
    weights: Place | Sequence[Place] | None = None,
) -> list[dict[str, Any]]:
    """The ``top`` rows of an index, by default ten, that best fit ``text`` or resemble the image ``like``.

    Each has ``image``, ``score``, ``caption`` and ``confidence``, and a tile also ``x``, ``y``, ``width``, ``height``
    and its GeoJSON ``geometry``. Tiles that overlap count once. ``bbox`` is west, south, east and north in degrees.
    Alone, it gives all that lies there, the most confident first, with a ``score`` of None.

    ``model`` says where the index's model is, if it has moved. Both stay loaded for the next search.
    """
    from sdrsic.imagery.ground import Box
    from sdrsic.indexing import query

    asked = query.Query(text, like, None if bbox is None else Box.parse(",".join(map(str, bbox))), top)
    return query.search(Path(folder), asked, load, os.fspath(model) if model else None, _places(weights), device)


def _places(given: Place | Sequence[Place] | None) -> list[str]:
    return [os.fspath(place) for place in ([given] if isinstance(given, str | os.PathLike) else given or [])]


def draw_map(
    results: Place | Sequence[Mapping[str, Any]],
    output: Place,
    *,
    title: str | None = None,
    budget: float = MAP_BUDGET,
    basemap: bool | str = False,
    bands: Sequence[int] | None = None,
    scale: Scale | None = None,
    nodata: float | None = None,
) -> Path:
    """Draw results over their imagery in one HTML file that works offline, and return its path. It is ``sdrsic.map``.

    ``results`` is an index, a file of captions or search results, or their rows. The imagery takes at most ``budget``
    megabytes, and is read as ``bands``, ``scale`` and ``nodata`` say: see ``load``. ``basemap`` adds an online one:
    OpenStreetMap if it is true, or the tiles at an address with ``{z}``, ``{x}`` and ``{y}``.
    """
    from sdrsic.imagery.pixels import ImagerySettings
    from sdrsic.maps.page import check_options, write_map
    from sdrsic.maps.results import read_results

    imagery = ImagerySettings.parse({"bands": bands, "scale": scale, "nodata": nodata}, "", Path("map()"))
    check_options(page := Path(output), budget, basemap)
    write_map(read_results(results), page, imagery, budget, basemap, title)
    return page


def _given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}
