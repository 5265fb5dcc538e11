import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
from PIL import Image

import sdrsic
from sdrsic.indexing import nearest, query, store
from tests.imagery.rasters import UTM, write_raster
from tests.indexing.scenes import BLUE, GREEN, RED, squares, stored, write_scene
from tests.inference.layers import read_layer

pytestmark = pytest.mark.usefixtures("stub")
ORANGE = (200, 100, 10)
EAST = (15.00015, -0.001, 15.001, 0.001)  # of the scene's second column


@pytest.fixture
def index(stub, monkeypatch):
    monkeypatch.setattr(nearest, "SHARD", 3)
    write_scene("in/a.tif", [[RED, BLUE, GREEN], [BLUE, BLUE, ORANGE]])
    Image.new("RGB", (8, 8), (200, 50, 10)).save("in/=b é.png")
    sdrsic.index("in", "index")


def places(rows):
    return [(row.get("x"), row.get("y")) for row in rows]


def test_words_find_the_best_first(invoke, index):
    tile, picture, third = rows = json.loads(invoke("search", "index", "red", "--top=3").stdout)
    assert rows == sdrsic.search("index", "red", top=3) and len(sdrsic.search("index", "red")) == 7
    assert list(tile) == ["image", "score", "caption", "confidence", "x", "y", "width", "height", "geometry"]
    assert list(picture) == ["image", "score", "caption", "confidence"] and picture["caption"] == "200 50 10"
    assert places(rows) == [(0, 0), (None, None), (32, 16)] and third["geometry"] == stored()[-1]["geometry"]
    assert third["score"] == pytest.approx(200 / np.linalg.norm(ORANGE), abs=1e-4)


def test_an_example_finds_its_like(index):
    Image.new("RGB", (9, 9), ORANGE).save("example.png")
    for like in ("example.png", Image.open("example.png"), squares([[ORANGE]])):
        assert places(sdrsic.search("index", like=like, top=1)) == [(32, 16)]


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


@pytest.mark.parametrize(("place", "expected"), [(UTM, [16, 64, 32]), ({}, [16, 16, 64, 64, 32, 32])])
def test_overlapping_tiles_count_once(place, expected, monkeypatch):
    monkeypatch.setattr(nearest, "SPARE", 1)
    monkeypatch.setattr(nearest, "EXTRA", 0)
    write_raster("in/a.tif", squares([[BLUE, RED, (40, 10, 200), BLUE, ORANGE]]), **place)
    shutil.copy("in/a.tif", "in/b.tif")
    sdrsic.index("in", "index", tile=16, overlap=8)
    columns = [row["x"] for row in sdrsic.search("index", "red", top=len(expected))]
    assert columns == expected  # the tiles at 8 and 24 are half red, and the one at 56 is half orange


def test_the_nearest_are_those_of_an_exact_search(monkeypatch):
    monkeypatch.setattr(nearest, "SHARD", 500)
    vectors = np.random.default_rng(0).normal(size=(2000, 64)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    for start in range(0, 2000, 400):
        rows = [{"image": str(number), "caption": "", "confidence": 0} for number in range(start, start + 400)]
        store.write_part(Path("index"), [store.Span("", "", 0, start, 0)], rows, vectors[start : start + 400])
    for vector in vectors[::100]:
        found = query.neighbours(Path("index")).find(vector, 10, None)
        assert [int(row["image"]) for row in found] == np.argsort(-vectors @ vector)[:10].tolist()


def test_nothing_is_loaded_again_until_it_changes(stub, index):
    sdrsic.search("index", "red")
    loads, loaded = stub.loads, query.neighbours(Path("index"))
    sdrsic.search("index", "blue")
    assert stub.loads == loads and query.neighbours(Path("index")) is loaded
    Image.new("RGB", (9, 9), (255, 0, 0)).save("in/=b é.png")
    sdrsic.index("in", "index")
    assert sdrsic.search("index", "red")[0]["caption"] == "255 0 0"


def test_a_search_uses_the_indexs_own_model():
    write_scene("in/a.tif", [[RED]])
    sdrsic.index("in", "index", model="other")
    assert sdrsic.search("index", "red")
    with pytest.raises(sdrsic.SdrsicError, match=r"made with the model \S+/other .* the model \S+/model .* is another"):
        sdrsic.search("index", "red", model="model")
    Path("other").rename("moved")
    with pytest.raises(sdrsic.SdrsicError, match=r"not there\. Give its copy as --model"):
        sdrsic.search("index", "red")
    assert sdrsic.search("index", "red", model="moved")


def test_each_format_holds_the_results(invoke, index):
    rows = [dict.fromkeys(["x", "y", "width", "height", "geometry"]) | row for row in sdrsic.search("index", "red")]
    for file in ("out.gpkg", "out.gpkg", "out.parquet"):
        invoke("search", "index", "red", f"--output={file}")
        assert read_layer(file) == rows
    features = json.loads(invoke("search", "index", "red", "--format=geojson").stdout)["features"]
    assert [feature["properties"] | {"geometry": feature["geometry"]} for feature in features] == rows
    table = list(csv.DictReader(invoke("search", "index", "red", "--format=csv").stdout.splitlines()))
    assert [row["x"] for row in table[:3]] == ["0", "", "32"] and float(table[0]["score"]) == rows[0]["score"]
    assert invoke("search", "index", "red", "--format=text", "--top=1").stdout.endswith("a.tif\t0,0\t200 10 10\n")
    invoke("search", "index", "--bbox=0,0,1,1", "--output=none.gpkg")
    assert read_layer("none.gpkg") == []
    with pytest.raises(sdrsic.SdrsicError, match="holds other layers"):
        invoke("search", "index", "red", "--output", Path("out.gpkg").rename("project.gpkg"))


def test_mistakes_are_named(invoke, index):
    sdrsic.index("in/=b é.png", "pictures")
    for arguments, message in [
        (["index"], "nothing to search for"),
        (["index", " "], "text is empty"),
        (["index", "red", "--like=in/a.tif"], "not both"),
        (["index", "--like=none.png"], "none.png does not exist"),
        (["index", "--bbox=1,2,3"], "WEST,SOUTH,EAST,NORTH"),
        (["index", "red", "--format=coco"], "no score"),
        (["index", "red", "--output=index/index.json"], "belongs to the index"),
        (["pictures", "--bbox=0,0,1,1"], "has a place on the map"),
        (["in", "red"], "is not an index"),
    ]:
        with pytest.raises(sdrsic.SdrsicError, match=message):
            invoke("search", *arguments)
