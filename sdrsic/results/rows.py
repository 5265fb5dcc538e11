"""The row: one image or tile, with what was found in it. This file holds the one table of its columns.

A row is a plain dict. It leaves out the known columns that it has no value for. Any other column is the user's, and
is passed on as it is. pyarrow, shapely and geopandas are imported only when they are used, since that takes a second.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from sdrsic.imagery.tiles import Tile

if TYPE_CHECKING:
    import pyarrow as pa
    from geopandas import GeoDataFrame

Row = dict[str, Any]
Kind = Literal["text", "whole", "number", "date", "bool", "tags", "words", "geometry"]

COLUMNS: dict[str, Kind] = {
    "image": "text",  # a path or a URL
    "before": "text",  # the two images that `sdrsic change` compared
    "after": "text",
    "x": "whole",  # a tile's place in its image, in pixels
    "y": "whole",
    "width": "whole",
    "height": "whole",
    "date": "date",  # ISO text, such as 2020-06-01
    "score": "number",
    "probability": "number",
    "change": "number",
    "label": "bool",
    "caption": "text",
    "confidence": "number",
    "tags": "tags",  # a dict from each name to its probability
    "topic": "whole",
    "words": "words",  # a list of the topic's words
    "model_caption": "text",  # what the model wrote. A `caption` that differs from it is a correction
    "content": "text",  # a short hash of the image file, by which a replaced file is noticed
    "before_content": "text",
    "after_content": "text",
    "geometry": "geometry",  # GeoJSON, in longitude and latitude (WGS 84)
}
CONTENTS = {"image": "content", "before": "before_content", "after": "after_content"}  # where each file's hash is


def tile_of(row: Mapping[str, Any]) -> Tile | None:
    """Return the row's tile, or None if the row is about a whole image."""
    return None if row.get("x") is None else Tile(*(row[name] for name in Tile._fields))


def columns_of(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    """Return the columns that any row has: the known ones in their order, then the user's, then the geometry."""
    present = dict.fromkeys(name for row in rows for name in row)
    ordered = [name for name in COLUMNS if name in present] + [name for name in present if name not in COLUMNS]
    return sorted(ordered, key=lambda name: name == "geometry")


def flat(name: str, value: Any) -> Any:
    """Return a cell for a format that has no lists or dicts. Tags become ``trees 0.98; road 0.71``."""
    if not isinstance(value, Mapping | list | tuple):
        return value
    if name == "tags" and isinstance(value, Mapping):
        return "; ".join(f"{tag} {probability:.2f}" for tag, probability in value.items())
    return " ".join(value) if name == "words" else json.dumps(value, default=str, ensure_ascii=False)


def to_table(
    rows: Iterable[Mapping[str, Any]], columns: Sequence[str] | None = None, flatten: bool = False
) -> "pa.Table":
    """Return the rows as an Arrow table with GeoParquet's metadata. Its last column is the geometry, as WKB.

    With ``flatten``, tags and the user's lists are stored as text, which a GeoPackage needs.
    """
    import pyarrow as pa
    import shapely

    rows = list(rows)
    types = {"whole": pa.int32(), "number": pa.float64(), "bool": pa.bool_()}
    types["tags"] = pa.string() if flatten else pa.map_(pa.string(), pa.float64())
    arrays = {}
    for name in columns_of(rows) if columns is None else columns:
        if name == "geometry":
            continue
        cells = [flat(name, row.get(name)) if flatten or name == "words" else row.get(name) for row in rows]
        try:
            array = pa.array(cells, types.get(COLUMNS[name], pa.string()) if name in COLUMNS else None)
        except (pa.ArrowException, OverflowError, UnicodeError):  # the column mixes types, or a name is not UTF-8
            array = pa.array([None if cell is None else _as_utf8(flat(name, cell)) for cell in cells])
        arrays[name] = array.cast(pa.string()) if pa.types.is_null(array.type) else array
    arrays["geometry"] = pa.array(shapely.to_wkb(_shapes(rows)), pa.binary())
    kinds = sorted({row["geometry"]["type"] for row in rows if row.get("geometry")})
    geometry = {"encoding": "WKB", "geometry_types": kinds}  # with no CRS named, it is longitude and latitude
    geo = {"version": "1.0.0", "primary_column": "geometry", "columns": {"geometry": geometry}}
    return pa.table(arrays, metadata={"geo": json.dumps(geo)})


def from_table(table: "pa.Table") -> list[Row]:
    """Return the rows of a table that ``to_table`` made."""
    import shapely

    cells = {name: table[name].to_pylist() for name in table.column_names}
    if "geometry" in cells:
        cells["geometry"] = as_geojson(shapely.from_wkb(cells["geometry"]))
    if "tags" in cells:
        cells["tags"] = [None if tags is None else dict(tags) for tags in cells["tags"]]
    if "words" in cells:
        cells["words"] = [None if words is None else words.split() for words in cells["words"]]
    return [
        {name: cell for name, cell in zip(cells, row, strict=True) if cell is not None or name not in COLUMNS}
        for row in zip(*cells.values(), strict=True)
    ]


def to_geodataframe(rows: Iterable[Mapping[str, Any]]) -> "GeoDataFrame":
    """Return the rows as a GeoDataFrame in longitude and latitude. A row without a place has no geometry."""
    import geopandas

    rows = list(rows)
    cells = {name: [row.get(name) for row in rows] for name in columns_of(rows) if name != "geometry"}
    return geopandas.GeoDataFrame(cells, geometry=_shapes(rows), crs="EPSG:4326")


def as_geojson(shapes: Any) -> list[dict[str, Any] | None]:
    """Return an array of shapely geometries as GeoJSON, without any heights. An empty geometry becomes None."""
    import shapely

    texts = shapely.to_geojson(shapely.force_2d(shapes))
    return [
        json.loads(text) if text and not empty else None
        for text, empty in zip(texts, shapely.is_empty(shapes), strict=True)
    ]


def _shapes(rows: Sequence[Mapping[str, Any]]) -> Any:
    import numpy as np
    import shapely

    texts = [json.dumps(row["geometry"]) if row.get("geometry") else None for row in rows]
    return shapely.from_geojson(np.array(texts, object))


def _as_utf8(cell: object) -> str:
    return str(cell).encode(errors="backslashreplace").decode()
