"""A collection gives `explore` the rows of an index or a table, with their pictures and their corrections."""

import io
import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from PIL import Image

from sdrsic.imagery.finding import source_of
from sdrsic.imagery.pixels import Imagery
from sdrsic.imagery.plan import Plan, Scene
from sdrsic.maps.mosaic import Mosaic
from sdrsic.maps.results import IMAGES, Results, own_columns, page_row, shared_name
from sdrsic.maps.warping import Painter, View, box_of
from sdrsic.results.reading import ImageFinder
from sdrsic.results.rows import Row, tile_of, to_table
from sdrsic.results.writing import Output
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import exclusive, read_versioned, write_json
from sdrsic.runtime.progress import counted

PICTURE = 512  # pixels: the most that a side of a result's picture has
Numbers = Sequence[int] | np.ndarray


class Corrections:
    """This keeps the captions that a person wrote in a file of their own, so that they outlast an index's update."""

    FORMAT = 1
    KEY = ("x", "y", "width", "height", "topic", "before")

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, Lock()

    def read(self) -> dict[str, Row]:
        stored = read_versioned(self._path, self.FORMAT)["rows"] if self._path.exists() else []
        return {self.key(row): row for row in stored}

    def key(self, row: Row) -> str:
        file = row.get("content") or row.get("image") or row["after"]
        return json.dumps([file, *map(row.get, self.KEY), "before" in row and row.get("geometry")])

    def set(self, row: Row, caption: str) -> int:
        """Store a caption, or forget the correction if it is the row's own. Return how many there are now."""
        busy = f"Another program is writing {self._path}. Try again."
        with self._lock, exclusive(self._path.with_name(f".{self._path.name.lstrip('.')}.lock"), busy):
            rows = self.read()
            rows[self.key(row)] = {
                name: row[name] for name in (*IMAGES, "content", *self.KEY, "geometry") if name in row
            }
            rows[self.key(row)]["caption"] = caption
            if caption == row.get("caption", ""):
                del rows[self.key(row)]
            write_json(self._path, {"format": self.FORMAT, "rows": list(rows.values())}, indent=None)
        return len(rows)


