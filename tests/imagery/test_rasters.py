"""What a file says of its pixels is honoured, whichever way it is read."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from PIL import Image
from rasterio import Affine

from sdrsic.imagery.images import open_rgb, read_pixels
from sdrsic.imagery.pixels import PLAIN, Imagery, ImagerySettings, Notes
from sdrsic.imagery.rasters import open_raster
from sdrsic.imagery.survey import inspect_image, survey
from sdrsic.runtime.errors import SdrsicError
from tests.imagery.rasters import UTM, flat, noise, write_raster

RGB, SENTINEL = noise(32, 32, 3), [(1e-4, -0.1)] * 3
VALID = np.arange(32 * 32).reshape(32, 32) % 32 >= 8
COLLARED = RGB * VALID[..., None]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def picture(path, imagery=PLAIN):
    """The whole image, once it is known that a caption of it and of its only tile would see the same."""
    whole = np.asarray(open_rgb(path, imagery))
    with open_raster(path) as raster:
        (tile,) = raster.tiling(32)
        assert np.array_equal(raster.read(imagery, tile).rgb(raster.scale(imagery)), whole)
    assert np.array_equal(open_rgb(path, imagery, Notes()), whole)
    return whole


def surveyed(*paths, **settings):
    return survey(Path(), {path: inspect_image(Path(path)) for path in paths}, ImagerySettings(**settings))


def tag_bands(path, tags):
    bands = "".join(f'<PAMRasterBand band="{band}">{tag}</PAMRasterBand>' for band, tag in enumerate(tags, 1))
    Path(f"{path}.aux.xml").write_text(f"<PAMDataset>{bands}</PAMDataset>")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("B02|B03|B04", [3, 2, 1]),
        ("SR_B2|SR_B3|SR_B4|SR_B5", [3, 2, 1]),
        ("B1|B2|B3|B4, central wavelength 665 nm|B8A", [4, 3, 2]),
        ("B08_10m|B04_10m|B03_10m|B02_10m", [2, 3, 4]),
        ("Coastal Blue|Blue|Green|Red|Red-edge|Near Infra-Red", [4, 3, 2]),
        ("NIR|R|G|B", [2, 3, 4]),
        ("b1|b2|b3|b4", [1, 2, 3]),
        ("nir|red|green", [1, 2, 3]),
    ],
)
def test_the_bands_names_come_before_their_default_colours(names, expected, capsys):
    names = names.split("|")
    path = write_raster("a.tif", flat(*range(1, len(names) + 1), dtype="uint8"), names=names)
    assert picture(path)[0, 0].tolist() == expected
    assert f"bands {expected[0]} ({names[expected[0] - 1]!r:.30}), {expected[1]} (" in capsys.readouterr().err
    assert picture(path, Imagery(bands=[1, 2, 3]))[0, 0].tolist() == [1, 2, 3]


def test_colours_are_read_from_beside_a_picture():
    Image.fromarray(RGB).save("a.png")
    tag_bands("a.png", [f"<Description>{name}</Description>" for name in ("blue", "green", "red")])
    assert np.array_equal(picture("a.png"), RGB[..., ::-1])


def test_the_advice_on_bands_is_true_of_either_order():
    with pytest.raises(SdrsicError, match=r"--bands 1,2,3 if red comes first, as in RGB\+NIR files, or the reverse"):
        open_rgb(write_raster("a.tif", flat(1, 2, 3, 4)))


@pytest.mark.parametrize("form", ["inside", "beside", "aux.xml", "each band's", "together", "with nodata"])
def test_what_is_invalid_is_black_in_every_form(form):
    values, profile = np.where(VALID[..., None], RGB, np.uint8([9, 9, 9] if form == "aux.xml" else [7, 8, 9])), {}
    if form in ("inside", "beside", "with nodata"):
        profile = {"mask": VALID}
    if form == "with nodata":
        values[:, :4], profile = 5, {"mask": VALID | (np.arange(32) < 4), "nodata": 5}
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=form != "beside"):
        write_raster("a.tif", values, **profile, **UTM)
    if form in ("aux.xml", "each band's"):
        tag_bands("a.tif", [f"<NoDataValue>{value}</NoDataValue>" for value in values[0, 0]])
    if form == "together":
        with rasterio.open("a.tif", "r+") as file:
            file.update_tags(NODATA_VALUES="7 8 9")
    assert np.array_equal(picture("a.tif"), COLLARED)


def test_a_jpegs_own_mask_is_honoured():
    rasterio.shutil.copy(write_raster("a.tif", RGB, mask=VALID), "a.jpg", driver="JPEG")
    Path("a.jpg.aux.xml").unlink(missing_ok=True)
    assert np.array_equal(picture("a.jpg"), np.asarray(Image.open("a.jpg")) * VALID[..., None])


@pytest.mark.parametrize("tag", [-3.40282e38, -3.4e38])
def test_a_rounded_nodata_tag_stands_for_the_lowest_float(tag):
    path = write_raster("a.tif", np.where(VALID, 0.5, np.finfo("float32").min).astype("float32"), nodata=tag)
    assert np.array_equal(read_pixels(path, PLAIN).missing, ~VALID)


@pytest.mark.parametrize(("across", "down"), [(1, -1), (-1, 1), (-1, -1)])
def test_a_grid_is_turned_north_up(across, down):
    transform = Affine(across, 0, 500_000, 0, -down, 9000)
    path = write_raster("a.tif", RGB[::down, ::across], crs=UTM["crs"], transform=transform)
    assert np.array_equal(picture(path), RGB)


def test_a_chip_that_counts_pixels_is_not_south_up():
    assert np.array_equal(picture(write_raster("a.tif", RGB, transform=Affine.translation(64, 64))), RGB)


@pytest.mark.parametrize(("dtype", "bits"), [("uint8", 1), ("uint8", 4), ("uint8", 8), ("uint16", 12), ("uint16", 16)])
@pytest.mark.parametrize("place", [{}, UTM])
def test_min_is_white(dtype, bits, place):
    path = write_raster("a.tif", np.array([[0, 2**bits - 1]], dtype), photometric="miniswhite", nbits=bits, **place)
    assert picture(path, Imagery(scale=[0, 2**bits - 1], dtype="uint16"))[0, :, 0].tolist() == [255, 0]


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA", "CMYK"])
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "bmp", "gif"])
def test_pillow_and_gdal_agree(mode, suffix):
    image = Image.fromarray(np.dstack([RGB, RGB[::-1, :, 0]]), "RGBA").convert("RGB" if mode == "P" else mode)
    try:
        (image.quantize() if mode == "P" else image).save(path := f"a.{suffix}")
    except (OSError, ValueError):  # the format has no such mode
        image.convert("RGB").save(path)
    assert np.array_equal(picture(path), Image.open(path).convert("RGB"))
    with open_raster(path) as raster:
        assert raster.bands.count == inspect_image(Path(path)).bands


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_a_photos_tile_is_upright(orientation, suffix):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(RGB[:20]).save(f"a.{suffix}", exif=exif)
    assert picture(f"a.{suffix}").shape[0] == (20 if orientation < 5 else 32)


def test_a_transparent_colour_is_hidden_and_kept():
    values = np.where(VALID[..., None], RGB, 200).astype(np.uint8)
    Image.fromarray(values).save("a.png", transparency=(200, 200, 200))
    assert np.array_equal(picture("a.png"), values)
    with open_raster("a.png") as raster:
        assert np.array_equal(raster.read(PLAIN).hidden, ~VALID)


@pytest.mark.parametrize(
    ("stored", "units"),
    [
        (lambda counts: counts + 1000, SENTINEL),
        (lambda counts: counts + 1000, [(1, -1000)] * 3),
        (lambda counts: counts * 2, [(0.5, 0)] * 3),
        (lambda counts: counts * [1, 2, 4] + [0, 0, 40], [(1, 0), (0.5, 0), (0.25, -10)]),
    ],
)
def test_scale_and_offset_tags_make_like_ground_look_alike(stored, units):
    counts = RGB.astype("uint16") * 12
    write_raster("plain.tif", counts)
    write_raster("tagged.tif", stored(counts).astype("uint16"), units=units)
    for trained in (["plain.tif"], ["tagged.tif"], ["plain.tif", "tagged.tif"]):
        imagery = surveyed(*trained)
        np.testing.assert_allclose(picture("tagged.tif", imagery), picture("plain.tif", imagery).astype(int), atol=1)
    auto = Imagery(scale="auto")
    np.testing.assert_allclose(picture("tagged.tif", auto), picture("plain.tif", auto).astype(int), atol=1)


def test_a_stored_or_given_scale_counts_stored_values(capsys):
    """The colours are those that release 2baab8d gives."""
    write_raster("new.tif", flat(1300, 1600, 2500, 4000), names=["B02", "B03", "B04", "B08"], units=SENTINEL[:1] * 4)
    write_raster("old.tif", flat(1300, 1600, 2500, 4000))
    stored = {"bands": [1, 2, 4], "scale": [0.0, 3000.0], "nodata": None, "band_count": 4, "dtype": "uint16"}
    stored |= {"tile": 5, "resolution": None}
    released, given = Imagery.model_validate(stored), {"bands": [1, 2, 4], "scale": [0, 3000]}
    assert released.model_dump() == stored
    flagged = surveyed("old.tif", bands=[1, 2, 3]).overridden(ImagerySettings(**given))
    for imagery in (released, flagged, surveyed("new.tif", **given), surveyed("new.tif", "old.tif", **given)):
        assert picture("new.tif", imagery)[0, 0].tolist() == [111, 136, 255]
    assert "0 is stored as 1000" in (said := capsys.readouterr().err) and "differ in their scale and offset" in said


def test_a_datasets_untagged_fill_is_named_and_sets_no_stretch(capsys):
    write_raster("a.tif", np.where(VALID[..., None], RGB.astype("uint16"), 65535))
    assert surveyed("a.tif").scale[1] <= 255 and "give --nodata 65535" in capsys.readouterr().err
    surveyed("a.tif", nodata=65535)
    assert "fill" not in capsys.readouterr().err


@pytest.mark.parametrize(("values", "blank"), [(RGB, False), (COLLARED, False), (RGB * ~VALID[..., None], True)])
def test_a_whole_image_that_is_mostly_blank_is_named(values, blank, capsys):
    open_rgb(write_raster("a.tif", values), PLAIN, Notes())
    assert ("a.tif is mostly blank" in capsys.readouterr().err) == blank
