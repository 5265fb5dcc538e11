"""Writing rows in every format, to a file or to standard output."""

import json
import os
import re
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from sdrsic.results.ownership import OwnedFile
from sdrsic.results.rows import CONTENTS, columns_of, flat, to_table
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import csv_line

Rows = Iterable[Mapping[str, Any]]
NEGATIVE = re.compile(r"-(0|[1-9]\d*)(\.\d{1,6})?")  # a number, which a spreadsheet does not take for a formula


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    JSONL = "jsonl"
    CSV = "csv"
    COCO = "coco"
    GEOJSON = "geojson"
    GPKG = "gpkg"
    GEOPARQUET = "geoparquet"


def _text(row: Mapping[str, Any], columns: Sequence[str]) -> str:
    shown = {name: row[name] for name in columns if row.get(name) is not None}
    ranks = ("score", "change") if "topic" in shown else ("score", "probability", "change")
    cells = [f"{shown[name]:.3f}" for name in ranks if name in shown]
    cells += [shown[name] for name in (["image"] if "image" in shown else ["before", "after"]) if name in shown]
    if "x" in shown:
        cells.append(f"{row['x']},{row['y']}")
    if "topic" in shown:
        chance = f" {row['probability']:.2f}" if "probability" in row else ""
        cells.append(f"topic {row['topic']} ({', '.join(row.get('words', ())[:3])}){chance}")
    if "confidence" in shown:
        cells.append(f"{shown['confidence']:.2f}")
    cells += [flat(name, shown[name]) for name in ("caption", "tags") if name in shown]
    return "\t".join(cell if cell.isprintable() else ascii(cell) for cell in cells) + "\n"


def _csv(row: Mapping[str, Any], columns: Sequence[str]) -> str:
    cells = (flat(name, row.get(name)) for name in columns if name != "geometry")
    return csv_line(Decimal(cell) if isinstance(cell, str) and NEGATIVE.fullmatch(cell) else cell for cell in cells)


def _jsonl(row: Mapping[str, Any], columns: Sequence[str]) -> str:
    return json.dumps({name: row[name] for name in columns if name in row}, default=str) + "\n"


def _json(row: Mapping[str, Any], columns: Sequence[str]) -> str:
    item = json.dumps({name: row[name] for name in columns if name in row}, indent=2, default=str)
    return "\n" + textwrap.indent(item, "  ")


def _coco(row: Mapping[str, Any], columns: Sequence[str]) -> str:
    if not {"image", "caption"} <= row.keys():
        raise SdrsicError("COCO results need an image and a caption in every row. Use --format json or csv.")
    image = (
        {"image_id": row["image_id"], "file_name": row["image"]} if "image_id" in row else {"image_id": row["image"]}
    )
    return _json(image | {"caption": row["caption"]}, ["image_id", "file_name", "caption"])


def _feature(row: Mapping[str, Any], columns: Sequence[str]) -> str:
    properties = {name: flat(name, row.get(name)) for name in columns if name != "geometry"}
    feature = {"type": "Feature", "properties": properties, "geometry": row.get("geometry")}
    return "\n" + json.dumps(feature, default=str)


class Syntax(NamedTuple):
    """How a format is written. A text is its ``head``, its rows with ``between`` among them, and its ``tail``."""

    suffixes: tuple[str, ...]
    row: Callable[[Mapping[str, Any], Sequence[str]], str] | None = None  # None if the format is not text
    head: str = ""
    between: str = ""
    tail: str = ""
    placed: bool = False  # whether it puts each row on a map


# A suffix stands for the first format that lists it. A suffix that none lists may hold any format.
FORMATS = {
    Format.TEXT: Syntax((".tsv",), _text),
    Format.JSON: Syntax((".json",), _json, "[", ",", "\n]\n"),
    Format.JSONL: Syntax((".jsonl", ".ndjson"), _jsonl),
    Format.CSV: Syntax((".csv",), _csv),
    Format.COCO: Syntax((".coco", ".json"), _coco, "[", ",", "\n]\n"),
    Format.GEOJSON: Syntax(
        (".geojson", ".json"), _feature, '{"type": "FeatureCollection", "features": [', ",", "\n]}\n", placed=True
    ),
    Format.GPKG: Syntax((".gpkg",), placed=True),
    Format.GEOPARQUET: Syntax((".parquet", ".geoparquet"), placed=True),
}
TABLES = (Format.CSV, Format.GEOJSON, Format.GPKG, Format.GEOPARQUET)  # the formats in which people correct captions
# These are the suffixes of formats that sdrsic does not write.
OTHER_MAPS = ".shp .dbf .kml .kmz .gml .gpx .fgb .gdb .tab .mif .dxf .topojson .geojsonl .geojsons .mbtiles"
OTHER_FILES = (
    ".xlsx .xls .ods .feather .arrow .sqlite .sqlite3 .db .h5 .hdf5 .nc .npy .npz .pkl .pickle .pt .safetensors "
    ".xml .html .htm .yaml .yml .toml .pdf .doc .docx .svg .zip .tar .gz .bz2 .xz .zst "
    ".tif .tiff .jpg .jpeg .png .gif .bmp .webp .jp2 .j2k .vrt .img"
)


