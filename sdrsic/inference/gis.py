"""Rows as typed tables with a geometry in WGS 84, and those as GeoParquet and GeoPackage files."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import shapely.geometry

from sdrsic.runtime.errors import SdrsicError

BLOCK = 8192  # rows written at once
TYPES = {
    **dict.fromkeys(("image", "caption", "words"), pa.string()),
    **dict.fromkeys(("x", "y", "width", "height", "topic"), pa.int32()),
    **dict.fromkeys(("score", "confidence", "probability"), pa.float64()),
    "embedding": pa.list_(pa.float32()),
    "geometry": pa.binary(),
}


def schema_of(columns: Sequence[str], kinds: Sequence[str] = ()) -> pa.Schema:
    """``kinds`` are the geometries' types, where known. With no CRS named, GeoParquet's is longitude and latitude."""
    geometry = {"encoding": "WKB", "geometry_types": list(kinds)}
    geo = {"version": "1.0.0", "primary_column": "geometry", "columns": {"geometry": geometry}}
    return pa.schema([(name, TYPES[name]) for name in (*columns, "geometry")], {"geo": json.dumps(geo)})


def table_of(rows: Iterable[dict[str, Any]], schema: pa.Schema) -> pa.Table:
    """A row's ``geometry`` is GeoJSON's. A column that it lacks is null."""
    encoded = [row | {"geometry": row.get("geometry") and shapely.geometry.shape(row["geometry"]).wkb} for row in rows]
    return pa.Table.from_pylist(encoded, schema)


def write_layer(
    path: Path, style: str, name: str, columns: Sequence[str], rows: Callable[[], Iterable[dict[str, Any]]]
) -> None:
    """Write a new file, a block at a time. ``rows`` is called twice, since a file names its geometries' type first."""
    kinds = sorted({row["geometry"]["type"] for row in rows() if row.get("geometry")})
    schema = schema_of(columns, kinds)

    def blocks() -> Iterator[pa.RecordBatch]:
        left = iter(rows())
        while block := list(islice(left, BLOCK)):
            yield from table_of(block, schema).to_batches()

    if style == "gpkg":
        _write_geopackage(path, name, pa.RecordBatchReader.from_batches(schema, blocks()), kinds)
        return
    with pq.ParquetWriter(path, schema) as file:
        for block in blocks():
            file.write_batch(block)


def _write_geopackage(path: Path, name: str, blocks: pa.RecordBatchReader, kinds: Sequence[str]) -> None:
    import pyogrio
    from pyogrio.errors import DataLayerError, DataSourceError

    named = path.with_name(f"{path.name}.gpkg")  # GDAL warns of any other suffix
    place = {"geometry_name": "geometry", "geometry_type": kinds[0] if len(kinds) == 1 else "Unknown"}
    try:
        pyogrio.write_arrow(blocks, named, name, "GPKG", crs="EPSG:4326", **place)
        named.replace(path)
    except (DataLayerError, DataSourceError) as error:
        raise SdrsicError(
            f"A GeoPackage cannot be written in {path.parent} ({error}). Mend that and run this again."
        ) from None
    finally:
        named.unlink(missing_ok=True)


def layers_in(path: Path) -> list[str]:
    import pyogrio
    from pyogrio.errors import DataSourceError

    try:
        return [name for name, _ in pyogrio.list_layers(path)]
    except DataSourceError:
        raise SdrsicError(f"{path} already exists, and is not a GeoPackage. Give another --output.") from None
