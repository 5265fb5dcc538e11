import json
import os
import shutil
import signal
from pathlib import Path

import geopandas
import numpy as np
import pytest
from PIL import Image
from rasterio.crs import CRS

import sdrsic
from sdrsic.decoding.matching import unit
from sdrsic.formats.features import Layout
from sdrsic.indexing import update
from sdrsic.indexing.parts import Part
from tests.imagery.rasters import UTM, noise, write_raster
from tests.indexing.scenes import BLANK, BLUE, GREEN, RED, captions, contents, stored, write_scene
from tests.inference.layers import read_by_ogr2ogr

pytestmark = pytest.mark.usefixtures("stub")


@pytest.fixture
def folder(stub):
    write_scene("in/a.tif", [[RED, BLANK, GREEN], [BLUE, RED, RED]])
    for name, colour in (("b", GREEN), ("c", BLUE), ("d", RED)):
        Image.new("RGB", (40, 30), colour).save(f"in/{name}.png")


def counts(done):
    return {name: count for name, count in done.items() if count}


def test_one_pass_gives_tiles_and_pictures_their_rows(invoke, stub, folder):
    assert "4 indexed. Rows in index: 8" in invoke("index", "in", "--output=index", "--nodata=7").stderr
    rows = stored()
    assert sum(stub.batches) == len(rows) == 8
    tiles = sdrsic.load().caption_scene(Path("in/a.tif").resolve())
    assert [tile | {"content": rows[0]["content"]} for tile in tiles] == rows[:5]
    layer = geopandas.read_parquet("index/parts").set_index("image").loc[str(Path("in/b.png").resolve())]
    assert (layer.caption, layer.geometry) == ("10 200 10", None)
    assert layer.embedding == pytest.approx(GREEN / np.linalg.norm(GREEN), abs=1e-3)


def test_gdal_opens_the_parts_as_one_dataset(folder):
    sdrsic.index("in", "index")
    found = read_by_ogr2ogr("PARQUET:index/parts")
    assert sorted(str(row["geometry"]) for row in found) == sorted(str(row.get("geometry")) for row in stored())


def test_a_second_run_does_only_what_is_new_or_changed(stub, folder):
    Image.new("RGB", (8, 8), RED).save("outside.png")
    sdrsic.index(["in", "outside.png", "in/b.png"], "index")
    before, stub.batches, stub.loads = contents("index"), [], 0
    assert counts(sdrsic.index("in/../in", "index")) == {"rows": 9, "unchanged": 4}
    assert contents("index") == before and not stub.loads
    write_scene("in/a.tif", [[BLUE]])
    Image.new("RGB", (8, 8), BLUE).save("in/e.png")
    assert counts(sdrsic.index("in", "index")) == {"rows": 6, "added": 2, "indexed": 2, "unchanged": 3}
    assert [name for name, _ in captions()] == ["a.tif", "b.png", "c.png", "d.png", "e.png", "outside.png"]
    assert captions()[0][1] == "10 10 200" and sum(stub.batches) == 2
    assert len(geopandas.read_parquet("index/parts")) == 6


def test_the_rows_of_absent_files_stay_until_they_are_pruned(invoke, folder):
    Image.new("RGB", (8, 8), RED).save("outside.png")
    sdrsic.index(["in", "outside.png"], "index")
    whole = stored()
    Path("outside.png").unlink()
    Path("in").rename("unmounted")
    for _ in ("absent", "empty"):
        assert "5 missing. Rows in index: 9" in invoke("index", "in", "--output=index").stderr
        Path("in").mkdir(exist_ok=True)
    assert stored() == whole
    Path("unmounted/a.tif").rename("in/a.tif")
    assert counts(sdrsic.index("in", "index", prune=True)) == {"rows": 6, "unchanged": 1, "missing": 1, "removed": 3}
    assert counts(sdrsic.index("index", prune=True)) == {"rows": 5, "removed": 1}


def test_moved_and_swapped_files_are_known_by_their_content(stub, folder):
    for name, colour in (("e", RED), ("f", BLUE)):
        Image.new("RGB", (8, 8), colour).save(f"in/{name}.bmp")
        os.utime(f"in/{name}.bmp", (0, 0))
    sdrsic.index("in", "index")
    stub.batches = []
    Path("in").rename("moved")
    assert counts(sdrsic.index("moved", "index")) == {"rows": 10, "moved": 6}
    assert all(Path(row["image"]).is_file() for row in stored())
    first, second = (Path(f"moved/{name}.bmp").read_bytes() for name in "ef")
    for name, content in (("e", second), ("f", first)):
        Path(f"moved/{name}.bmp").write_bytes(content)
        os.utime(f"moved/{name}.bmp", (0, 0))
    assert counts(sdrsic.index("moved", "index")) == {"rows": 10, "moved": 2, "unchanged": 4}
    assert captions()[-2:] == [("e.bmp", "10 10 200"), ("f.bmp", "200 10 10")] and not stub.batches


