"""`sdrsic change`, with a detector that compares colours and tags that name a red or blue spot."""

import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely
import torch
import torch.nn.functional as F
from PIL import Image
from rasterio import Affine, warp
from scipy import ndimage

import sdrsic
from sdrsic.indexing.difference import CELL, KINDS, SAME, UNNAMED, Detector, sentence
from sdrsic.results.reading import ImageFinder
from sdrsic.runtime.errors import SdrsicError
from tests.imagery.rasters import UTM, write_raster
from tests.inference.conftest import Namer

TILE, RED, BLUE, GREEN = 128, (250, 20, 20), (20, 20, 250), (20, 250, 20)
PINK = (250, 20, 250)
BUILT = "a pond has become houses"
REAL = Detector.forward


class HueTagger:
    """Its features tell whether a picture has any red, and any blue."""

    def probabilities(self, features):
        return features


@pytest.fixture(autouse=True)
def colours(stub, monkeypatch):
    def forward(_, pairs):
        hues = F.avg_pool2d((pairs - pairs.mean(2, keepdim=True))[0], CELL)
        logits = torch.full((1, len(KINDS), *hues.shape[2:]), -20.0)
        logits[0, 0], logits[0, -1] = 0, (hues[0] - hues[1]).abs().amax(0) / 10 - 7
        return logits

    def encode(pixels):
        return (abs(pixels[..., None, :] - np.array([RED, BLUE])).sum(-1) < 40).any((1, 2)).astype(np.float32)

    monkeypatch.setattr(Detector, "forward", forward)
    monkeypatch.setattr(Namer, "tag_names", ["houses", "pond"])
    monkeypatch.setattr(Namer, "tagger", HueTagger(), raising=False)
    stub.size, stub.encode = TILE, encode
    return stub


def land(spot=None, seed=0):
    """Two rows of three tiles of grey ground. The spot lies in the last tile, near its top right."""
    grey = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(2 * TILE, 3 * TILE)), 3)
    values = np.dstack([(120 + 30 * grey / grey.std()).clip(20, 230)] * 3).astype(np.uint8)
    if spot:
        values[144:176, 336:368] = spot
    return values


def write(path, values, x=0, y=0):
    Path(path).parent.mkdir(exist_ok=True)
    return write_raster(path, values, **UTM | {"transform": UTM["transform"] @ Affine.translation(x, y)})


def spot_in_degrees():
    x, y = UTM["transform"] @ np.array([[336, 368], [176, 144]])
    (west, east), (south, north) = warp.transform(UTM["crs"], "OGC:CRS84", x, y)
    return shapely.box(west, south, east, north)


def assert_only_the_spot(rows, count=6):
    assert [row["caption"] for row in rows] == [BUILT] + [SAME] * (count - 1)
    outline, spot = shapely.from_geojson(rows[0]["outline"]), spot_in_degrees()
    assert (outline & spot).area > 0.9 * (outline | spot).area
    assert not any("outline" in row for row in rows[1:])


def test_a_change_is_ranked_first_named_and_outlined_and_light_is_no_change(invoke):
    darker = np.where(land(BLUE) == land(), land() * 0.8, land(BLUE)).astype(np.uint8)
    write("old.tif", darker), write("new.tif", land(RED))
    done = invoke("change", "old.tif", "new.tif")
    assert_only_the_spot(rows := json.loads(done.stdout))
    assert [rows[0][name] for name in ("before", "after", "x", "y", "width")] == ["old.tif", "new.tif", 256, 128, TILE]
    assert "Tiles: 1 changed, 5 unchanged" in done.stderr and "Only" not in done.stderr
    assert "new.tif: A pixel is" in done.stderr and "old.tif" not in done.stderr
    assert rows == sdrsic.change("old.tif", "new.tif")


def test_a_thing_is_named_where_it_changed_though_the_tile_had_one_already():
    old, new = land(BLUE), land(RED)
    old[208:240, 272:304] = new[208:240, 272:304] = RED
    assert_only_the_spot(sdrsic.change(write("old.tif", old), write("new.tif", new)))


