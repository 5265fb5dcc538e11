"""The rows that a map shows, and the form in which its page gets them."""

import json
import math
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from sdrsic.imagery.pixels import PLAIN, Imagery
from sdrsic.imagery.sources import is_url, split_part
from sdrsic.imagery.urls import without_secrets
from sdrsic.results.reading import FIX, ImageFinder, RowSource, read_rows, typed_row
from sdrsic.results.rows import COLUMNS, CONTENTS, Row, columns_of, flat
from sdrsic.runtime.errors import SdrsicError

MOST = 100_000  # rows on one page
IMAGES = ("image", "before", "after")  # the columns that name a file
SPOT = re.compile(r"[01](\.\d+)?( [01](\.\d+)?){3}")  # a box within a tile, as `sdrsic find` writes it
ABSOLUTE = re.compile(r"(?<![\w:/.~-])(?:file://|[A-Za-z]:(?=[/\\])|\\(?=\\))?(?:[/\\]+[^/\\\s\"']+)+[/\\](?=[^/\\\s])")


class Results(NamedTuple):
    name: str
    rows: list[Row]
    finder: ImageFinder
    imagery: Imagery = PLAIN


def read_results(source: RowSource) -> Results:
    """Read an index, a table, a list of rows or a GeoDataFrame, and check that one page can show it."""
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    name = str(path or "The table")
    if path and path.is_dir():
        from sdrsic.indexing.index import Index

        index = Index(path)
        _require_few(len(index), name)
        return Results(path.resolve().name, index.rows(), ImageFinder(), index.imagery)
    rows = read_rows(source)
    _require_few(len(rows), name)
    for number, row in enumerate(rows, 1):
        if "image" not in row and not {"before", "after"} <= row.keys():
            raise SdrsicError(f"{name} names no image in row {number:,}. {FIX}")
    return Results(path.name if path else "Results", rows, ImageFinder(path))


def _require_few(count: int, name: str) -> None:
    if not count:
        raise SdrsicError(f"{name} holds no results, so there is nothing to draw. Caption or search some images first.")
    if count > MOST:
        raise SdrsicError(
            f"{name} holds over {MOST:,} results, which are too many for one page. Open their index with "
            "`sdrsic explore`, or draw a part of them, chosen with `sdrsic search` or --bbox."
        )


def own_columns(rows: Iterable[Row]) -> list[str]:
    """Return the user's columns. An index's embeddings would only make the page huge."""
    return [name for name in columns_of(rows) if name not in COLUMNS and name != "embedding"]


def page_row(row: Mapping[str, Any], own: list[str]) -> dict[str, Any]:
    """Return a row's cells for assets/results.js, without its files. The user's columns come as a list."""
    cells = {name: cell for name, cell in row.items() if name in COLUMNS and name not in (*IMAGES, *CONTENTS.values())}
    cells["own"] = [_own_cell(name, row.get(name)) for name in own] or None
    if SPOT.fullmatch(spot := str(row.get("spot"))):
        cells["spot"] = list(map(float, spot.split()))
    if outline := row.get("outline"):
        with suppress(ValueError, SdrsicError):  # a column of that name may be the user's own
            shape = json.loads(outline) if isinstance(outline, str) else outline
            cells["outline"] = typed_row({"geometry": shape}, "").get("geometry")
    return {name: cell for name, cell in cells.items() if cell is not None}


def _own_cell(name: str, cell: Any) -> Any:
    if cell is None or (isinstance(cell, int | float) and math.isfinite(cell) and abs(cell) < 2**53):
        return cell
    text = without_secrets(str(flat(name, cell)))
    return (
        PureWindowsPath(text).name if text.startswith("/") or PureWindowsPath(text).is_absolute() else public_text(text)
    )


def public_text(text: str) -> str:
    """Return text without passwords, signatures and the folders of absolute paths."""
    return ABSOLUTE.sub("", without_secrets(text))


def shared_name(image: str, folders: Iterable[Path]) -> str:
    """Return a name for the image that tells nothing about this machine.

    It is the path from the first of ``folders`` that holds the image, or else only the file and its own folder.
    """
    if is_url(image):
        return without_secrets(image)
    file, part = split_part(image)
    path, home = PureWindowsPath(without_secrets(file).removeprefix("file://")), Path.home()  # it reads both slashes
    if not path.anchor:
        return without_secrets(image)
    private = {*home.parents, *Path(file).parents[-2:]}  # a path from one of these is nearly the absolute one
    start = next((one for one in folders if one not in private and Path(file).is_relative_to(one)), None)
    parts = (
        Path(file).relative_to(start).parts if start else path.parts[-1 - (Path(file).parent not in {home, *private}) :]
    )
    return "/".join(name for name in parts if name != path.anchor) + f"#{part}" * bool(part)
