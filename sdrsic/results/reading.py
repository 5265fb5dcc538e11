"""Reading rows from any file that sdrsic wrote, also after another program saved it, and finding their images."""

import json
import math
import os
import re
import sqlite3
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias
from unicodedata import normalize

from platformdirs import user_cache_path

from sdrsic.imagery.finding import source_of
from sdrsic.imagery.sources import is_url, public_name, split_part
from sdrsic.imagery.tiles import Tile
from sdrsic.results.cells import PARSERS, order_dates
from sdrsic.results.files import TITLE_ROWS, Numbered, SavedFile, as_text, printable, require_path
from sdrsic.results.ownership import recorded_contents
from sdrsic.results.rows import COLUMNS, CONTENTS, Row, as_geojson
from sdrsic.runtime.errors import SdrsicError, some
from sdrsic.runtime.progress import say

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

RowSource: TypeAlias = "str | os.PathLike[str] | Iterable[Mapping[str, Any]] | GeoDataFrame"

LAYERS = ".gpkg", ".shp", ".fgb", ".sqlite", ".gml", ".kml", ".zip", ".ods", ".geojsonl", ".geojsons"  # read by GDAL
FIX = "Give a table that sdrsic wrote, as CSV, xlsx, JSON, GeoJSON, GeoPackage or Parquet."
FORMULA = re.compile(r"^'(?=\s*[=+@-])")  # the apostrophe that keeps a spreadsheet from running a cell
CONTENT = re.compile("[0-9a-f]{16}")  # a spreadsheet turns the odd one into a number, which then tells nothing
BLANKS = ("", "na", "n/a", "#n/a", "nan", "null", "none")  # as R, pandas and spreadsheets write a missing value
SPELLINGS = {  # a shapefile cuts names to ten letters
    spelt.replace("_", ""): name for name in COLUMNS for spelt in (name, name[:10])
}


def read_rows(source: RowSource) -> list[Row]:
    """Return the rows of a file, a list or a GeoDataFrame, with each known column in its type.

    Geometries come in longitude and latitude, whatever CRS they were in. The user's own columns are kept.
    """
    name = printable(os.fspath(source)) if isinstance(source, str | os.PathLike) else "The table"
    rows = [typed_row(record, f"{name}: {place}") for place, record in _records(source)]
    dates = order_dates({row["date"] for row in rows if "date" in row})
    for row in rows:
        if dates.get(row.get("date", "")):
            row["date"] = dates[row["date"]]
    if unclear := sorted(text for text, iso in dates.items() if not iso):
        say(f"Warning: {name} has dates such as {unclear[0]}, whose day and month cannot be told apart.")
    return rows


def read_records(source: RowSource) -> list[dict[str, Any]]:
    """Return a table that is not sdrsic's, such as a layer of zones. No column but the geometry has a meaning."""
    return [dict(record) for _, record in _records(source)]


def typed_row(record: Mapping[str, Any], where: str) -> Row:
    """Return a record with each known column in its type. ``where`` names the record in an error."""
    row: Row = {}
    for name, cell in zip(_names(tuple(record)), record.values(), strict=True):
        cell = cell.tolist() if hasattr(cell, "tolist") else cell  # NumPy's numbers and arrays
        blanks = ("",) if COLUMNS.get(name, "text") == "text" else BLANKS
        is_nan = isinstance(cell, float) and math.isnan(cell)
        if cell is None or is_nan or (isinstance(cell, str) and cell.strip().lower() in blanks):
            cell = "" if name == "caption" else None
        elif name in COLUMNS:
            try:
                cell = PARSERS[COLUMNS[name]](cell)
            except ValueError as error:
                raise SdrsicError(
                    f"{where} has {str(cell)[:60]!r} under `{name}`, and {error}. Mend that cell, or rename the column "
                    "if it is one of your own."
                ) from None
        if cell is not None or name not in COLUMNS:
            row[name] = cell
    if sum(name in row for name in Tile._fields) not in (0, 4) or 0 in (row.get("width"), row.get("height")):
        raise SdrsicError(f"{where} should have all of its tile's x, y, width and height, or none. Restore them.")
    return row


