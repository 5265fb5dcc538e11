"""Rasters through rasterio: any depth, any number of bands, a window at a time. Import this only when it is needed.

GDAL can follow a file's references to other files and to URLs. So it gets one local file, the one driver that the
file's first bytes call for, and no sight of the folder; and no read is decimated, which would look for overviews.
"""

import math
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning
from rasterio.windows import Window

from sdrsic.imagery.images import MAX_BYTES, QUIETLY, damaged, driver_of, require_file, unreadable
from sdrsic.imagery.pixels import BYTES, Imagery, Pixels, choose_bands
from sdrsic.runtime.errors import SdrsicError

OPTIONS = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
    "GDAL_PAM_ENABLED": "NO",
    "GDAL_CACHEMAX": 256 << 20,  # by default, a twentieth of the machine's memory
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "YES",  # or the rest of a truncated file would be grey
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",  # the same for a PNG
}
RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)


class Raster:
    """An open file."""

    def __init__(self, name: str, dataset: Any) -> None:
        self.name, self.dataset = name, dataset
        self.width: int = dataset.width
        self.height: int = dataset.height
        if dataset.dtypes[0].startswith("complex"):
            raise SdrsicError(f"{name} holds complex numbers. Convert them to amplitudes first.")
        self.pixel_bytes: int = dataset.count * np.dtype(dataset.dtypes[0]).itemsize
        if math.prod(dataset.block_shapes[0]) * self.pixel_bytes > MAX_BYTES:
            raise SdrsicError(f"{name} is stored in blocks too large to read. Use `gdal_translate -co TILED=YES`.")
        self._kinds = dataset.colorinterp
        self._indexed = self._kinds[0] == ColorInterp.palette
        self.count: int = 3 if self._indexed else dataset.count
        self.dtype: str = BYTES if self._indexed else dataset.dtypes[0]
        self._bits = int(dataset.tags(1, "IMAGE_STRUCTURE").get("NBITS", 8))

    @property
    def colours(self) -> list[int] | None:
        """The bands that make the picture, where the file leaves no doubt."""
        if all(colour in self._kinds for colour in RGB):
            return [self._kinds.index(colour) + 1 for colour in RGB]
        opaque = [band for band, kind in enumerate(self._kinds, 1) if kind != ColorInterp.alpha]
        return [1, 2, 3] if self._indexed else opaque if len(opaque) in (1, 3) else None

    def read(self, imagery: Imagery, window: tuple[int, int, int, int] | None = None) -> Pixels:
        """The chosen bands, within a window given as column, row, width and height."""
        bands, dataset = choose_bands(self.name, self.count, self.colours, imagery), self.dataset
        area = Window(*window) if window else None
        with _guarded(self.name):
            values = np.moveaxis(dataset.read([1] if self._indexed else bands, window=area), 0, 2)
            masked = self._masked(bands, area)
            if not self._indexed:
                pixels = Pixels.of(values, [dataset.nodata, imagery.nodata], masked)
                if self._bits < 8:  # as Pillow has it, white is 255
                    values *= 255 // (2**self._bits - 1)
                return pixels
            colours = self._palette[values[..., 0]][..., np.array(bands) - 1]
            colours[values[..., 0] == dataset.nodata] = 0
            return Pixels.of(colours, [imagery.nodata], masked)

    def verify(self) -> None:
        """Decode all of it, a little at a time."""
        rows = max(1, (16 << 20) // (self.width * self.pixel_bytes))
        with _guarded(self.name):
            for row in range(0, self.height, rows):
                self.dataset.read(window=Window(0, row, self.width, min(rows, self.height - row)))

    def _masked(self, bands: list[int], area: Window | None) -> np.ndarray | None:
        if ColorInterp.alpha in self._kinds:  # GDAL's own mask ignores the alpha of a file with five bands
            alpha = self._kinds.index(ColorInterp.alpha) + 1
            return None if alpha in bands else self.dataset.read(alpha, window=area) == 0
        if self.dataset.mask_flag_enums[0] == [MaskFlags.per_dataset]:
            return self.dataset.read_masks(1, window=area) == 0
        return None

    @cached_property
    def _palette(self) -> np.ndarray:
        table = np.zeros((1 << 16, 3), np.uint8)
        for index, colour in self.dataset.colormap(1).items():
            table[index] = colour[:3]
        return table


@contextmanager
def open_raster(path: str | os.PathLike[str]) -> Iterator[Raster]:
    require_file(path)
    name, driver = str(path), driver_of(path)
    if driver is None:
        raise damaged(name)
    with _guarded(name), QUIETLY, warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        dataset = rasterio.open(Path(path).absolute(), driver=driver)
    try:
        with _guarded(name):
            raster = Raster(name, dataset)
        yield raster
    finally:
        dataset.close()


@contextmanager
def _guarded(name: str) -> Iterator[None]:
    """GDAL's options hold only for the thread that sets them."""
    try:
        with rasterio.Env(**OPTIONS):
            yield
    except UnicodeEncodeError:
        raise SdrsicError(f"{name!a} has a name that is not UTF-8, which GDAL cannot open. Rename it.") from None
    except (SdrsicError, MemoryError):
        raise
    except Exception as error:  # some of GDAL's errors have no public class
        raise unreadable(name, error.__cause__ or error) from None
