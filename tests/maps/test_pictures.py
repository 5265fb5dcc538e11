"""The imagery and the places in a page's data."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from PIL import ExifTags, Image
from rasterio import Affine
from shapely.geometry import shape
from typer.testing import CliRunner

import sdrsic as api
from sdrsic.cli import app
from sdrsic.imagery.finding import source_of
from sdrsic.maps import pictures, results
from tests.maps.scenes import BLUE, RED, YELLOW, data_of, decoded, is_near, quartered, square, tile, write_raster


@pytest.fixture
def draw(tmp_path):
    return lambda rows, **options: data_of(api.map(rows, tmp_path / "map.html", **options))


def test_tiles_and_whole_images_get_their_footprints(tmp_path, draw):
    scene = write_raster(tmp_path / "scene.tif", quartered(200))
    data = draw([tile(scene, 100, 100, 100), {"image": scene, "caption": "all"}])
    part, whole = (shape(row["geometry"]) for row in data["rows"])
    assert whole.bounds == pytest.approx((-117, 33.9787, -116.9978, 33.9805), abs=2e-4)
    assert part.bounds[0::3] == pytest.approx((whole.centroid.x, whole.centroid.y), abs=1e-6)
    picture = decoded(data["pictures"][data["rows"][0]["picture"]])
    assert picture.size == (100, 100)
    assert is_near(picture.getpixel((50, 50)), YELLOW)


def test_a_photo_lies_at_its_camera_or_nowhere(tmp_path, draw):
    exif, gps, photo = Image.Exif(), ExifTags.GPS, Image.fromarray(quartered(32))
    position = {gps.GPSLatitudeRef: "S", gps.GPSLatitude: (10, 30, 0), gps.GPSLongitudeRef: "E"}
    exif[ExifTags.IFD.GPSInfo] = position | {gps.GPSLongitude: (20, 0, 0)}
    photo.save(tmp_path / "a.jpg", exif=exif)
    photo.save(tmp_path / "b.png")
    data = draw([{"image": tmp_path / name, "caption": "a"} for name in ("a.jpg", "b.png")])
    assert [row.get("geometry") for row in data["rows"]] == [{"type": "Point", "coordinates": [20, -10.5]}, None]
    assert len(data["pictures"]) == 2


def test_the_budget_holds_and_is_used(tmp_path, draw, capsys):
    noise = np.random.default_rng(0).integers(0, 255, (32, 32, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    scenes = [write_raster(tmp_path / f"{name}.tif", noise) for name in "ab"]
    rows = [tile(scene, x, y, 128) for scene in scenes for x in (0, 128) for y in (0, 128)]
    data = draw(rows, budget=0.02)
    assert (len(data["pictures"]), len(data["cells"])) == (8, 2)
    assert 10_000 < sum(len(picture[0]) for picture in data["pictures"] + data["cells"]) <= 20_000
    assert all("geometry" in row and "picture" not in row for row in draw(rows, budget=0)["rows"])
    assert "no room for 8 of the pictures" in capsys.readouterr().err


def test_only_the_cells_near_a_result_are_read(tmp_path, draw, monkeypatch):
    monkeypatch.setattr(pictures, "CELL", 32)
    monkeypatch.setattr(pictures, "NEARBY_CELLS", 4)
    data = draw([tile(write_raster(tmp_path / "scene.tif", quartered(320)), 16, 0, 32)])
    assert len(data["cells"]) == 2 + 4
    assert all(is_near(decoded(cell).getpixel((9, 9)), RED) for cell in data["cells"])


def test_bands_scale_and_nodata_are_followed(tmp_path, draw):
    values = quartered(64).astype(np.uint16) * 10
    values[32:, 32:] = 7
    rows = [{"image": write_raster(tmp_path / "deep.tif", values), "caption": "a"}]
    picture = decoded(draw(rows, bands=[3, 2, 1], scale=[0, 5100], nodata=7)["pictures"][0])
    assert is_near(picture.getpixel((9, 9)), np.divide(BLUE, 2).astype(int))
    assert (picture.getpixel((9, 9))[3], picture.getpixel((50, 50))[3]) == (255, 0)
    assert decoded(draw(rows)["pictures"][0]).getpixel((9, 9))[0] > 240  # stretched


def test_a_scene_across_the_antimeridian_stays_in_one_piece(tmp_path, draw):
    place = {"crs": "EPSG:32660", "transform": Affine(100, 0, 830_000, 0, -100, 10_000)}
    data = draw([{"image": write_raster(tmp_path / "a.tif", quartered(64), **place), "caption": "a"}])
    assert data["rows"][0]["geometry"]["type"] == "MultiPolygon"
    assert np.ptp(data["pictures"][0][1][::2]) < 0.1


@pytest.fixture
def port():
    """The port of a server that refuses every request."""
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server.server_port
        server.shutdown()


def test_a_page_holds_no_password_signature_or_local_path(tmp_path, port):
    (folder := tmp_path / "alice/private/2020").mkdir(parents=True)
    scene = write_raster(folder / "a.tif", quartered(32))
    (folder / "bad.tif").write_text("damaged")
    url = f"http://alice:hunter2@127.0.0.1:{port}/s.tif?sig=hunter3"
    images = scene, folder / "bad.tif", folder / "gone.tif", url, r"C:\Users\alice\b.tif"
    page = api.map([tile(image, 0, 0, 8, source=str(image)) for image in images], tmp_path / "out/deep/map.html")
    assert [word for word in ("alice", "hunter", "private", tmp_path.name) if word in page.read_text()] == []
    names = [image["name"] for image in data_of(page)["images"]]
    assert names[:3] + names[4:] == ["2020/a.tif", "2020/bad.tif", "2020/gone.tif", "b.tif"]


def test_a_replaced_file_is_not_drawn_under_its_old_caption(tmp_path, draw):
    scene = write_raster(tmp_path / "a.tif", quartered(32))
    rows = [tile(scene, 0, 0, 16, content=source_of(scene).content())]
    assert len(draw(rows)["pictures"]) == 1
    write_raster(scene, quartered(32)[::-1])
    data = draw(rows)
    assert (data["pictures"], data["cells"]) == ([], [])
    assert data["images"][0]["problem"].startswith("a.tif is not the file that these rows describe")


def test_a_page_that_was_edited_is_kept(tmp_path, draw):
    draw(rows := [tile("a.tif", 0, 0, 8)])
    (tmp_path / "map.html").write_text("mine")
    with pytest.raises(api.SdrsicError, match=r"would replace .*map.html .* changed after"):
        draw(rows)
    assert len(draw(api.to_geodataframe(rows), overwrite=True)["rows"]) == 1


@pytest.mark.parametrize(
    ("rows", "message"),
    [([], "holds no results"), ([{"caption": "a"}], "no image in row 1"), ([{"image": "a"}] * 4, "over 3 results")],
)
def test_rows_that_no_page_can_show_are_refused(draw, monkeypatch, rows, message):
    monkeypatch.setattr(results, "MOST", 3)
    with pytest.raises(api.SdrsicError, match=message):
        draw(rows)


def test_the_command_reports_unreadable_images_and_keeps_their_footprints(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_raster(tmp_path / "small.tif", quartered(32))
    write_raster(tmp_path / "good.tif", quartered(32))
    rows = [tile("gone.tif", 0, 0, 9, geometry=square(1, 2)), tile("small.tif", 0, 0, 64), tile("good.tif", 0, 0, 16)]
    (tmp_path / "found.json").write_text(json.dumps(rows))
    done = CliRunner().invoke(app, ["map", "found.json", "--output", "map.html", "--bands", "3,2,1", "--basemap"])
    assert done.exit_code == 0
    assert "gone.tif does not exist" in done.stderr
    assert "small.tif has no tile of 64 × 64" in done.stderr
    data = data_of(tmp_path / "map.html")
    assert [("geometry" in row, "picture" in row) for row in data["rows"]] == [(True, False)] * 2 + [(True, True)]
    assert is_near(decoded(data["pictures"][0]).getpixel((8, 8)), BLUE)
    assert data["basemap"]["origin"] == "https://tile.openstreetmap.org"


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("found.json", {}, "such as map.html"),
        ("map.html", {"budget": -1}, "--budget is -1"),
        ("map.html", {"basemap": "satellite"}, "address of its tiles"),
        ("map.html", {"bands": [1, 2]}, "three band numbers"),
    ],
)
def test_bad_options_are_refused(tmp_path, name, options, message):
    with pytest.raises(api.SdrsicError, match=message):
        api.map([tile("a.tif", 0, 0, 8)], tmp_path / name, **options)
    assert not list(tmp_path.iterdir())
