"""Finding image files and opening them as 8-bit RGB."""

import os
from collections.abc import Iterator
from pathlib import Path

from PIL import Image, ImageOps, UnidentifiedImageError

from sdrsic.core.errors import SdrsicError

SUFFIXES = (".tif", ".tiff", ".jpg", ".jpeg", ".png", ".bmp", ".webp")
BITS_PER_SAMPLE = 258  # a TIFF tag

Source = str | os.PathLike[str] | Image.Image


def walk(folder: Path, suffixes: tuple[str, ...] = SUFFIXES) -> Iterator[str]:
    """Relative paths of the files with these suffixes, in order, leaving out hidden files and archive debris."""
    for root, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        prefix = "".join(f"{part}/" for part in Path(root).relative_to(folder).parts)
        yield from (prefix + name for name in sorted(files) if name.lower().endswith(suffixes) and name[0] != ".")


def open_rgb(source: Source) -> Image.Image:
    """The image, upright. A fourth band, be it alpha or infrared, is dropped."""
    if isinstance(source, Image.Image):
        return _to_rgb(source, "The image")
    try:
        with Image.open(source) as image:
            return _to_rgb(image, str(source))
    except FileNotFoundError:
        raise SdrsicError(f"{source} does not exist.") from None
    except UnidentifiedImageError:
        raise SdrsicError(f"{source} is damaged or not an 8-bit image. Save it as RGB TIFF, PNG or JPEG.") from None
    except Image.DecompressionBombError:
        raise SdrsicError(f"{source} is too large to caption as one image. Cut it into tiles.") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise SdrsicError(f"{source} cannot be read ({error}). Replace it with a sound copy.") from None


def _to_rgb(image: Image.Image, name: str) -> Image.Image:
    # Pillow would clip such pixels to white or shift them to black, and a model would caption the blank.
    deep_tiff = max(getattr(image, "tag_v2", {}).get(BITS_PER_SAMPLE, (8,))) > 8
    deep_png = image.format == "PNG" and any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))
    if image.mode[0] in "IF" or deep_tiff or deep_png:
        raise SdrsicError(f"{name} has more than 8 bits per band. Rescale it, as by `gdal_translate -ot Byte -scale`.")
    return ImageOps.exif_transpose(image).convert("RGB")
