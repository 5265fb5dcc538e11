"""Looking over a dataset's images: whether each can be read, and how they all become 8-bit RGB."""

from collections.abc import Mapping
from pathlib import Path
from statistics import median_low, mode
from typing import NamedTuple

import numpy as np
from PIL import ExifTags

from sdrsic.imagery.images import GEO_KEYS, is_plain, open_picture, plain_mode, read_pixels, require_few_pixels, tags_of
from sdrsic.imagery.pixels import BYTES, FORMAT, Bands, Imagery, ImagerySettings, Notes, Units, describe_scale, stretch
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import write_json
from sdrsic.runtime.progress import say, wording

SAMPLED_IMAGES, SAMPLED_PIXELS = 256, 4096  # that set a dataset's stretch


class ImageInfo(NamedTuple):
    width: int
    height: int
    bands: int  # a palette or CMYK counts as three
    dtype: str
    resolution: float | None  # metres per pixel
    described: Bands | None = None  # by GDAL, of a file that is no plain picture


def inspect_image(path: Path) -> ImageInfo:
    """Refuse a file that is unreadable, cut short or too large. Only decoding it can tell."""
    with open_picture(path) as image:
        if image is not None:
            width, height = image.size
            image.draft(None, (1, 1))  # a JPEG is decoded at an eighth of its size
            image.load()
            if image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
                width, height = height, width  # Pillow gives a TIFF's size upright
            if is_plain(Path(path), image):
                return ImageInfo(width, height, len(plain_mode(image)), BYTES, None)

    from sdrsic.imagery.ground import ground_of
    from sdrsic.imagery.rasters import open_raster

    with open_raster(path) as raster:
        require_few_pixels(raster.name, raster.width, raster.height, raster.pixel_bytes)
        ground = ground_of(raster) if image is None or GEO_KEYS in tags_of(image) else None
        resolution = ground.resolution(raster.width, raster.height) if ground else None
        if image is None:
            raster.verify()
            width, height = raster.width, raster.height
        return ImageInfo(width, height, raster.bands.count, raster.dtype, resolution, raster.bands)


def survey(folder: Path, infos: Mapping[str, ImageInfo], settings: ImagerySettings) -> Imagery:
    """Measure how a dataset's images are to be read. ``infos`` is keyed by their paths within the folder."""
    asked, paths, notes = Imagery().overridden(settings), sorted(infos), Notes()
    tags: dict[str, list[Units]] = {}
    for path in paths:
        bands = infos[path].described or Bands.plain(infos[path].bands)
        shown = bands.choose(str(folder / path), asked)
        notes.tell(str(folder / path), bands.notes_on(shown))
        tags[path] = bands.units_of(shown)

    deep = {infos[path].dtype: path for path in reversed(paths) if infos[path].dtype != BYTES}
    if len(deep) > 1:
        kinds = " and ".join(wording(f"{path} has {dtype}") for dtype, path in sorted(deep.items()))
        raise SdrsicError(f"{folder}: {kinds} values, and one scale cannot serve them all. Convert them to one type.")
    dtype, scale = next(iter(deep), BYTES), None
    if deep or settings.scale:
        scaled = [path for path in paths if infos[path].dtype == dtype]
        if deep:
            units = _shared_units(folder, [units for path in scaled for units in tags[path]], settings)
            asked = asked.model_copy(update={"units": units})
        chosen, samples = scaled[:: -(-len(scaled) // SAMPLED_IMAGES)], []
        for path in chosen:
            pixels = read_pixels(folder / path, asked)
            notes.tell(str(folder / path), pixels.notes)
            samples.append(pixels.sample(SAMPLED_PIXELS))
        sample = np.concatenate(samples)
        if not len(sample):
            raise SdrsicError(f"{folder}: {chosen[0]} and the images like it hold only nodata. Check --nodata.")
        scale = settings.scale if isinstance(settings.scale, list) else stretch(sample)
        say(f"{folder}: {describe_scale(scale, dtype, sample)}")

    counts = {info.bands for info in infos.values()}
    sides = [round((info.width * info.height) ** 0.5) for info in infos.values()]
    resolutions = [info.resolution for info in infos.values() if info.resolution]
    return Imagery(
        bands=settings.bands,
        scale=scale,
        nodata=settings.nodata,
        band_count=min(counts) if settings.bands and len(counts) == 1 else None,
        dtype=dtype,
        tile=median_low(sides) if sides else None,
        resolution=median_low(resolutions) if 2 * len(resolutions) > len(infos) else None,
        units=asked.units,
    )


def _shared_units(folder: Path, tags: list[Units], settings: ImagerySettings) -> list[float] | None:
    """Return the commonest units, which the others are converted to, or None if a given scale rules that out."""
    scale, offset = mode(tags)
    if not isinstance(settings.scale, list) or set(tags) == {(abs(scale), offset)}:
        return [abs(scale), offset]
    say(
        f"Warning: the images of {folder} differ in their scale and offset tags, and the given scale counts stored "
        "values, so like ground will look unlike. --scale auto would convert them all."
    )
    return None


def write_imagery(path: Path, folder: Path, infos: Mapping[str, ImageInfo], settings: ImagerySettings) -> Imagery:
    imagery = survey(folder, infos, settings)
    write_json(path, {"format": FORMAT, **imagery.model_dump()})
    return imagery
