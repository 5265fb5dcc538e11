"""Each format's shape, and what is never overwritten."""

import json
import resource
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import numpy as np
import pyogrio
import pytest
import rasterio

import sdrsic
from sdrsic.results.rows import from_table, to_table
from sdrsic.results.writing import Output
from sdrsic.runtime.errors import SdrsicError
from tests.results.samples import ROWS, UNPLACED

TILE = {"image": "a.tif", "x": 0, "y": 8, "width": 4, "height": 4, "caption": "a road", "confidence": 0.5}
TOPIC = {"image": "a.tif", "caption": "a road", "topic": 2, "words": ("a", "b", "c", "d"), "probability": 0.456}


@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a.csv", "a.geojson", "a.gpkg", "a.parquet"])
def test_rows_come_back_as_they_were_written(tmp_path, name):
    for rows in ([], ROWS[:1], ROWS):
        sdrsic.write(rows, tmp_path / name)
        assert sdrsic.read(tmp_path / name) == (UNPLACED[: len(rows)] if name == "a.csv" else rows)


def test_rows_go_to_a_table_or_a_frame_and_back():
    assert from_table(to_table(ROWS)) == ROWS
    frame = sdrsic.to_geodataframe(ROWS)
    assert (frame.crs, frame.geometry[0].bounds) == ("EPSG:4326", (-117.7, 34.1, -117.699, 34.101))
    assert sdrsic.read(frame) == ROWS


@pytest.mark.parametrize(
    ("style", "row", "columns", "printed"),
    [
        ("text", TILE, ["caption"], "a road\n"),
        ("text", TILE | {"score": 0.1234}, None, "0.123\ta.tif\t0,8\t0.50\ta road\n"),
        ("text", TOPIC, None, "a.tif\ttopic 2 (a, b, c) 0.46\ta road\n"),
        ("text", {"image": "a\x1b", "probability": 1, "tags": {"road": 0.711}}, None, "1.000\t'a\\x1b'\troad 0.71\n"),
        ("csv", TOPIC | {"caption": "=1"}, ["caption", "words", "x"], "caption,words,x\r\n'=1,a b c d,\r\n"),
        ("jsonl", TILE, ["image", "score", "x"], '{"image": "a.tif", "x": 0}\n'),
        ("json", TILE, ["image"], '[\n  {\n    "image": "a.tif"\n  }\n]\n'),
    ],
)
def test_what_is_printed(capsys, style, row, columns, printed):
    Output(None, style).write([row], columns)
    assert capsys.readouterr().out == printed


def test_each_row_is_printed_as_it_comes_and_coco_takes_ids(capsys):
    def rows():
        yield TILE
        printed.append(capsys.readouterr().out)
        yield TILE | {"image_id": 7}

    printed = []
    Output(None, "coco").write(rows(), ["image", "caption"])
    assert "a road" in printed[0]
    assert json.loads(printed[0] + capsys.readouterr().out) == [
        {"image_id": "a.tif", "caption": "a road"},
        {"image_id": 7, "file_name": "a.tif", "caption": "a road"},
    ]


@pytest.mark.parametrize(
    ("name", "style", "message"),
    [
        ("a.shp", None, "ogr2ogr"),
        ("a.png", None, "not written"),
        ("a.csv", "json", "does not hold json"),
        ("a.csv", "xml", "should be one of text, json"),
        ("gpkg_out.gpkg", None, "cannot have a layer 'gpkg_out'"),
        ("sqlite_out.gpkg", None, "cannot have a layer 'sqlite_out'"),
        ("", None, "not a plain file"),
        ("mine.gpkg/a.csv", None, "not a folder"),
        ("mine.gpkg", None, "not a GeoPackage"),
    ],
)
def test_a_bad_output_is_refused_before_any_work(tmp_path, name, style, message):
    (tmp_path / "mine.gpkg").write_text("my notes")
    with pytest.raises(SdrsicError, match=message):
        Output(tmp_path / name, style, overwrite=True)


