import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
from PIL import Image

import sdrsic
from sdrsic.decoding.matching import unit
from sdrsic.indexing import ranking, update
from sdrsic.indexing.index import TAG_WEIGHT
from sdrsic.indexing.manifest import Manifest, ModelRecord
from sdrsic.indexing.parts import Part
from tests.imagery.rasters import UTM, write_raster
from tests.indexing.scenes import BLUE, GREEN, RED, squares, stored, write_scene
from tests.inference.layers import read_layer

pytestmark = pytest.mark.usefixtures("stub")
ORANGE = (200, 100, 10)
TWICE = [16, 16, 64, 64, 32, 32]
EAST = (15.00015, -0.001, 15.001, 0.001)  # of the scene's second column


@pytest.fixture
def index(stub, monkeypatch):
    monkeypatch.setattr(update, "FULL", 3)
    write_scene("in/a.tif", [[RED, BLUE, GREEN], [BLUE, BLUE, ORANGE]])
    Image.new("RGB", (8, 8), (200, 50, 10)).save("in/=b é.png")
    sdrsic.index("in", "index")


def places(rows):
    return [(row.get("x"), row.get("y")) for row in rows]


def test_words_find_the_best_first(invoke, index):
    tile, picture, third = rows = json.loads(invoke("search", "index", "red", "--top=3").stdout)
    assert rows == sdrsic.search("index", "red", top=3) and len(sdrsic.search("index", "red", top=10**25)) == 7
    assert tile.keys() - picture.keys() == {"x", "y", "width", "height", "geometry"}
    assert (picture["caption"], picture["tags"]) == ("200 50 10", {"red": 0.9})
    assert places(rows) == [(0, 0), (None, None), (32, 16)] and third["geometry"] == stored()[-1]["geometry"]
    assert third["score"] == pytest.approx(200 / np.linalg.norm(ORANGE) + TAG_WEIGHT * np.log(0.9), abs=1e-4)


def test_an_example_finds_its_like(index):
    Image.new("RGB", (9, 9), ORANGE).save("example.png")
    for like in ("example.png", Image.open("example.png"), squares([[ORANGE]])):
        assert places(sdrsic.search("index", like=like, top=1)) == [(32, 16)]


def test_several_examples_or_rows_find_what_lies_between_them(stub, index):
    pictures = [squares([[colour]]) for colour in (RED, RED, GREEN)]
    assert places(sdrsic.search("index", like=pictures, top=1)) == [(32, 16)]
    rows, stub.batches = [sdrsic.search("index", word, top=1)[0] for word in ("red", "red", "green")], []
    assert places(sdrsic.search("index", like=sdrsic.to_geodataframe(rows).iloc[2], top=1)) == [(32, 0)]
    for like in (rows, sdrsic.to_geodataframe(rows).to_crs(3857)):
        assert places(sdrsic.search("index", like=like, top=1)) == [(32, 16)] and not stub.batches


def test_a_raster_example_is_read_as_the_index_was_and_a_picture_as_it_is():
    for name, rows in (("in/a.tif", [[RED, BLUE]]), ("example.tif", [[RED]])):
        write_raster(name, squares(rows, "uint16")[..., ::-1] * 10, **UTM)
    Image.new("RGB", (9, 9), RED).save("example.png")
    sdrsic.index("in", "index", bands=[3, 2, 1], scale=[0, 2550])
    for like in ("example.tif", "example.png"):
        assert sdrsic.search("index", like=like)[0]["caption"] == "200 10 10"


def test_a_box_limits_a_search_or_is_one(invoke, stub, index):
    loads = stub.loads
    alone = json.loads(invoke("search", "index", "--bbox", ",".join(map(str, EAST))).stdout)
    assert sorted(places(alone)) == [(32, 0), (32, 16)] and alone[0]["score"] is None and stub.loads == loads
    assert places(sdrsic.search("index", "red", bbox=EAST)) == [(32, 16), (32, 0)]
    assert sdrsic.search("index", "red", bbox=(0, 0, 1, 1)) == []


