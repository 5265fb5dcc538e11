"""Finding image files and opening them whole, as 8-bit RGB.

Pillow reads plain 8-bit pictures, and rasterio the rest. An image has a limit to its size; a scene, which is
read in windows, has none.
"""

import logging
import os
import struct
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from sdrsic.imagery.pixels import (
    BYTES,
    EMPTY,
    PLAIN,
    WINDOW,
    Bands,
    Imagery,
    Notes,
    Pixels,
    choose_scale,
    is_transparency,
    sample_windows,
)
from sdrsic.imagery.sources import (
    MASKS,
    TAGS,
    Source,
    beside,
    damaged,
    driver_of,
    is_local,
    projection_file,
    public_name,
    raw_driver,
    require_file,
    unreadable,
)
from sdrsic.imagery.tiles import Tiling
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.progress import say, wording

SUFFIXES = (".tif", ".tiff", ".jpg", ".jpeg", ".png", ".bmp", ".webp", ".jp2", ".j2k", ".vrt")
GLANCE = 96  # the side of a copy that shows whether an image is blank

MAX_SIDE = 8192  # of the largest square; other shapes may have as many pixels
MAX_BYTES = 1 << 30  # of the file, and of all its bands once decoded
AS_SCENE = wording("Cut it into tiles, or caption it as a scene with `sdrsic caption --tile SIZE`.")

PILLOW_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF")
BITS, COMPRESSION, SAMPLES, STRIP_BYTES, TILE_BYTES, SAMPLE_FORMAT = 258, 259, 277, 279, 325, 339  # TIFF's tags
GEO_KEYS, METADATA, NODATA = 34735, 42112, 42113  # GeoTIFF's and GDAL's
END_OF_JPEG = b"\xff\xd9"  # GDAL puts a mask after it
WEBP = 50001  # a compression that Pillow knows of but cannot decode
QUIETLY = threading.Lock()  # held while warnings are filtered, which is not safe among threads


class Shown(NamedTuple):
    """A picture whose bands have been chosen and scaled already."""

    rgb: Image.Image


ImageInput = str | os.PathLike[str] | Image.Image | np.ndarray  # an image's path or URL, or the image
ImageLike = ImageInput | Shown

logging.getLogger("PIL.TiffImagePlugin").addHandler(logging.NullHandler())  # it logs each file that has many bands


def walk(folder: Path, suffixes: tuple[str, ...] = SUFFIXES) -> Iterator[str]:
    """Yield the relative paths of a dataset's files with these suffixes, in order, except hidden ones."""
    for root, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        prefix = "".join(f"{part}/" for part in Path(root).relative_to(folder).parts)
        yield from (prefix + name for name in sorted(files) if name.lower().endswith(suffixes) and name[0] != ".")


def open_rgb(image: ImageLike | Source, imagery: Imagery = PLAIN, notes: Notes | None = None) -> Image.Image:
    """Return the image, upright, in the bands and on the scale of ``imagery``.

    Alpha is dropped and nodata is black. With ``notes``, the user is told how the image was read.
    """
    if isinstance(image, Shown):
        return image.rgb
    rgb = _as_it_is(image, imagery, notes) or _scaled(image, imagery, notes)
    if notes and _is_blank(rgb):
        say(f"Warning: {_name(image)} is mostly blank, so its caption may mean nothing.")
    return rgb


def _as_it_is(image: ImageInput | Source, imagery: Imagery, notes: Notes | None) -> Image.Image | None:
    """Return a plain picture straight from Pillow, or None if a setting changes it or its bands need a note."""
    if imagery.bands is None and imagery.nodata is None and imagery.scale_for(BYTES) is None:
        with _picture(image) as picture:
            if picture is not None and not (_loses_data(picture) or (notes and picture.mode == "RGBA")):
                return _upright(picture).convert("RGB")
    return None


def _scaled(image: ImageInput | Source, imagery: Imagery, notes: Notes | None) -> Image.Image:
    name, pixels = _name(image), read_pixels(image, imagery)
    if notes:
        notes.tell(name, pixels.notes)
    height, width = pixels.hidden.shape
    sample = partial(sample_windows, pixels.crop, Tiling(width, height, WINDOW))
    return pixels.rgb(choose_scale(name, imagery, pixels.dtype, sample, notes))


def _is_blank(rgb: Image.Image) -> bool:
    glance = rgb.resize((min(rgb.width, GLANCE), min(rgb.height, GLANCE)), Image.Resampling.NEAREST)
    return read_pixels(glance, PLAIN).share_of_data() < EMPTY


