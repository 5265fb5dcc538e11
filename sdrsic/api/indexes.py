"""Indexing imagery, and searching an index."""

import datetime
import os
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from sdrsic.api.arguments import Place, Scale, as_imagery, as_paths
from sdrsic.results.rows import Row
from sdrsic.results.writing import TABLES, Format, Output
from sdrsic.runtime.errors import SdrsicError

SEARCH_COLUMNS = ("image", "score", "caption", "confidence", "x", "y", "width", "height", "date", "tags")


def index(
    paths: Place | Sequence[Place],
    output: Place | None = None,
    *,
    model: Place | None = None,
    device: str | None = None,
    weights: Place | Sequence[Place] | None = None,
    tile: int | None = None,
    overlap: int | None = None,
    bands: Sequence[int] | None = None,
    scale: Scale | None = None,
    nodata: float | None = None,
    date: str | datetime.date | None = None,
    prune: bool = False,
) -> dict[str, Any]:
    """Encode and describe images, scenes, folders, URLs and STAC items or collections, into the folder ``output``.

    Call it again to resume, or to add the files that are new or have changed. The index keeps its ``tile``,
    ``overlap``, ``bands``, ``scale`` and ``nodata``. ``date`` is given to the rows of these paths. The rows of missing
    files are kept unless ``prune`` is true.

    ``model`` is a model folder. By default it is the index's own model, or the ready one for a new index. Another model
    of the same encoder describes the rows again from their stored features; for that alone, give the index as the only
    path.

    It returns the number of ``rows`` in the index, and of those just ``added`` or ``described`` again; the number of
    files ``indexed``, ``unchanged``, ``moved``, ``missing`` and ``removed``; and the ``errors`` of the files that could
    not be read, which do not stop the rest.
    """
    from sdrsic.indexing.manifest import is_index

    imagery, given = as_imagery("index()", bands, scale, nodata), as_paths(paths)
    if indexes := [path for path in given if is_index(Path(path))]:
        if len(given) > 1 or (output and Path(output).resolve() != Path(given[0]).resolve()):
            raise SdrsicError(f"{indexes[0]} is an index. To describe it again, give it alone and without --output.")
        output, given = given[0], []
    elif not given:
        raise SdrsicError("There is nothing to index. Give an image, a folder, a URL or a STAC file.")
    elif not output:
        raise SdrsicError("--output is missing. Give the folder that is to hold the index.")

    from sdrsic.indexing.update import Request, update
    from sdrsic.runtime.ranks import run_on_ranks

    folder, day = os.fspath(model) if model else None, _iso_date(date)
    request = Request(given, Path(output), folder, as_paths(weights), device, imagery, tile, overlap, day, prune)
    return run_on_ranks(partial(update, request))


def _iso_date(date: str | datetime.date | None) -> str | None:
    if date is None or re.fullmatch(r"\d{4}(-0[1-9]|-1[0-2])?", str(date)):
        return None if date is None else str(date)
    try:
        return datetime.datetime.fromisoformat(str(date)).date().isoformat()
    except ValueError:
        raise SdrsicError(f"--date is {date!r}: it should be a day, a month or a year, as in 2020-06-01.") from None


def search(
    folder: Place,
    text: str | None = None,
    *,
    like: Any = None,
    bbox: Sequence[float] | None = None,
    top: int | None = None,
    model: Place | None = None,
    device: str | None = None,
    weights: Place | Sequence[Place] | None = None,
    output: Place | None = None,
    format: str | None = None,
    overwrite: bool = False,
) -> list[dict[str, Any]]:
    """Return the ``top`` rows of an index, by default ten, that best fit ``text`` or resemble ``like``.

    ``like`` is an image or a row, or a list or GeoDataFrame of them. Tiles of one date that overlap count once.
    ``bbox`` is west, south, east and north in degrees. Alone, it gives every row there, the most confident first, with
    a ``score`` of None. The rows are also written to the file ``output``, or printed if that is ``"-"``.

    Each call opens the index anew. To search many times, keep an ``Index`` and call its ``search``.
    """
    from sdrsic.indexing.index import Index

    out = open_output(output, format, overwrite, "search")
    rows = Index(folder, model=model, device=device, weights=as_paths(weights)).search(
        text, like=like, bbox=bbox, top=top
    )
    write_index_rows(out, rows, SEARCH_COLUMNS)
    return rows


def open_output(
    output: Place | None, format: str | None, overwrite: bool, command: str, usual: str = Format.JSON
) -> Output | None:
    """Check where a command's rows are to go before it does any work. ``"-"`` stands for standard output."""
    if format == Format.COCO:
        raise SdrsicError("COCO results hold no score or place. Use --format json or csv.")
    return (
        Output(None if output == "-" else output, format, overwrite, usual=usual, command=command) if output else None
    )


def write_index_rows(output: Output | None, rows: Sequence[Row], columns: Sequence[str]) -> None:
    """Write rows of an index. Text leaves out what is hard to read, and a table keeps what the model wrote."""
    if output and output.format == Format.TEXT:
        output.write(rows, [name for name in columns if name not in ("confidence", "tags")])
    elif output and output.format in TABLES:
        output.write([{"model_caption": row["caption"]} | row for row in rows], [*columns, "model_caption", "content"])
    elif output:
        output.write(rows, [*columns, "content", "geometry"])
