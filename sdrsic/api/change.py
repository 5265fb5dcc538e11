"""Saying what changed between two dates."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from sdrsic.api.arguments import Place, Scale, as_imagery, as_paths
from sdrsic.api.indexes import open_output


def change(
    before: Place,
    after: Place,
    output: Place | None = None,
    *,
    format: str | None = None,
    overwrite: bool = False,
    model: Place | None = None,
    tile: int | None = None,
    overlap: int | None = None,
    bbox: Sequence[float] | None = None,
    device: str | None = None,
    weights: Place | Sequence[Place] | None = None,
    bands: Sequence[int] | None = None,
    scale: Scale | None = None,
    nodata: float | None = None,
    on_error: Callable[[str], None] | None = None,
) -> list[dict[str, Any]]:
    """Compare two dates of imagery tile by tile, and return the rows, the most changed first.

    Each side is an image, a scene, a folder, a URL, a STAC file or an index. A row has its ``before`` and ``after``
    files, its tile in the later one, a ``change`` that is higher for more, and a ``caption`` that says what changed or
    "no change". A tile on the map also has its ``geometry`` and, if it changed, an ``outline`` as GeoJSON text.

    The rows are also written to the file ``output``, or printed if that is ``"-"``. Call it again with the same file to
    resume. A file that cannot be read does not stop the rest. At the end, ``on_error`` is called with each such error.
    """
    from sdrsic.imagery.ground import Box

    out, imagery = open_output(output, format, overwrite, "change"), as_imagery("change()", bands, scale, nodata)
    settings = imagery, tile, overlap or 0, Box.of(bbox), os.fspath(model) if model else None, device, as_paths(weights)

    from sdrsic.indexing.change import Request, compare_dates
    from sdrsic.runtime.ranks import run_on_ranks

    request = Request(os.fspath(before), os.fspath(after), out, overwrite, *settings)
    rows, errors = run_on_ranks(partial(compare_dates, request))
    if on_error:
        for message in errors:
            on_error(message)
    return rows
