"""Which reader a file needs: Pillow for 8-bit pictures, and rasterio for the rest."""

import logging
import os
import re
import struct
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import Image, UnidentifiedImageError

from sdrsic.core.errors import SdrsicError
from sdrsic.imagery.limits import require_few_pixels, require_small_file, too_many_pixels

DRIVERS = {  # GDAL's, by a file's first bytes
    "GTiff": rb"II[*+]\0|MM\0[*+]",
    "PNG": rb"\x89PNG",
    "JPEG": rb"\xff\xd8\xff",
    "WEBP": rb"RIFF....WEBP",
    "BMP": rb"BM",
}
PILLOW_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF")
BITS, COMPRESSION, SAMPLES, STRIP_BYTES, TILE_BYTES, SAMPLE_FORMAT = 258, 259, 277, 279, 325, 339  # TIFF's tags
GEO_KEYS, NODATA = 34735, 42113  # GeoTIFF's and GDAL's
WEBP = 50001  # a compression that Pillow knows of but cannot decode
QUIETLY = threading.Lock()  # held while warnings are filtered, which is not safe among threads

logging.getLogger("PIL.TiffImagePlugin").addHandler(logging.NullHandler())  # it logs each file that has many bands


def driver_of(path: str | os.PathLike[str]) -> str | None:
    try:
        with Path(path).open("rb") as file:
            start = file.read(12)
    except OSError as error:
        raise unreadable(str(path), error) from None
    return next((driver for driver, magic in DRIVERS.items() if re.match(magic, start, re.DOTALL)), None)


@contextmanager
def open_picture(path: str | os.PathLike[str]) -> Iterator[Image.Image | None]:
    """The file in Pillow, not yet decoded; or None if it takes rasterio to read it in full."""
    try:
        require_small_file(path)
        try:
            with QUIETLY, warnings.catch_warnings(action="ignore"):  # of sizes and damage, which are errors here
                image = Image.open(path, formats=PILLOW_FORMATS)
        except UnidentifiedImageError:
            if driver_of(path) != "GTiff":
                raise damaged(str(path)) from None
            yield None
            return
        with image:
            require_few_pixels(str(path), *image.size)
            yield None if loses_data(image) or _needs_gdal(tags_of(image)) else image
    except Image.DecompressionBombError:
        raise too_many_pixels(str(path)) from None
    except (OSError, SyntaxError, ValueError, EOFError, struct.error) as error:
        raise unreadable(str(path), error) from None


def tags_of(image: Image.Image) -> Mapping[int, Any]:
    return getattr(image, "tag_v2", {})


def _needs_gdal(tags: Mapping[int, Any]) -> bool:
    sparse = 0 in (*tags.get(STRIP_BYTES, ()), *tags.get(TILE_BYTES, ()))  # GDAL can leave out empty blocks
    return sparse or NODATA in tags or tags.get(COMPRESSION) == WEBP


def loses_data(image: Image.Image) -> bool:
    """Whether Pillow would drop bands, or bits: it would clip such pixels to white or shift them to black."""
    tags = tags_of(image)
    deep_tiff = max(tags.get(BITS, (8,))) > 8 or max(tags.get(SAMPLE_FORMAT, (1,))) > 1
    deep_png = image.format == "PNG" and any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))
    return image.mode[0] in "IF" or deep_tiff or deep_png or tags.get(SAMPLES, 1) > len(image.getbands())


def plain_mode(image: Image.Image) -> str:
    """The mode in which an 8-bit picture's bands are counted and chosen. A palette or CMYK counts as RGB."""
    return image.mode if image.mode in ("L", "LA", "RGBA") else "L" if image.mode == "1" else "RGB"


def damaged(name: str) -> SdrsicError:
    return SdrsicError(f"{name} is damaged or not an image. Save it as TIFF, PNG, JPEG or WebP.")


def unreadable(name: str, error: BaseException) -> SdrsicError:
    return SdrsicError(f"{name} cannot be read ({str(error).rstrip('.')}). Replace it with a sound copy.")
