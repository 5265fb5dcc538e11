import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image
from rasterio.crs import CRS

import sdrsic
from sdrsic.indexing import build, store
from tests.imagery.rasters import UTM, noise, write_raster
from tests.indexing.scenes import BLANK, BLUE, GREEN, RED, captions, contents, squares, stored, write_scene
from tests.inference.layers import read_by_ogr2ogr

pytestmark = pytest.mark.usefixtures("stub")


@pytest.fixture
def folder(stub):
    write_scene("in/a.tif", [[RED, BLANK, GREEN], [BLUE, RED, RED]])
    for name, colour in (("b", GREEN), ("c", BLUE), ("d", RED)):
        Image.new("RGB", (40, 30), colour).save(f"in/{name}.png")


def test_one_pass_gives_tiles_and_pictures_their_rows(invoke, stub, folder):
    assert "4 indexed. Rows in index: 8" in invoke("index", "in", "--output=index", "--nodata=7").stderr
    rows = stored()
    assert sum(stub.batches) == len(rows) == 8
    assert list(rows[0]) == ["image", "x", "y", "width", "height", "caption", "confidence", "embedding", "geometry"]
    tiles = sdrsic.api.load(None).caption_scene(Path("in/a.tif").resolve())
    for name in ("image", "x", "y", "width", "height", "caption", "geometry"):
        assert [row[name] for row in rows[:5]] == [tile[name] for tile in tiles]
    assert (rows[5]["x"], rows[5]["geometry"], rows[5]["caption"]) == (None, None, "10 200 10")
    assert rows[5]["embedding"] == pytest.approx(GREEN / np.linalg.norm(GREEN))
    about = json.loads(Path("index/index.json").read_text())
    assert about["format"] == 1 and about["imagery"] == {"bands": None, "scale": None, "nodata": 7}


def test_gdal_opens_the_parts_as_one_dataset(folder):
    sdrsic.index("in", "index")
    found = read_by_ogr2ogr("PARQUET:index/parts")
    assert sorted(str(row["geometry"]) for row in found) == sorted(str(row["geometry"]) for row in stored())


def test_what_is_tiled_and_how_large(stub, monkeypatch):
    monkeypatch.setattr(build, "LARGE", 30)
    stub.tile_metres = 32
    write_raster("in/placed.tif", noise(64, 128, 3), **UTM)
    for name, side in (("large.png", 32), ("small.png", 30)):
        Image.fromarray(noise(16, side, 3)).save(f"in/{name}")
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: (52, 30, 0), 3: "E", 4: (13, 0, 0)}
    Image.fromarray(noise(16, 64, 3)).save("in/photo.jpg", exif=exif)
    sdrsic.index("in", "index")
    assert [row["width"] for row in stored()] == [16, 16, None, 64, 64, None]
    assert stored()[2]["geometry"] == {"type": "Point", "coordinates": [13, 52.5]}
    sdrsic.index("in", "given", tile=32)
    assert [row["width"] for row in stored("given")] == [None, *[32] * 10, None]


def test_a_second_run_does_only_what_is_new_or_changed(stub, folder):
    Image.new("RGB", (8, 8), RED).save("outside.png")
    sdrsic.index(["in", "outside.png", "in/b.png"], "index")
    before, stub.batches = contents("index"), []
    assert sdrsic.index("in/../in", "index")["unchanged"] == 4
    assert contents("index") == before and not stub.batches
    write_scene("in/a.tif", [[BLUE]])
    Path("in/c.png").unlink()
    Image.new("RGB", (8, 8), BLUE).save("in/e.png")
    done = sdrsic.index("in", "index")
    assert done == {"rows": 5, "added": 2, "indexed": 2, "unchanged": 2, "removed": 1, "errors": []}
    assert [name for name, _ in captions()] == ["a.tif", "b.png", "d.png", "e.png", "outside.png"]
    assert captions()[0][1] == "10 10 200" and sum(stub.batches) == 2


def test_a_picture_that_is_moved_on_the_map_is_done_again_but_not_for_its_statistics():
    Image.new("RGB", (16, 16), RED).save("in/a.png")
    Path("in/a.prj").write_text(CRS.from_epsg(4326).to_wkt())
    for west in (10, 20):
        Path("in/a.pgw").write_text(f"0.00001\n0\n0\n-0.00001\n{west}\n50\n")
        sdrsic.index("in", "index")
        (row,) = stored()
        assert row["geometry"]["coordinates"][0][0][0] == pytest.approx(west, abs=1e-3)
    Path("in/a.png.aux.xml").write_text('<PAMDataset><Metadata><MDI key="MEAN">3</MDI></Metadata></PAMDataset>')
    assert sdrsic.index("in", "index")["unchanged"] == 1


