import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from sdrsic.core.errors import SdrsicError
from sdrsic.imagery.images import open_rgb


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "P", "CMYK"])
def test_every_8_bit_mode_opens_as_rgb(tmp_path, mode):
    Image.new("RGB", (5, 3), (102, 102, 102)).convert(mode).save(tmp_path / "a.tif")
    assert np.array_equal(open_rgb(tmp_path / "a.tif"), np.full((3, 5, 3), 102))


def test_a_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (5, 3)).save(tmp_path / "a.jpg", exif=exif)
    assert open_rgb(tmp_path / "a.jpg").size == (3, 5)


@pytest.mark.parametrize("kind", [np.uint16, np.float32])
def test_deep_pixels_are_refused_and_not_clipped(tmp_path, kind):
    Image.fromarray(np.full((4, 4), 3000, kind)).save(tmp_path / "deep.tif")
    with pytest.raises(SdrsicError, match=r"deep\.tif has more than 8 bits"):
        open_rgb(tmp_path / "deep.tif")


@pytest.mark.parametrize("length", [0, 5, 3000])
def test_a_truncated_file_is_named(dataset, tmp_path, length):
    (tmp_path / "cut.png").write_bytes((dataset / "imgs/demo_0.png").read_bytes()[:length])
    with pytest.raises(SdrsicError, match=r"cut\.png"):
        open_rgb(tmp_path / "cut.png")


def test_a_16_bit_colour_png_is_refused_and_not_darkened(tmp_path):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header, pixel = struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0), zlib.compress(struct.pack(">B3H", 0, 900, 900, 900))
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", pixel) + chunk(b"IEND", b"")
    (tmp_path / "deep.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)
    with pytest.raises(SdrsicError, match="more than 8 bits"):
        open_rgb(tmp_path / "deep.png")