def test_a_box_and_a_tile_may_cross_the_antimeridian():
    write_scene("in/a.tif", [[RED, GREEN]], crs="EPSG:4326", transform=rasterio.Affine(1e-3, 0, 179.99, 0, -1e-3, 1))
    sdrsic.index("in", "index")
    boxes = (179, 0, -179, 2), (179, 0, 179.995, 2), (0, 0, 10, 2)
    assert [len(sdrsic.search("index", bbox=box)) for box in boxes] == [2, 1, 0]


@pytest.mark.parametrize(
    ("place", "dates", "expected"),
    [
        (UTM, ("2020", "2020"), [16, 64, 32]),
        (UTM, ("2016", "2020"), TWICE),
        (UTM, (None, None), TWICE),
        ({}, ("2020", "2020"), TWICE),
    ],
)
def test_only_overlaps_of_one_date_count_once_and_only_in_a_ranking(place, dates, expected, monkeypatch):
    monkeypatch.setattr(ranking, "SPARE", 2)
    write_raster("in/a.tif", squares([[BLUE, RED, (40, 10, 200), BLUE, ORANGE]]), **place)
    shutil.copy("in/a.tif", "in/b.tif")
    for name, date in zip("ab", dates, strict=True):
        sdrsic.index(f"in/{name}.tif", "index", tile=16, overlap=8, date=date)
    columns = [row["x"] for row in sdrsic.search("index", "red", top=len(expected))]
    assert columns == expected  # the tiles at 8 and 24 are half red, and the one at 56 is half orange
    assert not place or len(sdrsic.search("index", bbox=(14, -1, 16, 1))) == 18


def test_the_nearest_are_those_of_an_exact_search_even_among_very_close_rows():
    vectors = unit(10 + np.random.default_rng(0).normal(size=(2000, 64)) * np.linspace(0.5, 5, 2000)[:, None])
    names = list(map(str, range(0, 2000, 400)))
    for name, own in zip(names, np.split(vectors, 5), strict=True):
        Part.of([{"image": str(int(name) + n)} for n in range(400)], own, [], "").write(Path("index"), name)
    Manifest(model=ModelRecord(folder=None, sha256=""), parts=names).write(Path("index"))
    index = sdrsic.Index("index")
    for number in range(0, 2000, 100):
        scores = [row["score"] for row in index.rank(vectors[number])]
        assert scores == pytest.approx(np.sort(vectors @ vectors[number])[::-1][:10], abs=1e-4)


def test_each_format_holds_the_results(invoke, index):
    rows = sdrsic.search("index", "red")
    for file in ("out.gpkg", "out.gpkg", "out.parquet", "out.geojson"):
        invoke("search", "index", "red", f"--output={file}")
        found = [{"tags": {}} | row for row in sdrsic.read(file)]
        assert found == [row | {"model_caption": row["caption"]} for row in rows]
    table = list(csv.DictReader(invoke("search", "index", "red", "--format=csv").stdout.splitlines()))
    assert [row["x"] for row in table[:3]] == ["0", "", "32"] and float(table[0]["score"]) == rows[0]["score"]
    assert invoke("search", "index", "red", "--format=text", "--top=1").stdout.endswith("a.tif\t0,0\t200 10 10\n")
    invoke("search", "index", "--bbox=0,0,1,1", "--output=none.gpkg")
    assert read_layer("none.gpkg") == []


def test_mistakes_are_named(invoke, index):
    sdrsic.index("in/=b é.png", "pictures")
    for arguments, message in [
        (["index"], "nothing to search for"),
        (["index", " "], "text is empty"),
        (["index", "red", "--like=in/a.tif"], "not both"),
        (["index", "--like=none.png"], "none.png does not exist"),
        (["index", "--bbox=1,2,3"], "WEST,SOUTH,EAST,NORTH"),
        (["index", "red", "--format=coco"], "no score"),
        (["index", "red", "--output=index/index.json"], "no record of writing it"),
        (["index", "r\udce9d"], "not UTF-8"),
        (["pictures", "--bbox=0,0,1,1"], "has a place on the map"),
        (["in", "red"], "is not an index"),
    ]:
        with pytest.raises(sdrsic.SdrsicError, match=message):
            invoke("search", *arguments)