def read_pixels(image: ImageInput | Source, imagery: Imagery) -> Pixels:
    """Read the values of the chosen bands, without scaling them."""
    if isinstance(image, np.ndarray):
        return _of_array(image, imagery)
    with _picture(image) as picture:
        if picture is not None:
            values = decode(picture)
            count = values.shape[2]
            chosen = Bands.plain(count).choose(_name(image), imagery)
            has_alpha = count in (2, 4) and count not in chosen and is_transparency(values[..., -1])
            transparent = has_alpha and values[..., -1] == 0
            return Pixels.of(values[..., np.array(chosen) - 1], Bands.plain(count), chosen, imagery, False, transparent)

    from sdrsic.imagery.rasters import open_raster

    assert not isinstance(image, Image.Image)
    with open_raster(image) as raster:
        require_few_pixels(raster.name, raster.width, raster.height, raster.pixel_bytes)
        return raster.read(imagery)


def _of_array(array: np.ndarray, imagery: Imagery) -> Pixels:
    """Read an array whose bands are its last axis, or its first if that is shorter, as rasterio's is."""
    if array.ndim not in (2, 3) or array.dtype.kind not in "uif" or not array.size:
        raise SdrsicError(
            f"The array has the shape {array.shape} and the type {array.dtype}: it should hold one image's numbers, as "
            "(height, width), (height, width, bands) or (bands, height, width)."
        )
    values = np.ma.atleast_3d(
        array if array.ndim == 2 or array.shape[0] >= array.shape[2] else array.transpose(1, 2, 0)
    )
    height, width, count = values.shape
    require_few_pixels(_name(array), width, height, count * values.itemsize)
    bands = Bands.plain(count) if count <= 4 else Bands(count, None)
    chosen = bands.choose(_name(array), imagery)
    shown = values[..., np.array(chosen) - 1]
    return Pixels.of(np.ma.getdata(shown), bands, chosen, imagery, np.ma.getmaskarray(shown))


def decode(picture: Image.Image) -> np.ndarray:
    """Return the upright picture's values as (H, W, bands)."""
    upright = _upright(picture)
    return np.atleast_3d(np.asarray(upright if picture.mode[0] in "IF" else upright.convert(plain_mode(picture))))


def _picture(image: ImageInput | Source) -> AbstractContextManager[Image.Image | None]:
    if isinstance(image, np.ndarray):
        return nullcontext()
    if isinstance(image, Source):
        return nullcontext() if image.bands else _plain_picture(image.address)
    if not isinstance(image, Image.Image):
        return _plain_picture(image)
    if image.mode[0] not in "IF" and _loses_data(image):
        raise SdrsicError("The image has more bits or bands than Pillow keeps. Give its path instead.")
    return nullcontext(image)


@contextmanager
def _plain_picture(path: str | os.PathLike[str]) -> Iterator[Image.Image | None]:
    with open_picture(path) as picture:
        yield picture if picture is not None and is_plain(Path(path), picture) else None


def is_plain(path: Path, picture: Image.Image) -> bool:
    """Tell whether Pillow knows all about the file, because it has no mask, band names or georeferencing."""
    if beside(path, TAGS, *MASKS) or projection_file(path):
        return False
    if picture.format == "JPEG":
        with path.open("rb") as file:
            file.seek(-len(END_OF_JPEG), os.SEEK_END)
            return file.read() == END_OF_JPEG
    more_pages = picture.format == "TIFF" and getattr(picture, "is_animated", False)
    return not (more_pages or GEO_KEYS in tags_of(picture) or METADATA in tags_of(picture))


def _upright(picture: Image.Image) -> Image.Image:
    copy = ImageOps.exif_transpose(picture)
    copy.info.pop("transparency", None)  # a palette's, which Pillow would warn of dropping
    return copy


def _name(image: ImageInput | Source) -> str:
    if isinstance(image, Image.Image | np.ndarray):
        return wording("The image")
    return image.name if isinstance(image, Source) else public_name(image)


@contextmanager
def open_picture(path: str | os.PathLike[str]) -> Iterator[Image.Image | None]:
    """Open the file in Pillow without decoding it. Yield None if only rasterio can decode all of it."""
    if not is_local(path):
        yield None
        return
    try:
        _require_small_file(path)
        try:
            image = _open_quietly(path)
        except UnidentifiedImageError:
            if (driver_of(path) or raw_driver(path)) in (None, "PNG", "JPEG", "WEBP", "BMP", "GIF"):
                raise damaged(str(path)) from None
            yield None
            return
        with image:
            require_few_pixels(str(path), *image.size)
            yield None if _loses_data(image) or _needs_gdal(tags_of(image)) else image
    except Image.DecompressionBombError:
        raise _too_many_pixels(str(path)) from None
    except (OSError, SyntaxError, ValueError, EOFError, struct.error) as error:
        raise unreadable(str(path), error) from None


