import numpy as np
import pytest
from PIL import Image

from sdrsic.imagery.images import open_rgb
from sdrsic.imagery.pixels import Imagery, ImagerySettings
from sdrsic.runtime.errors import SdrsicError
from tests.imagery.rasters import flat, noise, write_raster


def colours(source, **imagery):
    return np.unique(np.asarray(open_rgb(source, Imagery(**imagery))).reshape(-1, 3), axis=0).tolist()


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "P", "CMYK"])
def test_every_8_bit_mode_opens_as_rgb(tmp_path, mode):
    Image.new("RGB", (5, 3), (102, 102, 102)).convert(mode).save(tmp_path / "a.tif")
    assert np.array_equal(open_rgb(tmp_path / "a.tif"), np.full((3, 5, 3), 102))
    assert colours(tmp_path / "a.tif", bands=[1]) == [[102] * 3]


def test_a_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (5, 3)).save(tmp_path / "a.jpg", exif=exif)
    assert open_rgb(tmp_path / "a.jpg").size == (3, 5)
    assert open_rgb(tmp_path / "a.jpg", Imagery(bands=[3, 2, 1])).size == (3, 5)


@pytest.mark.parametrize("kind", [np.uint16, np.float32])
def test_deep_pixels_are_stretched_and_not_clipped(tmp_path, kind):
    Image.fromarray(np.array([[3000, 3200, 4000]], kind)).save(tmp_path / "deep.tif")
    assert np.asarray(open_rgb(tmp_path / "deep.tif"))[0, :, 0].tolist() == [0, 51, 255]


@pytest.mark.parametrize("length", [0, 5, 3000])
def test_a_truncated_file_is_named(dataset, tmp_path, length):
    (tmp_path / "cut.png").write_bytes((dataset / "imgs/demo_0.png").read_bytes()[:length])
    with pytest.raises(SdrsicError, match=r"cut\.png"):
        open_rgb(tmp_path / "cut.png")


@pytest.mark.parametrize("driver", ["PNG", "GTiff"])
def test_16_bit_colour_keeps_its_low_bits(tmp_path, driver):
    path = write_raster(tmp_path / "deep", flat(100, 200, 900), driver=driver)
    assert colours(path, scale=[100, 610]) == [[0, 50, 255]]
    if driver == "PNG":
        with Image.open(path) as image, pytest.raises(SdrsicError, match="Give its path"):
            open_rgb(image)


@pytest.mark.parametrize("dtype", ["int8", "int16", "uint32", "float32", "float64"])
def test_every_type_is_scaled(tmp_path, dtype):
    assert colours(write_raster(tmp_path / "a.tif", flat(50, dtype=dtype)), scale=[-100, 150]) == [[153] * 3]


@pytest.mark.parametrize(
    "profile", [{"compress": "webp", "webp_lossless": True}, {"compress": "lerc"}, {"tiled": True, "sparse_ok": True}]
)
def test_8_bit_tiffs_that_pillow_cannot_decode(tmp_path, profile):
    values = noise(16, 300, 3)
    values[:, :256] = 0
    assert np.array_equal(open_rgb(write_raster(tmp_path / "a.tif", values, **profile)), values)


def test_fewer_than_8_bits_reach_white(tmp_path):
    path = write_raster(tmp_path / "a.tif", np.array([[0, 5, 15]], np.uint8), nbits=4, nodata=0)
    assert colours(path) == [[0] * 3, [85] * 3, [255] * 3]


def test_an_image_in_memory_is_scaled_like_a_file():
    assert colours(Image.fromarray(np.full((2, 2), 1000, np.uint16)), scale=[0, 5000]) == [[51] * 3]


@pytest.mark.parametrize("interleave", ["pixel", "band"])
def test_many_bands_need_a_choice_unless_the_file_names_its_colours(tmp_path, interleave):
    values = flat(10, 20, 30, 40, 50, dtype="uint8")
    path = write_raster(tmp_path / "a.tif", values, interleave=interleave)
    with pytest.raises(SdrsicError, match=r"a\.tif has 5 bands.*--bands"):
        open_rgb(path)
    assert colours(path, bands=[5, 3, 2]) == [[50, 30, 20]]
    with pytest.raises(SdrsicError, match="no band 6, only 5"):
        colours(path, bands=[6])
    assert colours(write_raster(path, values, "blue green red undefined undefined")) == [[30, 20, 10]]


def test_a_fourth_band_is_dropped_unless_it_is_chosen(tmp_path):
    path = write_raster(tmp_path / "a.tif", flat(10, 20, 30, 40, dtype="uint8"))
    assert (colours(path), colours(path, bands=[4, 1, 2])) == ([[10, 20, 30]], [[40, 10, 20]])


def test_nodata_is_black_and_does_not_set_the_stretch(tmp_path):
    values = np.array([[-9999, np.nan, np.inf, 7777, 100, 120, 200]], np.float32)
    path = write_raster(tmp_path / "a.tif", values, nodata=-9999)
    assert np.asarray(open_rgb(path, Imagery(scale="auto", nodata=7777)))[0, :, 0].tolist() == [0, 0, 0, 0, 0, 51, 255]


def test_in_8_bits_nodata_takes_every_band(tmp_path):
    path = write_raster(tmp_path / "a.tif", np.array([[[255, 255, 255], [255, 9, 9]]], np.uint8), nodata=255)
    assert colours(path) == [[0, 0, 0], [255, 9, 9]]


def test_a_palette_with_nodata_is_looked_up(tmp_path):
    palette = {0: (1, 2, 3), 1: (200, 100, 50)}
    path = write_raster(tmp_path / "a.tif", np.array([[0, 1]], np.uint8), palette=palette, nodata=0)
    assert colours(path) == [[0, 0, 0], [200, 100, 50]]


def test_a_models_bands_and_scale_hold_only_for_images_like_its_own(tmp_path):
    trained = Imagery(bands=[3, 2, 1], band_count=4, scale=[0, 510], dtype="uint16")
    photo = write_raster(tmp_path / "photo.tif", noise(4, 4, 3))
    with pytest.raises(SdrsicError, match=r"bands 3,2,1 of 4, but .*photo\.tif has 3"):
        open_rgb(photo, trained)
    assert np.array_equal(open_rgb(photo, trained.overridden(ImagerySettings(bands=[1, 2, 3]))), noise(4, 4, 3))
    reflectance = write_raster(tmp_path / "float.tif", flat(0.2, 0.4, 0.6, 0.8, dtype="float32"))
    assert open_rgb(reflectance, trained).getpixel((0, 0))[::2] == (255, 0)
    assert open_rgb(reflectance, trained.overridden(ImagerySettings(scale=[0, 1]))).getpixel((0, 0)) == (153, 102, 51)
