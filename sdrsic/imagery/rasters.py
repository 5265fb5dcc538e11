"""Rasters through rasterio: any depth, any number of bands, a window at a time. Import this only when it is needed.

GDAL says what a file and those beside it hold: names and units of bands, masks, and a place on the map. No read is
decimated, so that a window's pixels are those of the whole.
"""

import math
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import rasterio
from PIL import ExifTags, Image
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning
from rasterio.windows import Window
from rasterio.windows import transform as window_transform

from sdrsic.imagery.finding import source_of
from sdrsic.imagery.images import COMPRESSION, MAX_BYTES, decode, open_picture, plain_mode, read_exif, tags_of
from sdrsic.imagery.opening import Opened, open_dataset, projection_of
from sdrsic.imagery.pixels import (
    BYTES,
    FEW_WINDOWS,
    WINDOW,
    Bands,
    Imagery,
    Notes,
    Pixels,
    choose_scale,
    is_transparency,
    matches,
    named_colours,
    sample_windows,
)
from sdrsic.imagery.sources import Source, is_local, web_tile
from sdrsic.imagery.tiles import Tile, Tiling
from sdrsic.imagery.urls import Unreachable
from sdrsic.runtime.errors import SdrsicError

MAX_SCENE = 1_000_000  # pixels along either side
HALF_WORLD = math.pi * 6_378_137  # in Web Mercator's metres
WEB_SIDES = (256, 512)  # of a web map's tiles
RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
EXTRA_SAMPLES, PREMULTIPLIED, JPEG_IN_TIFF = 338, (1,), (6, 7)


class Turn(NamedTuple):
    """The steps that make stored pixels upright, in the order in which they are applied."""

    rows: bool = False  # reverse them
    columns: bool = False
    transpose: bool = False

    @classmethod
    def of_exif(cls, orientation: object) -> Self:
        return cls(orientation in (3, 4, 6, 7), orientation in (2, 3, 7, 8), orientation in (5, 6, 7, 8))

    @classmethod
    def of_grid(cls, transform: rasterio.Affine) -> Self:
        """Put north up and east right. A rotated grid stays rotated, but is not left mirrored."""
        columns = transform.a < 0 and not (transform.b or transform.d)
        return cls(not transform.is_identity and (transform.determinant > 0) != columns, columns)

    def apply(self, values: np.ndarray) -> np.ndarray:
        flipped = self._flip(values)
        return flipped.swapaxes(0, 1) if self.transpose else flipped

    def undo(self, values: np.ndarray) -> np.ndarray:
        return self._flip(values.swapaxes(0, 1) if self.transpose else values)

    def _flip(self, values: np.ndarray) -> np.ndarray:
        return values[:: -1 if self.rows else 1, :: -1 if self.columns else 1]