@lru_cache(64)
def _names(header: tuple[Any, ...]) -> list[str]:
    """Return the header with sdrsic's own spelling of each known column, so that ``Caption`` is ``caption``."""
    names = list(map(str, header))
    for place, name in enumerate(names):
        known = SPELLINGS.get(re.sub(r"[\W_]+", "", name.casefold()))
        is_coordinate = known in Tile._fields and not {"x", "width"} <= {other.casefold().strip() for other in names}
        if known and known not in names and not is_coordinate:  # a GIS adds X and Y, which are not a tile's
            names[place] = known
    for coco in ("file_name", "image_id"):
        if "image" not in names and coco in names:
            names[names.index(coco)] = "image"
    return names


def _records(source: RowSource) -> Iterable[tuple[str, Mapping[str, Any]]]:
    """Return each record as it is stored, after the words that tell a user where it is."""
    if not isinstance(source, str | os.PathLike):
        return _numbered(_from_frame(source) if hasattr(source, "to_dict") else source, "The table")
    file = SavedFile(Path(source))
    require_path(file.path)
    if file.path.is_dir():
        raise SdrsicError(f"{file} is a folder. {FIX}")
    with file.path.open("rb") as content:  # --format may put any format under any suffix
        magic = content.read(16)
    if magic.startswith(b"PAR1") or file.path.suffix.lower() in (".parquet", ".geoparquet"):
        return _numbered(_from_parquet(file), str(file))
    if magic.startswith(b"SQLite format") or file.path.suffix.lower() in LAYERS:
        return _numbered(_from_layer(file), str(file))
    if file.path.suffix.lower() in (".xlsx", ".xlsm"):
        return _from_workbook(file)
    records = _numbered(_from_json(file), str(file)) if file.head.lstrip().startswith(("[", "{")) else _from_csv(file)
    if file.encoding and not file.encoding.lower().startswith("utf"):
        say(f"{file} is not UTF-8, and was read as {file.encoding}. If letters come out wrong, save it as UTF-8.")
    return records


def _numbered(records: Any, name: str) -> list[tuple[str, Mapping[str, Any]]]:
    is_single, numbered = isinstance(records, Mapping) or not isinstance(records, Iterable), []
    for number, record in enumerate([records] if is_single else records, 1):
        if not isinstance(record, Mapping):
            raise SdrsicError(f"{name}: row {number:,} has no named columns. {FIX}")
        numbered.append((f"row {number:,}", record))
    return numbered


def find_header(rows: Sequence[Numbered]) -> int | None:
    """Return the place of the header among a table's first rows. A title may stand above it."""
    known = [set(_names(tuple(row))) & COLUMNS.keys() for _, row in rows[: TITLE_ROWS + 1]]
    likely = [place for place, names in enumerate(known) if names & {"image", "before", "geometry"}]
    return max(likely, key=lambda place: len(known[place]), default=None)


def _from_csv(file: SavedFile) -> list[tuple[str, Mapping[str, Any]]]:
    if not file.head.strip():
        return []
    if not (table := file.table(find_header)):
        raise SdrsicError(f"{file} has no header with the column `image`. {FIX}")
    return _from_cells(file, table, "line")


def _from_workbook(file: SavedFile) -> list[tuple[str, Mapping[str, Any]]]:
    tables = {name: rows[at:] for name, rows in file.sheets().items() if (at := find_header(rows)) is not None}
    if not tables:
        raise SdrsicError(f"{file} has no sheet with the column `image`. {FIX}")
    if len(tables) > 1:
        raise SdrsicError(f"{file} has rows in the sheets {some(list(map(repr, tables)))}. Hide all but one of them.")
    return _from_cells(file, next(iter(tables.values())), "row")


