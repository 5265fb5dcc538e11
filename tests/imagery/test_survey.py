import os
import subprocess
import sys

import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio import Affine

from sdrsic.imagery.images import open_rgb
from sdrsic.imagery.pixels import Imagery, ImagerySettings, read_imagery
from sdrsic.imagery.survey import ImageInfo, inspect_image, survey, write_imagery
from sdrsic.runtime.errors import SdrsicError
from tests.imagery.rasters import UTM, flat, noise, write_raster


def surveyed(folder, **settings):
    infos = {path.name: inspect_image(path) for path in folder.glob("*.tif")}
    write_imagery(folder / "imagery.json", folder, infos, ImagerySettings(**settings))
    return read_imagery(folder / "imagery.json")


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_a_photo_is_measured_upright_and_refused_when_cut_short(tmp_path, suffix):
    path, exif = tmp_path / f"a.{suffix}", Image.Exif()
    exif[274] = 6
    Image.fromarray(noise(64, 96, 3)).save(path, exif=exif)
    assert inspect_image(path) == ImageInfo(*open_rgb(path).size, 3, "uint8", None) == (64, 96, 3, "uint8", None, None)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(SdrsicError, match=rf"a\.{suffix} (cannot be read|is damaged)"):
        inspect_image(path)


@pytest.mark.parametrize("driver", ["GTiff", "PNG"])
def test_a_deep_raster_is_refused_when_cut_short(tmp_path, driver):
    path = write_raster(tmp_path / "a?#!", noise(64, 96, 3, high=4000, dtype="uint16"), driver=driver)
    assert inspect_image(path)[:5] == (96, 64, 3, "uint16", None)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(SdrsicError, match="cannot be read"):
        inspect_image(path)


@pytest.mark.parametrize(
    ("crs", "transform", "metres"),
    [
        (*UTM.values(), 0.5),
        ("EPSG:3857", Affine(2, 0, 0, 0, -2, 8_399_738), 1),  # at 60° N
        ("EPSG:2263", Affine(1, 0, 1e6, 0, -1, 2e5), 0.3048),  # feet
        ("EPSG:4326", Affine(2e-5, 0, 10, 0, -1e-5, 60), 1.112),
    ],
)
def test_resolution_is_in_metres_on_the_ground(tmp_path, crs, transform, metres):
    path = write_raster(tmp_path / "a.tif", noise(4, 4, 3), crs=crs, transform=transform)
    assert inspect_image(path).resolution == pytest.approx(metres, rel=0.01)


@pytest.mark.parametrize("read", [inspect_image, open_rgb])
@pytest.mark.parametrize(
    ("side", "count", "dtype"), [(8193, 3, "uint8"), (10_000, 3, "uint8"), (20_000, 3, "uint8"), (8000, 9, "uint16")]
)
def test_too_many_pixels_are_refused_from_the_header(tmp_path, read, side, count, dtype, recwarn):

    shape = {"width": side, "height": side, "count": count, "dtype": dtype}
    rasterio.open(tmp_path / "a.tif", "w", **shape, **UTM, tiled=True, sparse_ok=True).close()
    with pytest.raises(SdrsicError, match=r"a\.tif .*is too large.*--tile"):
        read(tmp_path / "a.tif")
    assert Image.DecompressionBombWarning not in [warning.category for warning in recwarn]


def test_what_is_not_a_plain_image_of_a_sane_size_is_refused(tmp_path):
    Image.new("RGB", (2, 2)).save(tmp_path / "huge.png")
    os.truncate(tmp_path / "huge.png", (1 << 30) + 1)
    os.mkfifo(tmp_path / "pipe.png")
    write_raster(tmp_path / "radar.tif", flat(1j, dtype="complex64"))
    for name, message in [("huge.png", "1,073,741,825 bytes"), ("pipe.png", "not a file"), ("radar.tif", "complex")]:
        with pytest.raises(SdrsicError, match=message):
            inspect_image(tmp_path / name)


def test_plain_images_are_left_alone_and_need_no_rasterio(tmp_path):
    for name, size in enumerate([(32, 32), (32, 31), (64, 64)]):
        Image.new("RGB", size).save(tmp_path / f"{name}.tif")
    assert surveyed(tmp_path) == Imagery(dtype="uint8", tile=32)
    code = (
        "import sys; from sdrsic.imagery import images, survey; images.open_rgb('0.tif');"
        "survey.inspect_image('0.tif'); print({'rasterio', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "set()\n"


def test_one_stretch_serves_the_whole_dataset(tmp_path, capsys):
    for number in range(51):
        values = flat(*[1000 + 20 * number] * 3, 60_000)
        values[0] = 65_535
        write_raster(tmp_path / f"{number}.tif", values, nodata=65_535, **UTM)
    with pytest.raises(SdrsicError, match=r"0\.tif has 4 bands.*--bands"):
        survey(tmp_path, {"0.tif": inspect_image(tmp_path / "0.tif")}, ImagerySettings())
    imagery = surveyed(tmp_path, bands=[3, 2, 1])
    assert imagery == Imagery(
        bands=[3, 2, 1], band_count=4, scale=[1020, 1980], dtype="uint16", tile=5, resolution=0.501, units=[1, 0]
    )
    assert "from 1020 to 1980 become 0 to 255, and 4% lie outside" in capsys.readouterr().err
    assert [open_rgb(tmp_path / f"{n}.tif", imagery).getpixel((1, 1))[0] for n in (0, 13, 50)] == [0, 64, 255]


def test_a_scale_that_clips_much_is_reported_and_spares_8_bit_images(tmp_path, capsys):
    write_raster(tmp_path / "deep.tif", noise(8, 8, 3, high=4000, dtype="uint16"))
    photo = write_raster(tmp_path / "photo.tif", noise(8, 8, 3))
    imagery = surveyed(tmp_path, scale=[0, 300])
    assert "Warning: that loses much" in capsys.readouterr().err
    assert np.array_equal(open_rgb(photo, imagery), noise(8, 8, 3))


def test_two_deep_types_are_refused(tmp_path):
    write_raster(tmp_path / "a.tif", flat(3000))
    write_raster(tmp_path / "b.tif", flat(0.3, dtype="float32"))
    with pytest.raises(SdrsicError, match=r"b\.tif has float32 and a\.tif has uint16"):
        surveyed(tmp_path)


def test_flags_are_read_or_refused_by_name():
    expected = ImagerySettings(bands=[4, 3, 2], scale=[-0.1, 3000], nodata=-9999)
    assert ImagerySettings.from_flags("4, 3,2", "-0.1,3e3", "-9999") == expected
    assert ImagerySettings.from_flags("2", "Auto", "NaN") == ImagerySettings(bands=[2], scale="auto")
    wrong = {"bands": ["0,1,2", "1,2", "red", ""], "scale": ["9,1", "255", "0,inf", "a,b"], "nodata": ["x", "1,2"]}
    for flag, texts in wrong.items():
        for text in texts:
            with pytest.raises(SdrsicError, match=f"--{flag} is '{text}': it should be"):
                ImagerySettings.from_flags(**{flag: text})
