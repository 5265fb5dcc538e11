import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from sdrsic.imagery.pixels import Imagery
from sdrsic.runtime.errors import SdrsicError
from tests.helpers import topic_model, topic_task
from tests.imagery.rasters import UTM, noise, write_raster

pytestmark = pytest.mark.usefixtures("stub")


def blocks(rows, dtype="uint8", bands=3):
    """Grey squares of 16 pixels."""
    return np.kron(np.array(rows, dtype)[..., None], np.ones((16, 16, bands), dtype))


def features(done):
    return json.loads(done.stdout)["features"]


def greys(done):
    return [int(feature["properties"]["caption"].split()[0]) for feature in features(done)]


def test_each_tile_with_data_gets_its_own_caption_and_place(invoke):
    write_raster("scene.tif", blocks([[10, 0, 30], [255, 50, 60]]), nodata=255, **UTM)
    done = invoke("scene.tif", "--tile=16", "--format=geojson")
    assert greys(done) == [10, 30, 50, 60]
    assert "4 captioned, 2 empty" in done.stderr
    last = features(done)[-1]
    place = {"image": "scene.tif", "x": 32, "y": 16, "width": 16, "height": 16}
    assert last["properties"].items() >= (place | {"caption": "60 60 60", "confidence": 0.5}).items()
    metres = np.array([[16, -8], [16, -16], [24, -16], [24, -8], [16, -8]]) / 0.9996  # UTM's scale on its meridian
    expected = [15, 0] + metres / [111_319.5, 110_574.3]  # a degree at the equator
    np.testing.assert_allclose(last["geometry"]["coordinates"], [expected], rtol=0, atol=1e-7)


def test_tiles_default_to_the_training_size_and_may_overlap(invoke, stub):
    write_raster("scene.tif", blocks([[20, 40, 60]] * 2), **UTM)
    assert "does not record its images' size" in invoke("scene.tif", "--format=geojson").stderr
    stub.trained = Imagery(tile=32, resolution=0.1)
    done = invoke("scene.tif", "--format=geojson", "--overlap=24")
    assert greys(done) == [30, 40, 50]
    assert "Warning: A pixel is 0.501 m" in done.stderr


def test_one_stretch_serves_the_scene_and_any_box_in_it(invoke, stub):
    write_raster("scene.tif", blocks([[1000, 1200, 2000, 9999]], "uint16", 4), nodata=9999, **UTM)
    command = ("scene.tif", "--format=geojson", "--bands=3,2,1")
    whole = invoke(*command)
    assert greys(whole) == [0, 51, 255] and "from 1000 to 2000" in whole.stderr
    trial = invoke(*command, "--bbox", "15.0001,-1,15.00011,1")
    assert greys(trial) == [51] and features(trial)[0]["geometry"] == features(whole)[1]["geometry"]
    stub.trained = Imagery(scale=[0, 2550], dtype="uint16")
    assert greys(invoke(*command)) == [100, 120, 200]
    assert greys(invoke(*command, "--scale=auto")) == [0, 51, 255]


def test_without_a_crs_there_is_no_map_but_a_table(invoke):
    Image.fromarray(blocks([[10, 20]])).save("scene.png")
    with pytest.raises(SdrsicError, match=r"scene\.png has no coordinate reference system.*--format csv"):
        invoke("scene.png", "--output=out.geojson")
    assert not Path("out.geojson").exists()
    assert [row[:7] for row in csv.reader(io.StringIO(invoke("scene.png", "--tile=16", "--format=csv").stdout))] == [
        ["image", "x", "y", "width", "height", "caption", "confidence"],
        ["scene.png", "0", "0", "16", "16", "10 10 10", "0.5"],
        ["scene.png", "16", "0", "16", "16", "20 20 20", "0.5"],
    ]