def _from_cells(file: SavedFile, table: Sequence[Numbered], unit: str) -> list[tuple[str, Mapping[str, Any]]]:
    names, rows = file.below(table[0][1], table[1:], unit)
    names = [FORMULA.sub("", name) for name in names]
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise SdrsicError(f"{file} has two columns named {twice[0][:40]!r}. Rename or delete one of them.")
    names = [
        name or f"column {place + 1}" * any(as_text(row[place]) for row in rows.values())
        for place, name in enumerate(names)
    ]
    return [
        (
            f"{unit} {number:,}",
            {n: FORMULA.sub("", c.strip()) if isinstance(c, str) else c for n, c in zip(names, row, strict=True) if n},
        )
        for number, row in rows.items()
    ]


def _from_json(file: SavedFile) -> Any:
    content = file.json
    if not isinstance(content, dict) or not isinstance(content.get("features"), list):
        return [_from_feature(record) for record in content] if isinstance(content, list) else _from_feature(content)
    if content.get("crs") and "CRS84" not in json.dumps(content["crs"]):  # a GIS saved it in another CRS
        return _from_layer(file)
    return list(map(_from_feature, content["features"]))


def _from_feature(record: Any) -> Any:
    if not isinstance(record, dict) or record.get("type") != "Feature":
        return record
    properties = record["properties"] if isinstance(record.get("properties"), dict) else {}
    return properties | {"geometry": record.get("geometry")}


def _from_parquet(file: SavedFile) -> list[dict[str, Any]]:
    import geopandas
    import pandas
    from pyarrow import ArrowException, parquet

    try:
        reader = geopandas if b"geo" in (parquet.read_schema(file.path).metadata or {}) else pandas
        return _from_frame(reader.read_parquet(file.path))
    except (ArrowException, OSError, ValueError) as error:
        raise _unreadable(file, error) from None


def _from_layer(file: SavedFile) -> list[dict[str, Any]]:
    """Read the layer that holds the rows. Among several, that is the one with an image column or the file's name."""
    import pyogrio
    from pyogrio.errors import DataLayerError, DataSourceError

    path = file.path.absolute()
    try:
        with warnings.catch_warnings(action="ignore"):  # of a GeoPackage that has another suffix
            layers = [name for name, _ in pyogrio.list_layers(path) if name != "layer_styles"]
            ours = [name for name in layers if find_header([(0, list(pyogrio.read_info(path, name)["fields"]))]) == 0]
            likely = [name for name in ours or layers if name == path.stem] or ours or layers
            if len(likely) != 1:
                raise SdrsicError(
                    f"{file} has {f'the layers {some(list(map(repr, likely)))}' if likely else 'no layer of rows'}. "
                    "Save the layer that you mean in a file of its own."
                )
            return _from_frame(pyogrio.read_dataframe(path, likely[0]))
    except (DataLayerError, DataSourceError, ValueError) as error:
        raise _unreadable(file, error) from None


def _from_frame(frame: Any) -> list[dict[str, Any]]:
    """Return the records of a DataFrame or a GeoDataFrame. An index that has a name counts as a column."""
    frame = frame.reset_index() if any(name and name not in frame.columns for name in frame.index.names) else frame
    shapes: Sequence[dict[str, Any] | None] | None = None
    if name := getattr(frame, "active_geometry_name", None):
        if frame.crs and frame.crs.is_engineering:  # a site's own grid is nowhere on the Earth
            shapes = [None] * len(frame)
        else:
            shapes = as_geojson((frame.geometry.to_crs("EPSG:4326") if frame.crs else frame.geometry).to_numpy())
        frame = frame.drop(columns=name)
    cells = {column: values.astype(object).where(values.notna(), None).tolist() for column, values in frame.items()}
    cells |= {} if shapes is None else {"geometry": list(shapes)}
    return [dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True)]