def test_an_index_that_is_copied_with_its_imagery_or_moved_alone_works_as_it_is(stub, folder):
    sdrsic.index("in", "index")
    stub.batches = []
    for name in ("in", "index"):
        shutil.copytree(name, f"copy/{name}", copy_function=shutil.copyfile)
    assert sdrsic.search("copy/index", "red")[0]["image"].startswith(str(Path("copy/in").resolve()))
    assert counts(sdrsic.index("copy/in", "copy/index")) == {"rows": 8, "unchanged": 4} and not stub.batches
    assert geopandas.read_parquet("copy/index/parts").image.str.contains("/copy/in/").all()
    shutil.copytree("index", "late/index")
    Path("in").rename("on its way")
    sdrsic.index("late/index", model="better")
    shutil.copytree("on its way", "late/in")
    assert all(Path(row["image"]).is_file() for row in stored("late/index"))
    Path("on its way").rename("in")
    whole = stored()
    Path("alone").mkdir()
    assert stored(Path("index").rename("alone/index")) == whole


def test_another_model_of_the_encoder_describes_it_again_without_the_imagery(invoke, stub, folder):
    sdrsic.index("in", "index")
    before, stub.loads = captions(), 0
    Path("in").rename("away")
    assert "8 described again" in invoke("index", "index", "--model=better").stderr
    assert captions() == [(name, f"new {caption}") for name, caption in before] and not stub.loads
    Image.new("RGB", (8, 8), RED).save("z.png")
    assert sdrsic.index("z.png", "index")["described"] == 0 and captions()[-1] == ("z.png", "new 200 10 10")
    with pytest.raises(sdrsic.SdrsicError, match=r"the model \S+/foreign \(\w+\) has another encoder"):
        sdrsic.index("index", model="foreign")


def test_a_grid_of_the_ready_encoders_size_takes_under_20_kb_a_tile_and_comes_back_closely():
    layout, rng = Layout(1536, 4, 768), np.random.default_rng(0)
    features = rng.normal(size=(200, layout.columns)).astype(np.float32)
    rows = [{"image": f"/imagery/{n}.tif", "caption": "some houses " * 8, "content": "0" * 16} for n in range(200)]
    part = Part.of(rows, unit(features[:, :768]), [], "model").with_features(features, layout)
    part.write(Path("index"), "part")
    assert sum(map(len, contents("index").values())) < 200 * 19_000
    again = Part.open(Path("index"), "part")
    assert np.abs(again.features(slice(None)) - features).max() < 0.025
    assert np.abs(again.embeddings() - unit(features[:, :768])).max() < 2e-5


def test_rows_get_their_date_from_the_file_or_the_flag(folder):
    write_scene("in/town_20180716.tif", [[RED]])
    sdrsic.index("in", "index")
    sdrsic.index("in/b.png", "index", date="2020")
    assert [row.get("date") for row in stored()[4:]] == [None, "2020", None, None, "2018-07-16"]
    with pytest.raises(sdrsic.SdrsicError, match="a day, a month or a year"):
        sdrsic.index("in", "index", date="01/02/2020")


def test_a_reader_sees_the_index_before_an_update_or_after_it(stub, folder):
    sdrsic.index("in", "index")
    opened, before = sdrsic.Index("index"), sdrsic.search("index", "red")
    write_scene("in/a.tif", [[GREEN] * 8])
    stub.batches, stub.stop_at = [], 3
    with pytest.raises(KeyboardInterrupt):
        sdrsic.index("in", "index")
    assert sdrsic.search("index", "red") == before and len(geopandas.read_parquet("index/parts")) == 8
    assert sdrsic.index("in", "index")["added"] == 4
    assert opened.search("red") == before != sdrsic.search("index", "red")


def test_a_file_that_has_become_unreadable_keeps_its_rows(folder):
    sdrsic.index("in", "index")
    whole = stored()
    Path("in/a.tif").write_text("half a download")
    assert sdrsic.index("in", "index")["errors"] and stored() == whole


def test_a_picture_that_is_moved_on_the_map_is_done_again_but_not_for_its_statistics():
    Image.new("RGB", (16, 16), RED).save("in/a.png")
    Path("in/a.prj").write_text(CRS.from_epsg(4326).to_wkt())
    for west in (10, 20):
        Path("in/a.pgw").write_text(f"0.00001\n0\n0\n-0.00001\n{west}\n0\n")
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