def test_unreadable_files_and_tiles_are_reported_and_tried_again(invoke, stub, folder):
    Path("in/b.png").write_text("not an image")
    Path("in/c.png").write_bytes(Path("in/c.png").read_bytes()[:-40])
    write_raster("in/cut.tif", noise(16, 128, 3), tiled=True, blockxsize=16, blockysize=16, **UTM)
    Path("in/cut.tif").write_bytes(Path("in/cut.tif").read_bytes()[:-1000])
    for new in (12, 0):
        told = invoke("index", "in", "--output=index", status=1).stderr
        assert [told.count(f"Error: {Path('in', name).resolve()}") for name in ("b.png", "c.png", "cut.tif")] == [1] * 3
        assert f"3 failed. Rows in index: 12, with {new} new" in told


def test_a_killed_run_resumes_to_the_same_bytes(stub, folder, monkeypatch):
    sdrsic.index("in", "whole")
    if not (child := os.fork()):
        try:
            synced = iter([True, True])  # index.json and the first part; the second is written but not in its place
            monkeypatch.setattr(os, "fsync", lambda _: next(synced, False) or os.kill(os.getpid(), signal.SIGKILL))
            sdrsic.index("in", "index")
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    assert len(stored()) == 3 and len(contents("index")) == 2
    assert sdrsic.index("in", "index")["added"] == 5
    assert contents("index") == contents("whole")


def test_an_interrupted_scene_keeps_its_stretch(stub):
    write_raster("in/deep.tif", noise(32, 80, 3, high=3000, dtype="uint16"), **UTM)
    sdrsic.index("in", "whole")
    stub.batches, stub.stop_at = [], 3
    with pytest.raises(KeyboardInterrupt):
        sdrsic.index("in", "index")
    assert sdrsic.index("in", "index")["added"] == 6 and contents("index") == contents("whole")


def test_an_index_keeps_its_model_and_settings(folder):
    sdrsic.index("in/b.png", "index", bands=[3, 2, 1])
    with pytest.raises(sdrsic.SdrsicError, match=r"made with the model \S+/model \(\w+\), and the model \S+/other"):
        sdrsic.index("in", "index", model="other")
    for given, message in (({"bands": [1, 2, 3]}, "with --bands 3,2,1"), ({"tile": 32}, "without --tile")):
        with pytest.raises(sdrsic.SdrsicError, match=message):
            sdrsic.index("in", "index", **given)
    Path("model").rename("moved")
    sdrsic.index("in/d.png", "index", model="moved")
    assert captions() == [("b.png", "10 200 10"), ("d.png", "10 10 200")]


def test_a_first_run_that_failed_binds_no_settings():
    write_raster("in/five.tif", noise(16, 16, 5), **UTM)
    assert "--bands" in sdrsic.index("in", "index")["errors"][0]
    assert sdrsic.index("in", "index", bands=[1, 2, 3])["rows"] == 1


def test_a_url_is_done_again_when_it_changes_and_kept_when_it_cannot_be_reached(server):
    url = f"{server.url}/scene.tif"
    write_scene(server.folder / "scene.tif", [[RED, GREEN]])
    assert [sdrsic.index(url, "index")["added"] for _ in range(2)] == [2, 0]
    version = store.spans_of(*store.parts_of(Path("index")))[0].version
    write_raster(server.folder / "scene.tif", squares([[RED]]), **UTM)
    assert build.version_of(url) != version
    (server.folder / "scene.tif").unlink()
    assert "HTTP 404" in sdrsic.index(url, "index")["errors"][0]
    assert [row["image"] for row in stored()] == [url, url]


def test_mistakes_are_named(folder):
    for paths, output, message in (("nowhere", "index", "does not exist"), ("in", "in", "is not an index")):
        with pytest.raises(sdrsic.SdrsicError, match=message):
            sdrsic.index(paths, output)
    sdrsic.index("in", "index")
    with store.writing(Path("index")), pytest.raises(sdrsic.SdrsicError, match="Another process"):
        sdrsic.index("in", "index")
    whole, part = stored(), store.parts_of(Path("index"))[0]
    part.write_bytes(part.read_bytes()[:100])
    with pytest.raises(sdrsic.SdrsicError, match=f"{part.name} cannot be read.*Delete it"):
        sdrsic.index("in", "index")
    part.unlink()
    sdrsic.index("in", "index")
    assert stored() == whole
