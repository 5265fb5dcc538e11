"""Reading GeoPackage and GeoParquet files back, as other programs do."""

import json
import shutil
import subprocess

import pyarrow.parquet as pq
import pyogrio
import pytest
import shapely


def rows_of(table, column="geometry"):
    def geometry(wkb):
        return wkb and json.loads(shapely.to_geojson(shapely.from_wkb(wkb)))

    return [
        {name: row[name] for name in row if name != column} | {"geometry": geometry(row[column])}
        for row in table.to_pylist()
    ]


def read_layer(path):
    """A GeoPackage through GDAL. pyogrio's GDAL has no Parquet driver, so that goes through Arrow."""
    if str(path).endswith(".gpkg"):
        about, table = pyogrio.read_arrow(path)
        assert about["crs"] == "EPSG:4326"
        return rows_of(table, about["geometry_name"])
    table = pq.read_table(path)
    assert json.loads(table.schema.metadata[b"geo"])["columns"]["geometry"]["encoding"] == "WKB"
    return rows_of(table)


def read_by_ogr2ogr(path):
    if not shutil.which("ogr2ogr") or b"Parquet" not in subprocess.check_output(["ogr2ogr", "--formats"]):
        pytest.skip("needs an ogr2ogr with the Parquet driver")
    text = subprocess.check_output(["ogr2ogr", "-f", "GeoJSON", "-t_srs", "OGC:CRS84", "/vsistdout/", str(path)])
    return [feature["properties"] | {"geometry": feature["geometry"]} for feature in json.loads(text)["features"]]
