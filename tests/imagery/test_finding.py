import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import rasterio.shutil
from PIL import Image
from rasterio import Affine

from sdrsic.imagery import finding, products
from sdrsic.imagery.pixels import PLAIN
from sdrsic.imagery.plan import Plan, Source, find_imagery, source_of
from sdrsic.imagery.sources import TRUST
from sdrsic.runtime.errors import SdrsicError
from tests.imagery.planning import column, pieces
from tests.imagery.rasters import UTM, noise, write_raster
from tests.imagery.test_sources import mosaic

RGB = noise(16, 16, 3)
ELSEWHERE = UTM | {"transform": UTM["transform"] @ Affine.translation(500, 0)}


def put(name, values=RGB, place=UTM, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if name.endswith(".tif"):
        return write_raster(name, values, **place, **options)
    Image.fromarray(values).save(name)
    return name


def found(*paths, **options):
    sources, left_out, errors = find_imagery(paths, **options)
    assert not errors
    return [source.name for source in sources], dict(left_out)


def pixels(name):
    return np.asarray(Plan(PLAIN, size=16).picture(name))


def test_true_colour_is_preferred_to_its_bands_masks_and_copies():
    for metres in (10, 20):
        for band in ("TCI", "B02", "B03", "B04"):
            put(f"p/R{metres}m/T1_{band}_{metres}m.tif", RGB if band == "TCI" else RGB[..., 0].astype("uint16"))
    put("p/R20m/T1_B8A_20m.tif", RGB[..., 0])
    put("p/QI/MSK_CLDPRB.tif", RGB[..., 0])
    put("p/QI/T1_PVI.tif")
    Path("p/manifest.xml").touch()
    assert found("p") == (
        ["p/R10m/T1_TCI_10m.tif"],
        {products.SINGLE_BANDS: 4, products.PREVIEWS: 5, products.LAYERS: 1, finding.NOT_IMAGES: 1},
    )


def test_layers_are_known_by_name_type_values_or_ground_and_grey_photographs_stay():
    grey = RGB[..., 0]
    kept = [put("1950/ortho.tif", grey), put("green_bay.tif", grey, ELSEWHERE), put("old.jpg", grey), put("ortho.tif")]
    put("odm_dem/a.tif", grey)
    put("surface.tif", grey.astype("float32"), ELSEWHERE)
    put("classes.png", grey // 64)
    put("ortho_labels.png", RGB // 128 * 255)
    put("intensity.tif", grey)
    names, left_out = found(".")
    assert sorted(names) == kept and left_out == {products.LAYERS: 4, products.SINGLE_BANDS: 1}
    assert found("odm_dem/a.tif", "classes.png") == (["odm_dem/a.tif", "classes.png"], {})


@pytest.mark.parametrize("names", [("site_b1.jpg", "site_b2.jpg", "site_b3.jpg"), ("a_dsm.tif", "b_dsm.tif")])
def test_a_folder_of_only_grey_images_is_still_imagery(names):
    assert found(*{Path(put(name, RGB[..., 0])).parent for name in names}) == (list(names), {})


@pytest.mark.parametrize(
    ("pattern", "colours", "others"),
    [
        ("T11SNA_20240601_{}.tif", ("B04", "B03", "B02"), ("B01", "B08")),
        ("LC08_L2SP_SR_{}.tif", ("B4", "B3", "B2"), ("B1", "B5")),
        ("LT05_L2SP_SR_{}.tif", ("B3", "B2", "B1"), ("B4", "B5")),
        ("field_{}_v2.tif", ("Red", "Green", "Blue"), ("RedEdge", "NIR")),
        ("{}.png", ("r", "g", "b"), ()),
        ("scene_{}.tif", ("band1", "band2", "band3"), ()),
    ],
)
def test_one_file_per_band_is_one_scene(pattern, colours, others):
    for place, band in enumerate(colours + others):
        put("in/" + pattern.format(band), RGB[..., place] if place < 3 else RGB[::-1, :, 0])
    name = f"in/{pattern.format(colours[0])}#bands"
    assert found("in") == ([name], {products.SINGLE_BANDS: len(others)} if others else {})
    assert np.array_equal(pieces("in")[0].picture, RGB) and np.array_equal(pixels(name), RGB)
    before = source_of(name).content()
    put("in/" + pattern.format(colours[2]), RGB[..., 0])
    assert source_of(name).content() != before


def test_the_bands_of_an_unknown_sensor_must_be_chosen():
    for band in range(4):
        put(f"scene_b{band + 1}.tif", RGB[..., band % 3])
    with pytest.raises(SdrsicError, match=r"has 4 bands .* does not say which are red"):
        pieces(".")
    assert np.array_equal(pieces(".", bands=[3, 2, 1])[0].picture, RGB[..., ::-1])


def test_links_are_followed_without_loops_and_system_folders_are_not():
    for name in ("in/real/a.png", "in/@eaDir/a.png/THUMB.jpg", "in/#recycle/b.png", "in/index/c.png", "far/d.png"):
        put(name)
    for link, target in (("in/alias", "in/real"), ("in/far", "far"), ("far/loop", "far"), ("in/real/up", ".")):
        Path(link).symlink_to(Path(target).resolve())
    Path("in/scene.ecw").touch()
    assert found("in", "in/real/a.png", skip=["in/index"]) == (
        ["in/far/d.png", "in/real/a.png"],
        {finding.SYSTEM: 2, finding.REPEATED: 4, finding.OTHER_FORMAT: 1},
    )


@pytest.mark.parametrize(
    ("name", "driver"), [("a.img", "HFA"), ("a.img", "ENVI"), ("a.bil", "EHdr"), ("a.gpkg", "GPKG"), ("a.ntf", "NITF")]
)
def test_gdals_other_formats_are_read_in_a_folder(name, driver):
    Path("in").mkdir()
    options = {"GPKG": {"tile_format": "PNG"}, "NITF": {"icords": "N"}}.get(driver, {})
    rasterio.shutil.copy(put("twin.tif"), f"in/{name}", driver=driver, **options)
    (ours,), (twin,) = pieces("in"), pieces("twin.tif")
    assert ours.picture == twin.picture == pieces("in", whole=True)[0].picture
    np.testing.assert_allclose(ours.place["geometry"]["coordinates"], twin.place["geometry"]["coordinates"], atol=1e-5)


def test_each_layer_of_a_geopackage_is_a_scene():
    for layer, values in (("SPRING", RGB), ("WINTER", RGB // 2)):
        options = {"raster_table": layer, "append_subdataset": "YES", "tile_format": "PNG"}
        rasterio.shutil.copy(put("a.tif", values), "a.gpkg", driver="GPKG", **options)
    assert found("a.gpkg") == (["a.gpkg#SPRING", "a.gpkg#WINTER"], {})
    assert np.array_equal(pixels("a.gpkg#WINTER"), RGB // 2)


@pytest.mark.parametrize("start", ["18/131072/131072", "18/131072/131071"])
def test_web_tiles_and_mbtiles_get_their_place(start):
    tile = put(f"tiles/{start}.png", noise(256, 256, 3))
    if start.endswith("1"):  # whose rows count from the south
        Path("tiles/tilemapresource.xml").touch()
    rasterio.shutil.copy(
        put("a.tif", noise(256, 256, 3), {"crs": "EPSG:3857", "transform": Affine.scale(0.5971643, -0.5971643)}),
        "a.mbtiles",
        driver="MBTiles",
    )
    side = 360 / 2**18
    for name in (tile, "a.mbtiles"):
        ((ring,),) = (place["coordinates"] for place in column(pieces(name, size=256), "geometry"))
        np.testing.assert_allclose(ring, [[0, 0], [0, -side], [side, -side], [side, 0], [0, 0]], atol=1e-7)
    assert column(pieces(put("24/06/01.png", noise(256, 256, 3)), put("18/1/2.png")), "geometry") == [None, None]


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_a_product_is_read_inside_its_archive(kind):
    for place, band in enumerate(("B4", "B3", "B2")):
        put(f"p/LC08_{band}.tif", RGB[..., place])
    put("p/sub/photo.png")
    Path("p/sub/photo.pgw").write_text("0.5\n0\n0\n-0.5\n500000.25\n-0.25\n")
    Path("p/sub/photo.prj").write_text(rasterio.CRS.from_epsg(32633).to_wkt())
    archive = Path(shutil.make_archive("p", kind, "p")).name
    names = [f"{archive}#LC08_B4.tif#bands", f"{archive}#sub/photo.png"]
    assert found(archive) == (names, {})
    assert all(np.array_equal(pixels(name), RGB) for name in names)
    assert column(pieces(archive), "geometry") == column(pieces("p"), "geometry")
    assert found(".")[1] == {finding.UNPACKED: 4}
    assert len({source_of(name).content() for name in names}) == 2


@pytest.mark.parametrize("way", ["member", "mask", "band", "package"])
def test_no_new_format_leads_to_a_server(server, way):
    far = mosaic("far.vrt", f"/vsicurl/{server.url}/far.tif")
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.write(put("a.tif") if way == "mask" else far, "a.tif")
        archive.write(far, "a.tif.msk" if way == "mask" else "other.txt")
    rasterio.shutil.copy(put("b.tif"), "b.gti.gpkg", driver="GPKG")
    put("x_red.tif", RGB[..., 0]), put("x_green.tif", RGB[..., 0]), shutil.copy(far, "x_blue.tif")
    given = {"band": "x_red.tif#bands", "package": mosaic("near.vrt", "b.gti.gpkg")}.get(way, "a.zip")
    with pytest.raises(SdrsicError, match=f"cannot be read|{TRUST}"):
        pieces(given)
    assert not server.requests()


def test_an_archive_cannot_name_a_file_outside_it():
    Path("in").mkdir()
    with tarfile.open("in/a.tar", "w") as archive:
        archive.add(put("a.tif"), "../a.tif")
    assert "holds no image" in find_imagery(["in/a.tar"]).errors[0]


def test_paths_without_imagery_are_named():
    Path("notes").mkdir()
    Path("notes/a.txt").touch()
    Path("bad.zip").write_text("no archive")
    sources, _, (gone, notes, bad) = find_imagery(["gone", "notes", "bad.zip", put("a#1.png")])
    assert sources == [Source("a#1.png")] and "gone does not exist" in gone and "bad.zip is damaged" in bad
    assert "notes holds no image, only files that are not images (1)" in notes


def test_content_survives_a_move_and_a_stamp_notices_a_swap():
    one, other = Source(put("a.tif")), Source(put("b.tif", RGB[::-1]))
    for name in ("a.tif", "b.tif"):
        os.utime(name, ns=(10**18, 10**18))
    stamp, content = one.stamp(), one.content()
    assert (one.stamp(), Source(shutil.copy("a.tif", "copy.tif")).content()) == (stamp, content)
    Path("a.tif").rename("c.tif"), Path("b.tif").rename("a.tif"), Path("c.tif").rename("b.tif")
    assert one.stamp() != stamp and one.content() != content == other.content()
    stamp = other.stamp()
    Path("b.tfw").write_text("1\n0\n0\n-1\n0\n0\n")
    assert other.stamp() != stamp and other.content() != content