def _open_quietly(path: str | os.PathLike[str]) -> Image.Image:
    with QUIETLY, warnings.catch_warnings(action="ignore"):  # of sizes and damage, which are errors here
        return Image.open(path, formats=PILLOW_FORMATS)


def camera_position(path: str) -> tuple[float, float] | None:
    """Return the longitude and latitude in a photo's EXIF tags, if they are complete."""
    camera = camera_of(read_exif(path))
    return camera if isinstance(camera, tuple) else None


def read_exif(path: str) -> Image.Exif:
    """Return a local picture's EXIF tags, which are empty if Pillow cannot open it."""
    with (
        suppress(OSError, ValueError, SyntaxError, struct.error, Image.DecompressionBombError),
        _open_quietly(path) as photo,
    ):
        exif = Image.Image.getexif(photo)  # a PNG's own method would decode all of it
        for group in (ExifTags.IFD.GPSInfo, ExifTags.IFD.Exif):
            exif.get_ifd(group)  # which a TIFF reads from the open file
        return exif
    return Image.Exif()


def camera_of(exif: Image.Exif) -> tuple[float, float] | str | None:
    """Return the camera's longitude and latitude, or what is wrong with its GPS tags, or None if it has none."""
    gps, tags = ExifTags.GPS, exif.get_ifd(ExifTags.IFD.GPSInfo)
    if gps.GPSLongitude not in tags and gps.GPSLatitude not in tags:
        return None
    try:
        east, north = (
            sum(float(part) / 60**place for place, part in enumerate(np.ravel(tags[angle])))
            for angle in (gps.GPSLongitude, gps.GPSLatitude)
        )
    except (KeyError, TypeError, ValueError, ZeroDivisionError):
        return wording("has incomplete GPS tags, which lack a latitude or a longitude")
    if not ((east or north) and abs(east) <= 180 and abs(north) <= 90):  # a camera without a fix writes zeros
        return wording("has GPS tags that hold no valid position")
    across, up = (str(tags.get(side))[:1].upper() for side in (gps.GPSLongitudeRef, gps.GPSLatitudeRef))
    if across not in ("E", "W") or up not in ("N", "S"):
        return wording("has incomplete GPS tags, which do not give the hemisphere (north or south, east or west)")
    return east if across == "E" else -east, north if up == "N" else -north


def exif_dates(exif: Image.Exif) -> dict[str, object]:
    taken = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal)
    return {"DateTimeOriginal": taken, "DateTime": exif.get(ExifTags.Base.DateTime)}


def tags_of(image: Image.Image) -> Mapping[int, Any]:
    return getattr(image, "tag_v2", {})


def _needs_gdal(tags: Mapping[int, Any]) -> bool:
    sparse = 0 in (*tags.get(STRIP_BYTES, ()), *tags.get(TILE_BYTES, ()))  # GDAL can leave out empty blocks
    return sparse or NODATA in tags or tags.get(COMPRESSION) == WEBP


def _loses_data(image: Image.Image) -> bool:
    """Tell whether Pillow would drop bands or bits, which clips pixels to white or shifts them to black."""
    tags = tags_of(image)
    deep_tiff = max(tags.get(BITS, (8,))) > 8 or max(tags.get(SAMPLE_FORMAT, (1,))) > 1
    deep_png = image.format == "PNG" and any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))
    return image.mode[0] in "IF" or deep_tiff or deep_png or tags.get(SAMPLES, 1) > len(image.getbands())


def plain_mode(image: Image.Image) -> str:
    """Return the mode in which an 8-bit picture's bands are counted and chosen. A palette or CMYK counts as RGB."""
    return image.mode if image.mode in ("L", "LA", "RGBA") else "L" if image.mode == "1" else "RGB"


def _require_small_file(path: str | os.PathLike[str]) -> None:
    if (size := require_file(path)) > MAX_BYTES:
        raise SdrsicError(f"{path} is too large: {size:,} bytes, and one image may have {MAX_BYTES:,}. {AS_SCENE}")


def require_few_pixels(name: str, width: int, height: int, pixel_bytes: int = 1) -> None:
    if width * height > MAX_SIDE**2 or width * height * pixel_bytes > MAX_BYTES:
        raise _too_many_pixels(f"{name} ({width:,} × {height:,})")


def _too_many_pixels(name: str) -> SdrsicError:
    return SdrsicError(
        f"{name} is too large: one image may have {MAX_SIDE:,} × {MAX_SIDE:,} pixels, "
        f"and {MAX_BYTES >> 30} GiB in all its bands. {AS_SCENE}"
    )