@pytest.mark.parametrize("writes", [3, 5, 8, 9, 10])
def test_a_run_that_is_killed_at_any_write_resumes_to_the_same_bytes(stub, folder, monkeypatch, writes):
    sdrsic.index("in", "whole")
    if not (child := os.fork()):
        try:
            synced = iter([True] * writes)
            monkeypatch.setattr(os, "fsync", lambda _: next(synced, False) or os.kill(os.getpid(), signal.SIGKILL))
            sdrsic.index("in", "index")
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    assert sdrsic.index("in", "index")["added"] < 8
    assert contents("index") == contents("whole")


def test_an_interrupted_scene_keeps_its_stretch(stub):
    write_raster("in/deep.tif", noise(32, 80, 3, high=3000, dtype="uint16"), **UTM)
    sdrsic.index("in", "whole")
    stub.batches, stub.stop_at = [], 3
    with pytest.raises(KeyboardInterrupt):
        sdrsic.index("in", "index")
    assert sdrsic.index("in", "index")["added"] == 6 and contents("index") == contents("whole")


def test_an_index_keeps_its_settings_and_asks_for_a_model_that_has_gone(folder):
    sdrsic.index("in/b.png", "index", bands=[3, 2, 1])
    for given, message in (({"bands": [1, 2, 3]}, "with --bands 3,2,1"), ({"tile": 32}, "without --tile")):
        with pytest.raises(sdrsic.SdrsicError, match=message):
            sdrsic.index("in", "index", **given)
    Path("model").rename("moved")
    assert sdrsic.search("index", "red")
    with pytest.raises(sdrsic.SdrsicError, match=r"not there\. Give its copy"):
        sdrsic.index("in/d.png", "index")
    sdrsic.index("in/d.png", "index", model="moved")
    assert captions() == [("b.png", "10 200 10"), ("d.png", "10 10 200")]


def test_a_first_run_that_failed_binds_no_settings():
    write_raster("in/five.tif", noise(16, 16, 5), **UTM)
    assert "--bands" in sdrsic.index("in", "index")["errors"][0]
    assert sdrsic.index("in", "index", bands=[1, 2, 3])["rows"] == 1


def test_a_url_is_done_again_when_it_changes_and_kept_when_it_cannot_be_reached(server):
    url = f"{server.url}/scene.tif"
    write_scene(server.folder / "scene.tif", [[RED, GREEN]])
    assert [sdrsic.index(f"{url}?sig=secret{n}", "index")["added"] for n in range(2)] == [2, 0]
    assert not any(b"secret" in path.read_bytes() for path in Path("index").rglob("*.*"))
    write_scene(server.folder / "scene.tif", [[BLUE]])
    sdrsic.index(url, "index")
    (server.folder / "scene.tif").unlink()
    assert "404" in sdrsic.index(url, "index", prune=True)["errors"][0]
    assert [(row["image"], row["caption"]) for row in stored()] == [(url, "10 10 200")]


def test_a_damaged_manifest_or_part_loses_nothing_else(stub, folder, capsys):
    sdrsic.index("in", "index", model="better")
    whole, stub.batches = stored(), []
    Path("index/index.json").write_text('{"format": 2, "mod')
    assert stored() == whole and "its spare copy is used" in capsys.readouterr().err
    sdrsic.index("in", "index")
    assert json.loads(Path("index/index.json").read_text())["format"] == 2 and not stub.batches
    for name in ("index.json", "index.spare.json"):
        Path("index", name).write_text("")
    with pytest.raises(sdrsic.SdrsicError, match="is damaged, but the rows are not"):
        stored()
    with pytest.raises(sdrsic.SdrsicError, match="Give the model that did"):
        sdrsic.index("index", model="foreign")
    sdrsic.index("index", model="better")
    assert stored() == whole and not stub.batches
    (part,) = Path("index/features").iterdir()
    part.write_bytes(part.read_bytes()[:100])
    with pytest.raises(sdrsic.SdrsicError, match=f"{part.name} is damaged. Delete it"):
        sdrsic.index("in", "index")
    part.unlink()
    with pytest.raises(sdrsic.SdrsicError, match=r"is missing\. Copy the index again"):
        sdrsic.index("index")
    Path(f"index/parts/{part.stem}.parquet").unlink()
    sdrsic.index("in", "index")
    assert stored() == whole


def test_mistakes_are_named(folder):
    Path("site").mkdir()
    Path("site/index.json").write_text('{"format": 1, "pages": []}')
    for paths, output, message in (
        ("nowhere", "new", "does not exist"),
        ("in", "site", "is not an index"),
        ("in", None, "--output"),
    ):
        with pytest.raises(sdrsic.SdrsicError, match=message):
            sdrsic.index(paths, output)
    assert [path.name for path in Path("site").iterdir()] == ["index.json"]
    with update._writing(Path("index")), pytest.raises(sdrsic.SdrsicError, match="Another process"):
        sdrsic.index("in", "index")
