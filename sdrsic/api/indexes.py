"""Indexing imagery, and searching an index."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sdrsic.api.arguments import Place, Scale, as_paths
from sdrsic.api.models import load
from sdrsic.runtime.errors import SdrsicError

if TYPE_CHECKING:
    from sdrsic.imagery.images import ImageInput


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
    if not (given := as_paths(paths)):
        raise SdrsicError("There is nothing to index. Give an image, a folder, a URL or a STAC file.")
    if missing := [path for path in given if not (is_url(path) or Path(path).exists())]:
        raise SdrsicError(f"{missing[0]} does not exist. Give an image, a folder, an http(s) URL or a STAC file.")
    folder = os.fspath(model) if model else None
    request = Request(given, Path(output), folder, as_paths(weights), device, imagery, tile, overlap)
    return spread(partial(build, request, load))


def search(
    folder: Place,
    text: str | None = None,
    *,
    like: "ImageInput | None" = None,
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
    return query.search(Path(folder), asked, load, os.fspath(model) if model else None, as_paths(weights), device)
