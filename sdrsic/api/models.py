"""Opening a model, and captioning imagery with it."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sdrsic.api.arguments import Place, Scale, as_imagery, as_paths, without_none
from sdrsic.runtime.errors import SdrsicError

if TYPE_CHECKING:
    from sdrsic.inference.model import Model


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
    from sdrsic.inference.model import open_model

    imagery = as_imagery("load()", bands, scale, nodata)
    search = without_none(beam=beam, consensus=consensus)
    model = open_model(Path(folder) if folder else None, device, as_paths(weights), imagery, search)
    _ = model.encoder  # so that missing weights are reported now
    return model


def caption(
    paths: Place | Sequence[Place],
    output: Place | None = None,
    *,
    format: str | None = None,
    overwrite: bool = False,
    model: Place | None = None,
    confidence: bool = False,
    min_confidence: float | None = None,
    tags: bool = False,
    topics: bool = False,
    topic: int | str | None = None,
    attention: Place | None = None,
    references: Place | None = None,
    tile: int | None = None,
    overlap: int | None = None,
    bbox: Sequence[float] | None = None,
    device: str | None = None,
    weights: Place | Sequence[Place] | None = None,
    bands: Sequence[int] | None = None,
    scale: Scale | None = None,
    nodata: float | None = None,
    beam: int | None = None,
    consensus: int | None = None,
    on_error: Callable[[str], None] | None = None,
) -> list[dict[str, Any]]:
    """Caption images, scenes, folders, URLs and STAC items, and return the rows. The keywords are the command's flags.

    The rows are also written to the file ``output``, or printed if that is ``"-"``. Call it again with the same file to
    resume, to add new images, or to try again what failed. With ``tile``, ``overlap``, ``bbox`` or a format for maps,
    each file is a scene that is captioned tile by tile.

    A file that cannot be read is reported on standard error and does not stop the rest. At the end, ``on_error`` is
    called with the message of each such file.
    """
    from sdrsic.imagery.ground import Box
    from sdrsic.results.writing import Format, Output

    file = Path(output) if output and output != "-" else None
    if references and format not in (None, Format.COCO):
        raise SdrsicError("--references gives the images their ids in COCO's results. Use it with --format coco.")
    out = Output(file, Format.COCO if references else format, overwrite, command="caption")

    from sdrsic.inference.captioning import Options, Request, caption_files
    from sdrsic.runtime.ranks import run_on_ranks

    options = Options(
        format=out.format,
        imagery=as_imagery("caption()", bands, scale, nodata),
        search=without_none(beam=beam, consensus=consensus),
        confidence=confidence,
        min_confidence=min_confidence,
        tags=tags,
        attention=Path(attention) if attention else None,
        topics=topics,
        topic=topic,
        tile=tile,
        overlap=overlap,
        box=Box.of(bbox),
    )
    options.check()
    if not (given := as_paths(paths)):
        raise SdrsicError("There is nothing to caption. Give an image, a folder or a URL.")
    annotations, folder = Path(references) if references else None, os.fspath(model) if model else None
    request = Request(
        given, options, out if output else None, overwrite, annotations, folder, device, as_paths(weights)
    )
    rows, errors = run_on_ranks(partial(caption_files, request))
    if on_error:
        for message in errors:
            on_error(message)
    return rows
