import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio
from PIL import ExifTags, Image
from rasterio import Affine

from sdrsic.imagery.dates import date_of
from sdrsic.imagery.ground import Box
from sdrsic.imagery.pixels import PLAIN, Imagery
from sdrsic.imagery.plan import Plan, Source, compare_ground
from sdrsic.imagery.rasters import Raster, open_raster
from sdrsic.imagery.tiles import Tile
from sdrsic.runtime.errors import SdrsicError
from tests.imagery.planning import blocks, column, greys, pieces
from tests.imagery.rasters import UTM, noise, write_raster

GPS = ExifTags.GPS
SANTIAGO = {
    GPS.GPSLatitudeRef: "S",
    GPS.GPSLatitude: (33.0, 51.0, 36.0),
    GPS.GPSLongitudeRef: "W",
    GPS.GPSLongitude: (70.0, 30.0, 0.9),
}


def write_photo(path, gps, size=(32, 48), taken=None):
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = gps
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: taken} if taken else {}
    Image.fromarray(noise(*size, 3)).save(path, exif=exif)
    return path


def windows(read):
    return [tuple(piece.place[key] for key in Tile._fields) for piece in read]


def test_each_tile_with_data_gets_its_own_picture_and_place():
    write_raster("scene_2019.tif", blocks([[10, 0, 30], [255, 50, 60]]), nodata=255, **UTM)
    read = pieces("scene_2019.tif")
    assert greys(read) == [10, None, 30, None, 50, 60]
    geometry = read[-1].place.pop("geometry")
    assert read[-1].place == {"image": "scene_2019.tif", "x": 32, "y": 16, "width": 16, "height": 16, "date": "2019"}
    metres = np.array([[16, -8], [16, -16], [24, -16], [24, -8], [16, -8]]) / 0.9996  # UTM's scale on its meridian
    expected = [15, 0] + metres / [111_319.5, 110_574.3]  # a degree at the equator
    np.testing.assert_allclose(geometry["coordinates"], [expected], rtol=0, atol=1e-7)


def test_a_scene_survives_pickling_and_gives_the_tiles_that_are_asked_for():
    plan = Plan(PLAIN, size=16)
    scene = pickle.loads(pickle.dumps(plan.scene(Source(write_raster("a.tif", blocks([[10, 20, 30]]), **UTM)))))
    assert greys(plan.read(scene, iter([2, 0]))) == [30, 10]
    Path("a.tif").unlink()
    assert [str(piece.picture) for piece in plan.read(scene, [0, 1])] == ["a.tif does not exist."] * 2


@pytest.mark.parametrize(
    ("name", "options", "count", "tiled"),
    [
        ("placed.tif", {}, 3, True),
        ("placed.tif", {"size": 64}, 1, True),
        ("placed.tif", {"whole": True}, 1, False),
        ("small.png", {}, 1, False),
        ("small.png", {"tile": 16}, 3, True),
        ("small.png", {"tile": 48}, 1, False),
        ("small.png", {"overlap": 8}, 5, True),
        ("long.png", {"size": 1024}, 3, True),
        ("long.png", {"whole": True}, 1, False),
        ("photo.jpg", {}, 1, False),
        ("photo.jpg", {"tile": 1024}, 3, True),
    ],
)
def test_one_rule_decides_what_is_tiled(name, options, count, tiled):
    write_raster("placed.tif", noise(16, 48, 3), **UTM)
    Image.fromarray(noise(16, 48, 3)).save("small.png")
    Image.fromarray(noise(16, 2049, 3)).save("long.png")
    write_photo("photo.jpg", SANTIAGO, (16, 2049))
    assert ["x" in piece.place for piece in pieces(name, **options)] == [tiled] * count


def test_tiles_have_the_training_size_and_may_overlap(capsys):
    write_raster("scene.tif", blocks([[20, 40, 60]] * 2), **UTM)
    pieces("scene.tif")
    assert "does not record its images' size" in capsys.readouterr().err
    assert greys(pieces("scene.tif", imagery=Imagery(tile=32, resolution=0.1), overlap=24)) == [30, 40, 50]
    assert "Warning: A pixel is 0.501 m" in capsys.readouterr().err


def test_the_warning_on_resolution_allows_for_the_tiles_size():
    trained = Imagery(tile=256, resolution=0.3)
    assert compare_ground(0.5, 256, trained) is compare_ground(0.1, 768, trained) is None
    assert "--tile 768" in compare_ground(0.1, 256, trained)
    assert "too small to see" in compare_ground(3, 26, trained)