class Output:
    """A place for rows: a file, or standard output if ``path`` is None. Creating it makes every check.

    The format is ``format``, or else the one that the suffix stands for, or else ``usual``. A file is replaced only if
    the same ``command`` wrote it and nobody has edited it since, or if ``overwrite`` is true.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None,
        format: str | None = None,
        overwrite: bool = False,
        *,
        usual: str = Format.TEXT,
        command: str = "",
    ) -> None:
        self.path = None if path is None else Path(path)
        self.format = _choose_format(self.path, format, usual)
        self.placed = FORMATS[self.format].placed
        self._file: OwnedFile | None = None
        if self.path is not None and self.format == Format.GPKG:
            from sdrsic.results.geopackage import OwnedLayer

            self._file = self._layer = OwnedLayer(self.path, command, overwrite)
        elif self.path is not None:
            self._file = OwnedFile(self.path, command, overwrite)

    def write(self, rows: Rows, columns: Sequence[str] | None = None) -> None:
        """Replace the file with these rows in one step, or print each row as it comes. It may be called again.

        ``columns`` chooses and orders what is written; by default that is all that the rows have. The formats for maps
        always hold the geometry, and CSV and text never do.
        """
        if columns is None:
            columns = columns_of(rows := list(rows))
        if self._file is None:
            for text in self._texts(rows, columns):
                sys.stdout.write(text)
                sys.stdout.flush()
            return
        rows = _noting_contents(rows, self._file.contents)
        if self.format == Format.GPKG:
            self._layer.write(list(rows), columns)
        else:
            with self._file.replacing() as scratch, scratch.open("wb") as file:
                if self.format == Format.GEOPARQUET:
                    from pyarrow import parquet

                    parquet.write_table(to_table(rows, columns), file)
                else:
                    file.writelines(text.encode(errors="backslashreplace") for text in self._texts(rows, columns))

    def _texts(self, rows: Rows, columns: Sequence[str]) -> Iterator[str]:
        """Yield the document in pieces. The head comes with the first row, so an early error prints nothing."""
        syntax = FORMATS[self.format]
        assert syntax.row
        head = _csv(dict(zip(columns, columns, strict=True)), columns) if self.format == Format.CSV else syntax.head
        for number, row in enumerate(rows):
            yield (syntax.between if number else head) + syntax.row(row, columns)
            head = ""
        yield head + syntax.tail


def _noting_contents(rows: Rows, contents: dict[str, str]) -> Rows:
    for row in rows:
        contents |= {row[file]: row[content] for file, content in CONTENTS.items() if file in row and row.get(content)}
        yield row


def _choose_format(path: Path | None, asked: str | None, usual: str) -> Format:
    suffix = path.suffix.lower() if path else ""
    if asked is not None and asked not in FORMATS:
        raise SdrsicError(f"The format is {asked!r}, and it should be one of {', '.join(FORMATS)}.")
    if suffix in OTHER_MAPS.split():
        raise SdrsicError(
            f"--output is {path}, and {suffix} files are not written. Give a .gpkg file, which GIS programs "
            f"open and `ogr2ogr captions{suffix} captions.gpkg` converts."
        )
    if suffix in OTHER_FILES.split():
        raise SdrsicError(f"--output is {path}, and {suffix} files are not written. Give a .csv or .json file.")
    fitting = [name for name, syntax in FORMATS.items() if suffix in syntax.suffixes] or [Format(usual), *FORMATS]
    chosen = Format(asked or fitting[0])
    if path is None and not FORMATS[chosen].row:
        raise SdrsicError(
            f"--format {chosen} is not text, so it needs a file. Add --output FILE{FORMATS[chosen].suffixes[0]}."
        )
    if chosen not in fitting:
        raise SdrsicError(f"--output is {path}, and a {suffix} file does not hold {chosen}. Give it another suffix.")
    return chosen
