import json
from pathlib import Path

import pyogrio
import pytest

from sdrsic.runtime.errors import SdrsicError
from tests.imagery.rasters import UTM, noise, write_raster
from tests.inference.layers import read_by_ogr2ogr, read_layer

FILES = ["out.gpkg", "out.parquet"]


@pytest.fixture
def expected(invoke, stub):
    """Writes a scene of six tiles, and gives the rows that a folder's GeoJSON has."""
    Path("in").mkdir()
    write_raster("in/=é'); DROP TABLE out;--.tif", noise(32, 48, 3), **UTM)

    def rows():
        features = json.loads(invoke("in", "--format=geojson").stdout)["features"]
        return [feature["properties"] | {"geometry": feature["geometry"]} for feature in features]

    return rows


@pytest.mark.parametrize("file", FILES)
def test_a_layer_resumes_takes_new_files_and_holds_what_geojson_does(invoke, stub, expected, file):
    stub.stop_at = 1
    invoke("in", f"--output={file}", status=130)
    assert "resuming after 2 of 6" in invoke("in", f"--output={file}").stderr
    assert read_layer(file) == expected()
    write_raster("in/new.tif", noise(16, 32, 3), **UTM)
    stub.batches = []
    invoke("in", f"--output={file}")
    assert stub.batches == [2] and read_layer(file) == expected()


def test_gdal_knows_a_geopackages_layer_and_reads_geoparquet(invoke, expected):
    for file in FILES:
        invoke("in", f"--output={file}")
    assert pyogrio.list_layers("out.gpkg").tolist() == [["out", "Polygon"]]
    assert read_by_ogr2ogr("out.parquet") == expected()


@pytest.mark.parametrize("file", FILES)
def test_a_layer_that_is_not_this_runs_is_kept_and_a_deleted_one_is_made_again(invoke, expected, file):
    for message in ("already exists", "was changed"):
        Path(file).write_text("the user's own")
        with pytest.raises(SdrsicError, match=f"^{file} {message}.*--overwrite"):
            invoke("in", f"--output={file}")
        assert Path(file).read_text() == "the user's own"
        invoke("in", f"--output={file}", "--overwrite")
    Path(file).unlink()
    invoke("in", f"--output={file}", "--tile=32")
    assert [row["x"] for row in read_layer(file)] == [0, 16]