@pytest.mark.parametrize(
    ("crs", "transform", "tile"),
    [
        (UTM["crs"], UTM["transform"], (100, 100)),
        ("EPSG:4326", Affine(0.5 / 111_195, 0, 25, 0, -0.5 / 111_195, 60), (200, 100)),
        (UTM["crs"], Affine(0.5, 0, 500_000, 0, -0.25, 0), (100, 199)),
        ('LOCAL_CS["site",UNIT["foot",0.3048]]', Affine(2, 0, 100, 0, -2, 100), (82, 82)),
    ],
)
def test_tiles_cover_the_models_metres_each_way(crs, transform, tile):
    write_raster("scene.tif", noise(400, 400, 3), crs=crs, transform=transform)
    assert {window[2:] for window in windows(pieces("scene.tif", metres=50))} == {tile}


def test_one_stretch_serves_the_scene_a_box_a_tile_and_an_array(capsys):
    values = blocks([[1000, 1200, 2000, 9999]], "uint16")
    write_raster("scene.tif", values, nodata=9999, **UTM)
    whole = pieces("scene.tif")
    assert greys(whole) == [0, 51, 255, None] and "from 1000 to 2000" in capsys.readouterr().err
    assert pieces("scene.tif", bbox="15.0001,-1,15.00011,1") == whole[1:2]
    plan = Plan(PLAIN, size=16)
    for image in ("scene.tif", np.ma.masked_equal(values, 9999)):
        assert plan.picture(image, Tile(16, 0, 16, 16)) == plan.picture(image).crop((16, 0, 32, 16)) == whole[1].picture
        with pytest.raises(SdrsicError, match="has no tile of 16 × 16 pixels at 60,0"):
            plan.picture(image, Tile(60, 0, 16, 16))
    trained = Imagery(scale=[0, 2550], dtype="uint16")
    assert greys(pieces("scene.tif", imagery=trained)) == [100, 120, 200, None]
    assert greys(pieces("scene.tif", imagery=trained, scale="auto")) == [0, 51, 255, None]


def test_the_stretch_finds_a_speck_of_data_and_reads_only_windows(monkeypatch):
    shape = {"width": 6000, "height": 6000, "count": 1, "dtype": "uint16", "tiled": True, "sparse_ok": True}
    with rasterio.open("a.tif", "w", **shape, **UTM) as file:
        file.write(np.full((1, 9, 9), 700, np.uint16), window=((3000, 3009), (5000, 5009)))
    asked, read = [], Raster.read
    monkeypatch.setattr(Raster, "read", lambda *arguments: asked.append(arguments[2]) or read(*arguments))
    with open_raster("a.tif") as raster:
        assert set(raster.sample(PLAIN, 256)) == {700}
    assert len(set(asked)) == len(asked) == 24 * 24


@pytest.mark.parametrize("kind", ["alpha", "mask", "flag"])
def test_a_tile_that_is_mostly_hidden_is_blank(kind):
    values, shown = blocks([[10, 20, 30]]), np.full((16, 48), 255, np.uint8)
    shown[:7, :16] = shown[:9, 16:32] = 0
    if kind == "flag":
        values[shown == 0] = 99
    values = np.dstack([values, shown]) if kind == "alpha" else values
    write_raster("scene.tif", values, mask=shown if kind == "mask" else None, **UTM)
    assert [bool(piece.picture) for piece in pieces("scene.tif", nodata=99)] == [True, False, True]


def test_a_strip_narrower_than_half_a_tile_keeps_its_tiles_and_a_blank_file_is_named(capsys):
    shown = np.zeros((32, 48), np.uint8)
    shown[10:17] = 255
    write_raster("strip.tif", np.dstack([noise(32, 48, 3), shown]), **UTM)
    assert [bool(piece.picture) for piece in pieces("strip.tif")] == [True] * 3 + [False] * 3
    assert "blank" not in capsys.readouterr().err
    assert greys(pieces(write_raster("none.tif", blocks([[0, 0]]), **UTM))) == [None, None]
    assert capsys.readouterr().err.count("none.tif is blank, so it gets no rows") == 1


@pytest.mark.parametrize(
    ("dtype", "collar", "flag"),
    [
        ("uint8", 255, "--nodata 255"),
        ("uint8", 254, "a collar"),
        ("uint8", 1, "a collar"),
        ("uint8", 205, "a collar"),
        ("uint16", 65535, "--nodata 65535"),
        ("int16", -9999, "--nodata -9999"),
        ("float32", np.finfo("float32").min, "--nodata -3.40282e+38"),
    ],
)
def test_an_untagged_collar_is_blank_and_is_named(capsys, dtype, collar, flag):
    values = noise(64, 192, 3, dtype=dtype)
    values[:, :128] = collar
    assert greys(pieces(write_raster("scene.tif", values, **UTM), tile=64)) == [None, None, pytest.approx(128, abs=3)]
    assert capsys.readouterr().err.count(flag) == 1
    if flag.startswith("--"):
        pieces("scene.tif", tile=64, nodata=float(flag.split()[1]))
        assert "nodata" not in capsys.readouterr().err