class Collection:
    """This serves rows by their numbers. ``files`` has each row's files and date, and ``bounds`` its box."""

    script = "filters.js"  # the part of the page that supplies its rows

    def __init__(
        self,
        name: str,
        read: Callable[[Numbers], list[Row]],
        files: pa.Table,
        bounds: np.ndarray,
        finder: ImageFinder,
        imagery: Imagery,
        corrections: Path,
    ) -> None:
        self.name, self._read, self._files, self.bounds, self._finder = name, read, files, bounds, finder
        self._painter, self.corrections = Painter(imagery), Corrections(corrections)
        self.corrections.read()  # so that a damaged file is reported at the start
        self.dates = sorted(filter(None, files["date"].unique().to_pylist()))
        is_pair = "after" in files.column_names
        self._columns = {"picture": "after", "earlier": "before"} if is_pair else {"picture": "image"}

    @classmethod
    def of_table(cls, results: Results, path: Path, imagery: Imagery) -> "Collection":
        rows = _placed(results.rows, results.finder, imagery)
        is_pair = all({"before", "after"} <= row.keys() for row in rows)
        table = to_table(rows, ["before", "after", "date"] if is_pair else ["image", "content", "date"])
        bounds = shapely.bounds(shapely.from_wkb(table["geometry"].to_numpy()))
        beside = path.absolute().with_name(f".{path.name}.corrections.json")
        files = table.drop_columns("geometry")
        return cls(results.name, lambda some: [rows[n] for n in some], files, bounds, results.finder, imagery, beside)

    def __len__(self) -> int:
        return len(self.bounds)

    def rows(self, numbers: Numbers) -> list[Row]:
        return self.corrected(self._stored(numbers))

    def corrected(self, rows: list[Row]) -> list[Row]:
        """Put any corrections in place of the rows' captions, which are kept as their ``model_caption``."""
        corrections = self.corrections.read()
        for place, row in enumerate(rows if corrections else []):
            if correction := corrections.get(self.corrections.key(row)):
                rows[place] = {"model_caption": row.get("caption", "")} | row | {"caption": correction["caption"]}
        return rows

    def _stored(self, numbers: Numbers) -> list[Row]:
        if any(not 0 <= number < len(self) for number in numbers):
            raise SdrsicError("There is no such row. Load the page again.")
        return self._read(numbers) if len(numbers) else []

    def correct(self, number: int, caption: str) -> int:
        return self.corrections.set(self._stored([number])[0], caption)

    def data(self) -> dict[str, Any]:
        """Return what the page starts with."""
        return self.for_page(range(len(self)), self.rows(range(len(self)))) | {"dates": self.dates}

    def for_page(self, numbers: Numbers, rows: list[Row]) -> dict[str, Any]:
        """Return rows as assets/results.js reads them."""
        own, names = own_columns(rows), dict[str, int]()
        shown = [
            page_row(row, own)
            | {"id": int(number)}
            | {c: names.setdefault(row[c], len(names)) for c in IMAGES if c in row}
            for number, row in zip(numbers, rows, strict=True)
        ]
        return {"rows": shown, "own": own, "images": [{"name": shared_name(name, [Path.cwd()])} for name in names]}

    def picture(self, number: int, which: str) -> bytes:
        """Return a row's picture as WebP. ``which`` is "picture", or "earlier" for the first date of a change."""
        (row,) = self._stored([number])
        path = self._path(row, which)
        if "before" in row and (box := box_of(row.get("geometry"))):
            with self._painter.open(path) as raster:
                return as_webp(raster.draw(View.around(box, PICTURE)))
        picture = self._painter.picture(path, tile_of(row))
        picture.thumbnail((PICTURE, PICTURE))
        return as_webp(picture)

    def _path(self, row: Row, which: str) -> str:
        if (column := self._columns.get(which)) not in row:
            raise SdrsicError("That row has no such picture.")
        return self._finder.find(row, str(column))

    @cached_property
    def mosaics(self) -> dict[str, Mosaic]:
        def mosaic(which: str, column: str) -> Mosaic:
            files = self._files.select([column, "date"] + ["content"] * (column == "image"))
            return Mosaic(files, self.bounds, lambda number: self._path(self._read([number])[0], which), self._painter)

        return {which: mosaic(which, column) for which, column in self._columns.items()}

    def export(self, rows: list[Row], name: str, style: str) -> bytes:
        """Return the rows as a file. Its paths are absolute, since nobody knows where a browser will save it."""
        any_corrected = any("model_caption" in row for row in rows)
        rows = [dict(row) for row in rows]
        for row in rows:
            if any_corrected and row.setdefault("model_caption", row.get("caption", "")) != row.get("caption", ""):
                row["confidence"] = None
            for column in row.keys() & set(IMAGES):
                with suppress(SdrsicError):
                    row[column] = row[column] if os.path.isabs(row[column]) else self._finder.find(row, column)  # noqa: PTH117
        with TemporaryDirectory() as folder:
            Output(path := Path(folder, f"{name}.{style}")).write(rows)
            return path.read_bytes()


def _placed(rows: list[Row], finder: ImageFinder, imagery: Imagery) -> list[Row]:
    """Give each row that has no geometry the one of its tile, if its file has a place."""
    plan, scenes = Plan(imagery, size=PICTURE, whole=True, placed=True), dict[str, Scene | None]()
    for row in counted("Placing the results", [row for row in rows if "geometry" not in row]):
        with suppress(SdrsicError):  # the page says what is wrong when it shows the row's picture
            if (path := finder.find(row, "image" if "image" in row else "after")) not in scenes:
                scenes[path] = None
                scenes[path] = plan.scene(source_of(path))
            if (scene := scenes[path]) and (geometry := scene.geometry(tile_of(row))):
                row["geometry"] = geometry
    return rows


def as_webp(picture: Image.Image) -> bytes:
    picture.save(file := io.BytesIO(), "WEBP", quality=88, method=0)
    return file.getvalue()