def test_a_drone_photo_is_a_point(invoke):
    exif, gps = Image.Exif(), ExifTags.GPS
    exif[ExifTags.IFD.GPSInfo] = {
        gps.GPSLatitudeRef: "S",
        gps.GPSLatitude: (33.0, 51.0, 36.0),
        gps.GPSLongitudeRef: "W",
        gps.GPSLongitude: (70.0, 30.0, 0.9),
    }
    Image.fromarray(noise(32, 48, 3)).save("drone.jpg", exif=exif)
    (photo,) = features(invoke("drone.jpg", "--format=geojson"))
    assert photo["geometry"] == {"type": "Point", "coordinates": [-70.50025, -33.86]}
    assert photo["properties"]["caption"] == invoke("drone.jpg").stdout.strip()
    tiles = features(invoke("drone.jpg", "--format=geojson", "--tile=32", "--bbox=-71,-34,-70,-33"))
    assert [tile["geometry"] for tile in tiles] == [photo["geometry"]] * 2
    with pytest.raises(SdrsicError, match=r"does not hold drone\.jpg, which was taken at -70\.50025,-33\.86"):
        invoke("drone.jpg", "--bbox=1,2,3,4")


def test_a_scene_at_a_url_is_read_in_ranges(invoke, server):
    values = noise(2048, 2048, 3)
    path = write_raster(server.folder / "scene.tif", values, driver="COG", blocksize=256, compress="none", **UTM)
    options = ("--tile=256", "--format=geojson", "--bbox=15.003,-0.003,15.0031,-0.0029")
    url = f"{server.url}/scene.tif?token={'a' * 300}"
    (remote,), (local,) = (features(invoke(name, *options)) for name in (url, path))
    assert (remote["geometry"], remote["properties"]["caption"]) == (local["geometry"], local["properties"]["caption"])
    assert remote["properties"]["image"] == f"{server.url}/scene.tif"
    requests = server.requests()
    assert {name for name, _ in requests} == {"scene.tif"}
    assert 0 < sum(size for _, size in requests) < path.stat().st_size / 20
    with pytest.raises(SdrsicError, match=r"gone\.tif cannot be read.*Check the address"):
        invoke(f"{server.url}/gone.tif", *options)


def test_damage_loses_only_the_tiles_and_files_that_it_touches(invoke):
    path = write_raster(Path("a.tif"), noise(32, 32, 3), tiled=True, blockxsize=16, blockysize=16, **UTM)
    path.write_bytes(path.read_bytes()[:-1000])
    Path("b.tif").write_text("not an image")
    write_raster("c.tif", blocks([[7]]), **UTM)
    done = invoke(".", "--format=geojson", status=1)
    assert [feature["properties"]["image"] for feature in features(done)] == ["a.tif", "a.tif", "c.tif"]
    assert done.stderr.count("Error: a.tif") == done.stderr.count("Error: b.tif") == 1
    assert "3 captioned, 3 failed" in done.stderr


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--tile=0", "from 16 to 8192"),
        ("--overlap=16", "less than a tile's 16 pixels"),
        ("--bbox=500000,-16,500016,0", "in degrees"),
        ("--bbox=1,2,3", "WEST,SOUTH,EAST,NORTH"),
        ("--bbox=1,2,3,4", r"outside scene\.tif, which spans 15\.00000,-0\.00007,15\.00007,"),
        ("--format=coco", "With tiles"),
        ("--bands=4", "no band 4"),
        ("--output=scene.tif", "files are not written"),
    ],
)
def test_mistakes_are_named(invoke, option, message):
    write_raster("scene.tif", blocks([[10]]), **UTM)
    with pytest.raises(SdrsicError, match=message):
        invoke("scene.tif", "--tile=16", option)


def test_a_topic_model_captions_tiles_under_a_topic(invoke, stub, tmp_path, monkeypatch):
    captioner = topic_task(tmp_path).base.captioner
    stub.encode = lambda pixels: np.ones((len(pixels), captioner.width), np.float32)
    captioner.encoder["weights"] = "tests/colours"
    monkeypatch.setattr("sdrsic.decoding.captioner.Captioner.load", lambda *_: captioner)
    monkeypatch.setattr("sdrsic.topics.lda.TopicModel.load", lambda _: topic_model())
    write_raster("scene.tif", blocks([[10, 20]]), **UTM)
    found = [tile["properties"] for tile in features(invoke("scene.tif", "--format=geojson", "--topic=planes"))]
    assert [(tile["x"], tile["topic"], tile["words"]) for tile in found] == [(x, 2, "planes airport") for x in (0, 16)]
    with pytest.raises(SdrsicError, match="There is no topic 9"):
        invoke("scene.tif", "--topic=9", "--output=out.geojson")
    assert not Path("out.geojson").exists()