class Raster:
    """An open file. Sizes and windows count its stored columns and rows, and the pixels read are upright."""

    def __init__(self, source: Source, opened: Opened) -> None:
        name, dataset = source.name, opened.dataset
        self.source, self.name, self.dataset, self._guard = source, name, dataset, opened.guard
        self.width: int = dataset.width
        self.height: int = dataset.height
        if not dataset.count:
            raise SdrsicError(f"{name} holds several rasters, or none. Name one of its layers, as in {name}#LAYER.")
        if max(self.width, self.height) > MAX_SCENE:
            raise SdrsicError(
                f"{name} is too large: it has {self.width:,} × {self.height:,} pixels, and a scene may have "
                f"{MAX_SCENE:,} along each side. Cut out a part with `gdal_translate -projwin`."
            )
        if dataset.dtypes[0].startswith("complex"):
            raise SdrsicError(f"{name} holds complex numbers. Convert them to amplitudes first.")
        self.pixel_bytes: int = dataset.count * np.dtype(dataset.dtypes[0]).itemsize
        if math.prod(dataset.block_shapes[0]) * self.pixel_bytes > MAX_BYTES:
            raise SdrsicError(f"{name} is stored in blocks too large to read. Use `gdal_translate -co TILED=YES`.")
        self._kinds, self._masks = dataset.colorinterp, dataset.mask_flag_enums
        self._indexed = self._kinds[0] == ColorInterp.palette
        self.dtype: str = BYTES if self._indexed else dataset.dtypes[0]
        self._bits = int(dataset.tags(1, "IMAGE_STRUCTURE").get("NBITS", 8 * np.dtype(self.dtype).itemsize))
        self._negative = dataset.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE") == "YES"
        self._count: int = 3 if self._indexed else dataset.count
        self._exif, self._keyed, self._by_pillow = Turn(), False, False
        with suppress(SdrsicError), open_picture(name) as picture:  # one that is too large is never read whole
            if picture is not None:
                self._follow(picture)
        self.bands = self._bands()
        self.transform: rasterio.Affine = self.web_grid or dataset.transform
        grid = Turn.of_grid(self.transform)
        self.turn = grid if any(grid) and self.crs else self._exif

    def cut(self, tile: Tile, path: Path) -> None:
        """Write one tile as a GeoTIFF with all the bands, their tags and their mask, as they are stored."""
        source, window = self.dataset, Window(*tile)
        tile.require_within(self.name, self.width, self.height)
        place = {"crs": self.crs, "transform": window_transform(window, self.transform)} if self.crs else {}
        size = {"width": tile.width, "height": tile.height, "count": source.count, "dtype": source.dtypes[0]}
        with self._guard():
            values = source.read(window=window)
            mask = source.read_masks(1, window=window) if self._masks[0] == [MaskFlags.per_dataset] else None
        with (
            warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
            rasterio.open(path, "w", "GTiff", nodata=source.nodata, compress="deflate", **size, **place) as out,
        ):
            out.colorinterp, out.descriptions = source.colorinterp, source.descriptions
            out.scales, out.offsets = source.scales, source.offsets
            if self._indexed:
                out.write_colormap(1, source.colormap(1))
            out.write(values)
            if mask is not None:
                out.write_mask(mask)

    def _follow(self, picture: Image.Image) -> None:
        """Copy Pillow's reading of the file where GDAL's differs, so that tiles match the whole picture."""
        tags = tags_of(picture)
        self._count = min(self._count, len(plain_mode(picture)))
        self._keyed = "transparency" in picture.info  # GDAL takes a transparent colour for nodata
        self._exif = Turn.of_exif(picture.getexif().get(ExifTags.Base.Orientation))
        lossy = self.dataset.driver == "JPEG" or tags.get(COMPRESSION) in JPEG_IN_TIFF
        self._by_pillow = lossy or tags.get(EXTRA_SAMPLES) == PREMULTIPLIED

    def _bands(self) -> Bands:
        """Describe the bands. Their names are trusted over their colour tags, which tools set by default."""
        if self._indexed:
            return Bands.plain(self._count)
        dataset, kinds = self.dataset, self._kinds[: self._count]
        names = tuple(name or "" for name in dataset.descriptions[: self._count])
        tagged = tuple(kinds.index(colour) + 1 for colour in RGB) if set(RGB) <= set(kinds) else None
        opaque = tuple(band for band, kind in enumerate(kinds, 1) if kind != ColorInterp.alpha)
        colours = named_colours(names) or tagged or (opaque if len(opaque) in (1, 3) else None)
        units = tuple(zip(dataset.scales, dataset.offsets, strict=True))
        if not (all(dataset.scales) and np.isfinite(units).all()):
            raise SdrsicError(f"{self.name} has a scale or offset tag that measures nothing. Mend it with `gdal_edit`.")
        return Bands(self._count, colours, names, units)

    @cached_property
    def crs(self) -> CRS | None:
        """The file's own CRS, or else that of a web map's tile or of a .prj file."""
        if self.web_grid:
            return CRS.from_epsg(3857)
        if self.dataset.crs or self.source.bands:
            return self.dataset.crs
        with self._guard():
            return projection_of(self.source.address)

    @cached_property
    def web_grid(self) -> rasterio.Affine | None:
        """The grid that a web map's tile has by its z/x/y path, or None for any other file."""
        is_tile = self.width == self.height and self.width in WEB_SIDES and self.dataset.transform.is_identity
        if not (is_tile and (found := web_tile(self.name))):
            return None
        zoom, column, row = found
        side = 2 * HALF_WORLD / 2**zoom
        pixel = side / self.width
        return rasterio.Affine(pixel, 0, column * side - HALF_WORLD, 0, -pixel, HALF_WORLD - row * side)

    @cached_property
    def exif(self) -> Image.Exif:
        """A photo's EXIF tags. For a URL or a file in an archive, they are rebuilt from GDAL's text."""
        if is_local(self.name):
            return read_exif(self.name)
        with self._guard():
            tags = self.dataset.tags() | self.dataset.tags(ns="EXIF")
        exif = Image.Exif()
        for tag in ExifTags.GPS:
            if text := tags.get(f"EXIF_{tag.name}"):
                exif.get_ifd(ExifTags.IFD.GPSInfo)[tag] = re.findall(r"\((.*?)\)", text) or text
        return exif

    def tags(self) -> dict[str, object]:
        """Return the tags that may say when the image was taken."""
        with self._guard():
            tags = self.dataset.tags() | self.dataset.tags(ns="EXIF") | self.dataset.tags(ns="IMAGERY")
        return dict(tags)

    def tiling(self, size: int, overlap: int = 0, rows: int | None = None) -> Tiling:
        backwards = (False, False) if self.turn is self._exif else (self.turn.rows, self.turn.columns)
        return Tiling(self.width, self.height, size, overlap, backwards, rows)

    def read(self, imagery: Imagery, tile: Tile | None = None) -> Pixels:
        """Read the chosen bands of one tile, or of the whole raster."""
        chosen, upright = self.bands.choose(self.name, imagery), self.turn.apply
        window, stored = Window(*tile or (0, 0, self.width, self.height)), [1] if self._indexed else chosen
        with self._guard():
            if self._decoded is None:
                raw = np.moveaxis(self.dataset.read(stored, window=window), 0, 2)
                values = self._shown(raw, chosen)
            else:
                raw = values = self._decoded[window.toslices()][..., np.array(chosen) - 1]
            invalid, transparent = self._invalid(raw, stored, window), self._transparent(chosen, window)
        if self._keyed:
            invalid, transparent = np.zeros_like(invalid), transparent | invalid.all(2)
        return Pixels.of(upright(values), self.bands, chosen, imagery, upright(invalid), upright(transparent))

    @cached_property
    def _decoded(self) -> np.ndarray | None:
        """Decode the file with Pillow if GDAL's decoder differs. GDAL reads a damaged one, to save its sound tiles."""
        if self._by_pillow:
            with suppress(SdrsicError), open_picture(self.name) as picture:
                return None if picture is None else self._exif.undo(decode(picture))
        return None

    def _shown(self, raw: np.ndarray, chosen: list[int]) -> np.ndarray:
        """Convert stored values to brightness. As in Pillow, white is 255 in a file of 8 bits or fewer."""
        if self._indexed:
            return np.asarray(self._palette[raw[..., 0]][..., np.array(chosen) - 1])
        white = 2**self._bits - 1 if raw.dtype.kind == "u" else 1 if raw.dtype.kind == "f" else -1
        values = white - raw if self._negative else raw
        return values * (255 // white) if self._bits < 8 else values

    @cached_property
    def _palette(self) -> np.ndarray:
        table = np.zeros((1 << 16, 3), np.uint8)
        for index, colour in self.dataset.colormap(1).items():
            table[index] = colour[:3]
        return table

    def _invalid(self, raw: np.ndarray, stored: list[int], window: Window) -> np.ndarray:
        """Mark what is nodata or masked, as (H, W, bands). GDAL's own mask omits nodata if a file has both."""
        invalid = np.zeros(raw.shape, bool)
        for place, band in enumerate(stored):
            invalid[..., place] = matches(raw[..., place], self.dataset.nodatavals[band - 1])
            flags = self._masks[band - 1]
            exact = flags == [MaskFlags.nodata] and raw.dtype.kind != "f"
            if not (exact or MaskFlags.all_valid in flags or MaskFlags.alpha in flags):
                invalid[..., place] |= self.dataset.read_masks(band, window=window) == 0
        return invalid

    def _transparent(self, chosen: list[int], window: Window) -> np.ndarray:
        """Mark the transparent pixels, as (H, W). GDAL's own mask ignores the alpha of a file with five bands."""
        alpha = self._kinds.index(ColorInterp.alpha) + 1 if ColorInterp.alpha in self._kinds else None
        if alpha and alpha not in chosen:
            clear = np.asarray(self.dataset.read(alpha, window=window) == 0)
            if clear.any() and self._has_transparency:
                return clear
        return np.zeros((window.height, window.width), bool)

    @cached_property
    def _has_transparency(self) -> bool:
        """Decide once for the whole file whether alpha is true, since near infrared is 0 all over a tile of water."""
        alpha = self._kinds.index(ColorInterp.alpha) + 1
        batches = self.tiling(WINDOW).scattered(FEW_WINDOWS)
        windows = (self.dataset.read(alpha, window=Window(*tile)) for batch in batches for tile in batch)
        return is_transparency(np.array(list(islice(filter(np.any, windows), FEW_WINDOWS))))

    def verify(self) -> None:
        """Decode the whole file, a little at a time, to find any damage."""
        rows = max(1, (16 << 20) // (self.width * self.pixel_bytes))
        with self._guard():
            for row in range(0, self.height, rows):
                self.dataset.read(window=Window(0, row, self.width, min(rows, self.height - row)))

    def read_if_sound(self, imagery: Imagery, tile: Tile) -> Pixels | None:
        """Read a window for a sample. Damage is passed over, because it is reported with the tiles that it hits."""
        try:
            return self.read(imagery, tile)
        except Unreachable:
            raise
        except SdrsicError:
            return None

    def scale(self, imagery: Imagery, notes: Notes | None = None) -> list[float] | None:
        """Return the values that become black and white in every tile, or None for bytes that stay as they are."""
        self.bands.choose(self.name, imagery)
        return choose_scale(self.name, imagery, self.dtype, partial(self.sample, imagery), notes)

    def sample(self, imagery: Imagery, windows: int) -> np.ndarray:
        return sample_windows(partial(self.read_if_sound, imagery), self.tiling(WINDOW), windows)


@contextmanager
def open_raster(image: str | os.PathLike[str] | Source) -> Iterator[Raster]:
    """Open a source, or whatever its name stands for: a file, a part of one, or a URL whose server sends ranges."""
    source = image if isinstance(image, Source) else source_of(image)
    with open_dataset(source) as opened:
        with opened.guard():
            raster = Raster(source, opened)
        yield raster