@pytest.mark.parametrize("bands", [None, [1, 2, 3]])
def test_near_infrared_that_is_tagged_as_alpha_hides_no_water(capsys, bands):
    infrared = np.hstack([np.zeros((16, 16), np.uint8), noise(16, 16)])
    write_raster("scene.tif", np.dstack([blocks([[10, 20]]), infrared]), "red green blue alpha", **UTM)
    assert greys(pieces("scene.tif", bands=bands)) == [10, 20]
    assert capsys.readouterr().err.count("bands 1, 2, 3 of 4 are red, green and blue") == 1


def test_files_beside_a_picture_place_it_as_a_geotiffs_tags_do():
    values = blocks([[10, 20]])
    write_raster("tags.tif", values, **UTM)
    write_raster("aux.png", values, driver="PNG", **UTM)
    Image.fromarray(values).save("world.png")
    Path("world.pgw").write_text("0.5\n0\n0\n-0.5\n500000.25\n-0.25\n")
    Path("world.prj").write_text(rasterio.CRS.from_epsg(32633).to_wkt(version="WKT1_ESRI"))
    places = column(pieces(".", placed=True), "geometry")
    assert places[:2] == places[2:4] == places[4:]
    Path("world.pgw").write_text("0.5")
    with pytest.raises(SdrsicError, match=r"world\.pgw should say where"):
        pieces("world.png")


@pytest.mark.parametrize("crs", ["EPSG:32633", "+proj=utm +zone=33 +datum=WGS84", "urn:ogc:def:crs:EPSG::32633"])
def test_decimal_commas_and_any_spelling_of_a_crs_place_a_picture(crs):
    write_raster("tags.tif", blocks([[10]]), **UTM)
    Image.fromarray(blocks([[10]])).save("world.jpg")
    Path("world.jgw").write_bytes(b"0,5\r\n0\r\n0\r\n-0,5\r\n500000,25\r\n-0,25")
    Path("world.jpg.aux.xml").write_text(f"<PAMDataset><SRS>{crs}</SRS></PAMDataset>")
    first, second = column(pieces(".", placed=True), "geometry")
    assert first == second
    Path("world.jgw").write_text("0,5\n0\n0\n-0,5\n500.000,25\n-0,25")
    with pytest.raises(SdrsicError, match=r"world\.jgw should say where"):
        pieces("world.jpg")


@pytest.mark.parametrize(
    ("name", "count", "cause"),
    [
        ("local.tif", 2, "has a local coordinate reference system"),
        ("world.png", 2, "has no coordinate reference system (CRS) for its world file"),
        ("no_sides.jpg", 1, "do not give the hemisphere"),
        ("no_longitude.jpg", 1, "lack a latitude or a longitude"),
        ("no_fix.jpg", 1, "no valid position"),
    ],
)
def test_the_user_hears_why_georeferencing_gives_no_place(capsys, name, count, cause):
    write_raster("local.tif", noise(16, 32, 3), crs='LOCAL_CS["site",UNIT["metre",1]]', transform=UTM["transform"])
    Image.fromarray(noise(16, 32, 3)).save("world.png")
    Path("world.pgw").write_text("0.5\n0\n0\n-0.5\n500000.25\n-0.25\n")
    write_photo("no_sides.jpg", {key: SANTIAGO[key] for key in (GPS.GPSLatitude, GPS.GPSLongitude)})
    write_photo("no_longitude.jpg", {key: SANTIAGO[key] for key in (GPS.GPSLatitude, GPS.GPSLatitudeRef)})
    write_photo("no_fix.jpg", SANTIAGO | dict.fromkeys((GPS.GPSLatitude, GPS.GPSLongitude), (0.0, 0.0, 0.0)))
    assert column(pieces(name), "geometry") == [None] * count
    assert cause in capsys.readouterr().err
    with pytest.raises(SdrsicError, match="cannot be put on a map") as refusal:
        pieces(name, placed=True)
    assert cause in str(refusal.value)


def test_an_ordinary_picture_needs_no_place_and_no_gdal():
    Image.fromarray(blocks([[10, 20]])).save("scene.png")
    with pytest.raises(SdrsicError, match=r"scene\.png has no coordinate reference system.*--format csv"):
        pieces("scene.png", placed=True)
    code = (
        f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r}); from tests.imagery.planning import *;"
        "print(greys(pieces('.')), {'rasterio', 'requests', 'torch'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("[15] set()\n", "")


