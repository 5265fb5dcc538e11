"""Finding image files and opening them as 8-bit RGB."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from sdrsic.core.errors import SdrsicError
from sdrsic.imagery.formats import loses_data, open_picture, plain_mode
from sdrsic.imagery.limits import require_few_pixels
from sdrsic.imagery.pixels import MUCH_CLIPPED, Pixels, choose_bands, clipped, describe_scale, stretch
from sdrsic.imagery.settings import BYTES, PLAIN, Imagery
from sdrsic.runtime import say

SUFFIXES = (".tif", ".tiff", ".jpg", ".jpeg", ".png", ".bmp", ".webp")
SAMPLE = 1 << 16  # pixels that set the stretch of a single image

Source = str | os.PathLike[str] | Image.Image


def walk(folder: Path, suffixes: tuple[str, ...] = SUFFIXES) -> Iterator[str]:
    """Relative paths of the files with these suffixes, in order, leaving out hidden files and archive debris."""
    for root, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        prefix = "".join(f"{part}/" for part in Path(root).relative_to(folder).parts)
        yield from (prefix + name for name in sorted(files) if name.lower().endswith(suffixes) and name[0] != ".")


def open_rgb(source: Source, imagery: Imagery = PLAIN, warn: bool = False) -> Image.Image:
    """The image, upright, in the bands and on the scale of ``imagery``. Alpha is dropped and nodata is black.

    ``warn`` is for an image that no survey has seen, which the scale may not suit.
    """
    name = _name(source)
    if imagery.bands is None and imagery.nodata is None and imagery.scale_for(BYTES) is None:
        with _picture(source) as image:
            if image is not None and not loses_data(image):
                return _upright(image).convert("RGB")
    pixels = read_pixels(source, imagery)
    dtype = pixels.values.dtype.name
    scale = imagery.scale_for(dtype)
    if scale is None and dtype != BYTES:
        raise SdrsicError(
            f"{name} has {dtype} values, and the model was trained on {imagery.dtype or BYTES}. Give the values that "
            "become black and white, as with --scale 0,3000, or stretch each image by itself with --scale auto."
        )
    if warn and isinstance(scale, list) and clipped(scale, sample := pixels.sample(SAMPLE)) >= MUCH_CLIPPED:
        say(f"{name}: {describe_scale(scale, dtype, sample)}")
    return pixels.rgb(stretch(pixels.sample(SAMPLE)) if isinstance(scale, str) else scale)


def read_pixels(source: Source, imagery: Imagery) -> Pixels:
    """The chosen bands' own values."""
    with _picture(source) as image:
        if image is not None:
            upright = _upright(image)
            values = np.atleast_3d(np.asarray(upright if image.mode[0] in "IF" else upright.convert(plain_mode(image))))
            count = values.shape[2]
            bands = choose_bands(_name(source), count, [1, 2, 3] if count > 2 else [1], imagery)
            masked = values[..., -1] == 0 if count in (2, 4) and count not in bands else None
            return Pixels.of(values[..., np.array(bands) - 1], [imagery.nodata], masked)

    from sdrsic.imagery.rasters import open_raster

    with open_raster(_name(source)) as raster:
        require_few_pixels(raster.name, raster.width, raster.height, raster.pixel_bytes)
        return raster.read(imagery)


def _picture(source: Source) -> AbstractContextManager[Image.Image | None]:
    if not isinstance(source, Image.Image):
        return open_picture(source)
    if source.mode[0] not in "IF" and loses_data(source):
        raise SdrsicError("The image has more bits or bands than Pillow keeps. Give its path instead.")
    return nullcontext(source)


def _upright(image: Image.Image) -> Image.Image:
    copy = ImageOps.exif_transpose(image)
    copy.info.pop("transparency", None)  # a palette's, which Pillow would warn of dropping
    return copy


def _name(source: Source) -> str:
    return "The image" if isinstance(source, Image.Image) else os.fspath(source)