def test_the_same_imagery_has_no_change_even_where_its_files_overlap():
    write("in/a.tif", land(BLUE)), write("in/b.tif", land(RED, seed=1))
    assert [(row["change"], row["caption"]) for row in sdrsic.change("in", "in")] == [(0, SAME)] * 12


def test_another_crs_and_pixel_size_and_a_shift_make_no_difference():
    with rasterio.open(write("shifted.tif", land(BLUE), 4, -3)) as file:
        values, grid = warp.reproject(
            file.read(), src_transform=file.transform, src_crs=file.crs, dst_crs="EPSG:4326", dst_resolution=7e-6
        )
    write_raster("old.tif", np.moveaxis(values, 0, 2), crs="EPSG:4326", transform=grid)
    rows = sdrsic.change("old.tif", write("new.tif", land(RED)))
    assert_only_the_spot(rows)
    assert rows[1]["change"] < 0.03


def test_rows_that_are_stored_from_the_south_keep_their_outline():
    flipped = UTM["transform"] @ Affine.translation(0, 2 * TILE) @ Affine.scale(1, -1)
    write_raster("south.tif", land(RED)[::-1], **UTM | {"transform": flipped})
    assert_only_the_spot(sdrsic.change(write("old.tif", land(BLUE)), "south.tif"))
    write_raster("south.tif", land(BLUE)[::-1], **UTM | {"transform": flipped})
    assert_only_the_spot(sdrsic.change("south.tif", write("new.tif", land(RED))))


def test_files_are_joined_and_ground_on_one_side_is_counted(invoke):
    write("old/west.tif", land(BLUE)[:, 170:300], 170), write("old/east.tif", land(BLUE)[:, 300:], 300)
    write("old/far.tif", land(), 5000), write("new.tif", land(RED))
    done = invoke("change", "old", "new.tif")
    assert_only_the_spot(rows := json.loads(done.stdout), 4)
    assert rows[0]["before"] == "old/east.tif"
    assert "Only new.tif covers 1.1 ha, which is 44% of its ground." in done.stderr
    assert "Only old covers 2.5 ha" in done.stderr and "1 of the 3 files in old have no partner" in done.stderr
    assert "2 without data on both dates" in done.stderr


def test_a_hole_in_either_date_is_no_change_and_nor_is_greener_ground():
    old, new = land(), land(GREEN)
    old[20:90, 30:100], new[150:200, 150:230] = 0, 0
    assert {row["caption"] for row in sdrsic.change(write("old.tif", old), write("new.tif", new))} == {SAME}


def test_sides_that_do_not_meet_are_refused():
    write("new.tif", land()), write("far.tif", land(), 5000), Image.fromarray(land()).save("in/a.png")
    Image.fromarray(land()).save("in/b.png")
    with pytest.raises(SdrsicError, match=r"no ground in common: far.tif spans 15.02\d+,.*, and new.tif spans 15.000"):
        sdrsic.change("far.tif", "new.tif")
    with pytest.raises(SdrsicError, match=r"in has no place on the map and holds a.png, b.png"):
        sdrsic.change("in", "new.tif")
    with pytest.raises(SdrsicError, match=r"is outside new\.tif"):
        sdrsic.change("new.tif", "new.tif", bbox=(0, 0, 1, 1))