def test_a_south_up_scene_has_the_tiles_of_its_twin():
    values = noise(40, 16, 3)
    write_raster("north.tif", values, **UTM)
    write_raster("south.tif", values[::-1], crs=UTM["crs"], transform=Affine(0.5, 0, 500_000, 0, 0.5, -20))
    north, south = pieces("north.tif"), pieces("south.tif")
    assert column(south, "y") == [24, 8, 0] and column(south, "geometry") == column(north, "geometry")
    assert [piece.picture for piece in south] == [piece.picture for piece in north]


def test_a_drone_photo_is_a_dated_point():
    (photo,) = pieces(write_photo("drone.jpg", SANTIAGO, taken="2021:05:03 10:11:12"), placed=True)
    point = {"type": "Point", "coordinates": [-70.50025, -33.86]}
    assert photo.place == {"image": "drone.jpg", "date": "2021-05-03", "geometry": point}
    tiles = pieces("drone.jpg", tile=32, bbox="-71,-34,-70,-33")
    assert (column(tiles, "geometry"), column(tiles, "date")) == ([point] * 2, ["2021-05-03"] * 2)
    plan = Plan(PLAIN, size=16, box=Box(1, 2, 3, 4))
    assert len(scene := plan.scene(Source("drone.jpg"))) == 0
    assert "does not hold drone.jpg, which was taken at -70.50025,-33.86" in str(plan.outside([scene]))


@pytest.mark.parametrize(
    ("stem", "tags", "date"),
    [
        ("claremont_2016_12", {}, "2016"),
        ("ortho2019", {}, "2019"),
        ("m_3311701_ne_11_060_20180716_20190210", {}, "2018-07-16"),
        ("T11SNA_20240601T100000_TCI_10m", {}, "2024-06-01"),
        ("DJI_20230405101112_0001", {}, "2023-04-05"),
        ("flight 2022-03-09", {}, "2022-03-09"),
        ("claremont_2016_12", {"TIFFTAG_DATETIME": "2021:01:02 00:00:00"}, "2016"),
        ("claremont_2016_12", {"TIFFTAG_DATETIME": "2016:07:02 00:00:00"}, "2016-07-02"),
        ("scene_2016", {"ACQUISITIONDATETIME": "2015-12-30 10:00:00"}, "2015-12-30"),
        ("scene", {"TIFFTAG_DATETIME": "0000:00:00 00:00:00"}, None),
        *[(stem, {}, None) for stem in ("IMG_2016", "2016", "tile_0_2000", "a_2016_2018", "site_4096", "s_20181345")],
    ],
)
def test_a_date_comes_from_tags_or_an_unambiguous_name(stem, tags, date):
    assert date_of(stem, tags) == date


def test_damage_loses_only_the_tiles_that_it_touches():
    path = write_raster(Path("a.tif"), noise(32, 32, 3), tiled=True, blockxsize=16, blockysize=16, **UTM)
    path.write_bytes(path.read_bytes()[:-1000])
    assert [isinstance(piece.picture, SdrsicError) for piece in pieces(path)] == [False, False, True, True]


@pytest.mark.parametrize(("side", "message"), [(2_000_000_000, "1,000,000 along"), (900_000, "tiles, and one")])
def test_a_raster_past_a_limit_is_refused(side, message):
    size = f'rasterXSize="{side}" rasterYSize="{side}"'
    Path("a.vrt").write_text(f'<VRTDataset {size}><VRTRasterBand dataType="Byte" band="1"/></VRTDataset>')
    with pytest.raises(SdrsicError, match=message):
        pieces("a.vrt", size=256)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tile": 0}, "from 16 to 8192"),
        ({"overlap": 16}, "less than a tile's 16 pixels"),
        ({"bbox": "500000,-16,500016,0"}, "in degrees"),
        ({"bbox": "1,2,3"}, "WEST,SOUTH,EAST,NORTH"),
        ({"bbox": "-118.4,34,-118.5,34.1"}, "Swap them, as in --bbox -118.5,34.0,-118.4,34.1"),
        ({"bands": [4]}, "no band 4"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(SdrsicError, match=message):
        pieces(write_raster("scene.tif", blocks([[10]]), **UTM), **options)


def test_a_box_may_cross_the_antimeridian_and_one_that_misses_says_where_the_scene_is():
    plan = Plan(PLAIN, size=16, box=Box.parse("179,-1,-179,1"))
    scene = plan.scene(Source(write_raster("scene.tif", blocks([[10]]), **UTM)))
    assert len(scene) == 0
    assert "outside scene.tif, which spans 15.00000,-0.00007,15.00007," in str(plan.outside([scene]))