def test_only_an_untouched_output_of_the_same_command_is_replaced(tmp_path, capsys):
    (path := tmp_path / "model.json").write_text("mine")
    with pytest.raises(SdrsicError, match=r"would replace .*model.json \(4 bytes, saved .*no record.*--overwrite"):
        Output(path)
    output = Output(path, overwrite=True)
    assert ("Replacing" in capsys.readouterr().err, path.read_text()) == (True, "mine")
    output.write(ROWS)
    Output(path).write(ROWS[:1])
    with pytest.raises(SdrsicError, match="another sdrsic command"):
        Output(path, command="search")
    path.write_text("edited")
    for attempt in (lambda: Output(path), lambda: output.write(ROWS)):
        with pytest.raises(SdrsicError, match="was changed after"):
            attempt()
    assert path.read_text() == "edited"


@pytest.fixture
def project(tmp_path):
    """A user's GeoPackage, which holds only a raster."""
    place = {"crs": "EPSG:3857", "transform": rasterio.Affine(1, 0, 8, 0, -1, 8), "RASTER_TABLE": "ortho"}
    with rasterio.open(path := tmp_path / "city.gpkg", "w", "GPKG", 8, 8, 1, dtype="uint8", **place) as raster:
        raster.write(np.full((1, 8, 8), 7, "uint8"))
    return path


def test_a_geopackage_keeps_its_other_layers_while_it_is_open_elsewhere(project):
    Output(project).write(ROWS)
    sdrsic.to_geodataframe(ROWS)[["owner", "geometry"]].to_file(project, layer="parcels")
    with closing(sqlite3.connect(project)) as gis:
        gis.execute("PRAGMA journal_mode = WAL")
        gis.execute("CREATE TABLE notes AS SELECT 'mine' AS text")
        Output(project).write([ROWS[0] | {"fid": "a", "geom": 1}])
        assert gis.execute("SELECT fid, text FROM city, notes").fetchall() == [("a", "mine")]
        assert gis.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert sdrsic.read(project) == [ROWS[0] | {"fid": "a", "geom": 1}]
    assert pyogrio.read_info(project, "parcels")["features"] == 2
    assert len(pyogrio.read_dataframe(project, "city", bbox=(-118, 34, -117, 35))) == 1  # through its spatial index
    with rasterio.open(project) as raster:
        assert raster.read(1).tolist() == [[7] * 8] * 8


def test_a_layer_that_is_the_users_or_was_edited_is_kept(project):
    sdrsic.to_geodataframe(ROWS)[["owner", "geometry"]].to_file(project, layer="City")
    with pytest.raises(SdrsicError, match=r"the layer 'city' of .* \(2 rows\), and sdrsic has no record"):
        Output(project)
    Output(project, overwrite=True).write(ROWS)
    pyogrio.write_dataframe(pyogrio.read_dataframe(project, "city")[:1], project, "city", append=True)
    with pytest.raises(SdrsicError, match=r"\(3 rows\), and it was changed"):
        Output(project)
    with pytest.raises(SdrsicError, match="has a raster or another table named 'ortho'"):
        Output(project.rename(project.with_stem("ortho")), overwrite=True)


@contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.gpkg"])
def test_a_full_disk_is_told_plainly_and_loses_nothing(tmp_path, name):
    (output := Output(tmp_path / name)).write(ROWS)
    large = [ROWS[0] | {"caption": np.random.default_rng(0).bytes(400_000).hex()}]
    with room_for(300_000), pytest.raises(SdrsicError, match=r"no room|disk is full"):
        output.write(large)
    assert sdrsic.read(tmp_path / name) == ROWS
    Output(tmp_path / name)


def test_text_formats_import_no_large_library(tmp_path):
    program = (
        "import sys, sdrsic; sdrsic.write([{'image': 'a'}], 'a.csv'); sdrsic.read('a.csv'); "
        "print(*{'pyarrow', 'shapely', 'pandas', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == "\n"