def _unreadable(file: SavedFile, error: Exception) -> SdrsicError:
    return SdrsicError(f"{file} cannot be read ({printable(str(error).splitlines()[0])}). {FIX}")


class MissingImage(SdrsicError):
    """No file has the name that a row gives."""


class ImageFinder:
    """The one rule for which file a row means. ``table`` is the file that the rows came from, if there is one.

    A relative path may start at the table's folder, at the folder above it, or at the working directory. A row's
    ``content`` decides among them, and also finds a file that ``remember_images`` was told of.
    """

    def __init__(self, table: str | os.PathLike[str] | None = None) -> None:
        home = Path(table).absolute().parent if table else None
        self._folders = [home, Path.cwd(), home.parent] if home else [Path.cwd()]
        self._recorded = recorded_contents(Path(table)) if table else {}
        self._found: dict[tuple[str, str | None], str | SdrsicError] = {}

    def find(self, row: Mapping[str, Any], column: str = "image") -> str:
        """Return the absolute path or the URL of the row's image, or of its ``before`` or ``after``.

        This raises SdrsicError if the file is missing, was replaced, or could be either of two files.
        """
        key = row[column], self.content(row, column)
        if key not in self._found:
            try:
                self._found[key] = self._search(*key)
            except SdrsicError as error:
                self._found[key] = error
        if isinstance(found := self._found[key], SdrsicError):
            raise found.with_traceback(None)
        return found

    def content(self, row: Mapping[str, Any], column: str = "image") -> str | None:
        """Return the hash that the row's file had when it was described, if that is known."""
        content = row.get(CONTENTS[column]) or self._recorded.get(row[column], "")
        return content if CONTENT.fullmatch(content) else None

    def _search(self, name: str, content: str | None) -> str:
        shown = printable(public_name(name))
        posix = name.replace("\\", "/")  # the table may come from Windows, or from a Mac, which splits accented letters
        spellings = dict.fromkeys([name, posix, normalize("NFC", posix), normalize("NFD", posix)])
        places = [os.path.abspath(folder / spelt) for folder in self._folders for spelt in spellings]  # noqa: PTH100
        present = [name] if is_url(name) else list(filter(_exists, dict.fromkeys(places)))
        if content:
            for place in (*present, *filter(_exists, _remembered(content))):
                if source_of(place).content() == content:
                    return place
            if present:
                raise SdrsicError(f"{shown} is not the file that these rows describe: it was replaced or edited since.")
        if not present:
            raise MissingImage(f"{shown} does not exist, here or beside the table. Run this where the rows were made.")
        if rival := next((other for other in present[1:] if not _are_same(present[0], other)), None):
            raise SdrsicError(
                f"{shown} could be {printable(present[0])} or {printable(rival)}, which differ. Move the table to the "
                "folder where its paths start, and run this there."
            )
        return present[0]


def _exists(name: str) -> bool:
    return os.path.isfile(split_part(name)[0])  # noqa: PTH113 (a name may be too long for pathlib)


def _are_same(one: str, other: str) -> bool:
    return os.path.realpath(one) == os.path.realpath(other) or source_of(one).content() == source_of(other).content()


def remember_images(paths: Mapping[str, str]) -> None:
    """Note in the user's cache where the file with each ``content`` lies.

    A page that may be shared holds no local paths, so this is how a table that was saved from it finds its images.
    """
    with suppress(OSError, sqlite3.Error, UnicodeError):  # a home folder may be full or read-only
        _register().parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(_register())) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS images (content, path, PRIMARY KEY (content, path))")
            database.executemany("INSERT OR IGNORE INTO images VALUES (?, ?)", paths.items())


def _remembered(content: str) -> list[str]:
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"{_register().as_uri()}?mode=ro", uri=True)) as database:
        return [path for (path,) in database.execute("SELECT path FROM images WHERE content = ?", [content])]
    return []


def _register() -> Path:
    return user_cache_path("sdrsic") / "images.sqlite"