def test_pictures_without_a_place_pair_by_name(invoke):
    pictures = {"old/x/a.bmp": BLUE, "old/y/a.png": None, "new/x/a.png": RED, "new/y/a.png": PINK, "new/z/a.png": None}
    for name, spot in (pictures | {"old/b.png": None}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(land(spot)[TILE:, -TILE:]).resize((256, 256) if "old" in name else (128, 128)).save(name)
    Image.fromarray(land()).save("new/b.png")
    done = invoke("change", "old", "new", status=1)
    assert {(row["before"], row["after"], row["caption"]) for row in json.loads(done.stdout)} == {
        ("old/x/a.bmp", "new/x/a.png", BUILT),
        ("old/y/a.png", "new/y/a.png", UNNAMED),
    }
    assert "no partner: new/z/a.png" in done.stderr and "old/b.png and new/b.png differ in shape" in done.stderr


def test_a_run_resumes_to_the_same_rows_and_notices_a_new_earlier_file(monkeypatch):
    write("old.tif", land(BLUE)), write("other.tif", land()), write("new.tif", land(RED))
    whole, compared, chances = sdrsic.change("old.tif", "new.tif", "whole.geojson"), [], Detector.chances

    def interrupted_once(detector, pair):
        compared.append(pair)
        if len(compared) == 5:
            raise KeyboardInterrupt
        return chances(detector, pair)

    monkeypatch.setattr(Detector, "chances", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        sdrsic.change("old.tif", "new.tif", "out.geojson")
    assert sdrsic.change("old.tif", "new.tif", "out.geojson") == whole and len(compared) == 5 + 2
    assert Path("out.geojson").read_bytes() == Path("whole.geojson").read_bytes()
    with pytest.raises(SdrsicError, match="its rows would go"):
        sdrsic.change("other.tif", "new.tif", "out.geojson")
    write("old.tif", land(RED))
    assert {row["change"] for row in sdrsic.change("old.tif", "new.tif", "out.geojson")} == {0}


@pytest.mark.parametrize("suffix", ["csv", "gpkg", "parquet"])
def test_the_rows_can_be_read_back(suffix):
    sdrsic.change(write("old.tif", land(BLUE)), write("new.tif", land(RED)), f"out.{suffix}")
    rows = sdrsic.read(f"out.{suffix}")
    assert [row["caption"] for row in rows] == [BUILT] + [SAME] * 5
    assert shapely.from_geojson(rows[0]["outline"]).contains(spot_in_degrees().centroid)
    for date, name in (("before", "old.tif"), ("after", "new.tif")):
        assert ImageFinder().find(rows[0], date) == str(Path(name).absolute())
        write(name, land(GREEN))
        with pytest.raises(SdrsicError, match="replaced or edited"):
            ImageFinder().find(rows[0], date)


def test_an_index_stands_for_its_imagery_and_keeps_its_bands(colours, monkeypatch):
    write("in/old.tif", land(BLUE)[..., ::-1]), write("new.tif", land(RED))
    with monkeypatch.context() as patch:
        patch.delattr(colours, "encode")
        sdrsic.index("in", "index", bands=[3, 2, 1])
    assert_only_the_spot(sdrsic.change("index", "new.tif"))
    Path("in/old.tif").unlink()
    with pytest.raises(SdrsicError, match=r"this imagery of it is missing: .*old\.tif"):
        sdrsic.change("index", "new.tif")


@pytest.mark.parametrize(
    ("spot", "said"), [((70, 185, 200), "a swimming pool has appeared"), (None, SAME)], ids=["pool", "light"]
)
def test_the_shipped_detector_names_a_new_pool_and_lets_other_light_pass(monkeypatch, spot, said):
    monkeypatch.setattr(Detector, "forward", REAL)
    old = (land()[:, :256] // 2 + (75, 65, 50)).astype(np.uint8)
    new = (old * (0.8, 0.85, 0.9) + 30).astype(np.uint8)
    if spot:
        new[97:113, 57:79], new[100:110, 60:76] = (190, 185, 175), spot
    Image.fromarray(old).save("old.png"), Image.fromarray(new).save("new.png")
    assert [row["caption"] for row in sdrsic.change("old.png", "new.png", tile=256)] == [said]
    assert [row["change"] for row in sdrsic.change("new.png", "new.png", tile=256)] == [0]


@pytest.mark.parametrize(
    ("kind", "gains", "said"),
    [
        ("building", {"bare ground": -0.7, "buildings": 0.8, "houses": 0.9}, "bare ground has become houses"),
        ("other", {"houses": -0.9, "orchard": 0.9}, "houses have become an orchard"),
        ("trees", {"houses": 0.9, "trees": -0.2}, "trees have been removed"),
        ("other", {"dry grass": -1, "lawn": 1, "many cars": 1, "houses": 0.1}, UNNAMED),
        ("solar", {}, "solar panels have appeared"),
    ],
)
def test_the_sentence_names_what_came_and_went_but_not_the_season(kind, gains, said):
    assert sentence(kind, gains) == said
