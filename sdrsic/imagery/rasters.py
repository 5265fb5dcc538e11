"""Rasters through rasterio: any depth, any number of bands, a window at a time. Import this only when it is needed.

GDAL says what a file and those beside it hold: names and units of bands, masks, and a place on the map. No read is
decimated, so that a window's pixels are those of the whole.
"""

import math
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import rasterio
from PIL import ExifTags, Image
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning
from rasterio.io import DatasetReader
from rasterio.windows import Window

from sdrsic.imagery.images import COMPRESSION, MAX_BYTES, QUIETLY, decode, open_picture, plain_mode, tags_of
from sdrsic.imagery.pixels import (
    BYTES,
    Bands,
    Imagery,
    Pixels,
    describe_scale,
    is_transparency,
    matches,
    named_colours,
    stretch,
)
from sdrsic.imagery.sources import (
    DRIVERS,
    damaged,
    distrust,
    driver_of,
    is_trusting,
    is_url,
    projection_file,
    rasters_of,
    require_file,
    unreadable,
)
from sdrsic.imagery.tiles import Tile, Tiling
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.progress import say, wording

OPTIONS = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",  # it looks for the files beside one by their names
    "GDAL_PAM_ENABLED": "YES",
    "GDAL_VRT_ENABLE_PYTHON": "NO",
    "VRT_NUM_THREADS": "1",  # these options would not hold in others
    "GDAL_CACHEMAX": 256 << 20,  # by default, a twentieth of the machine's memory
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "YES",  # or the rest of a truncated file would be grey
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",  # the same for a PNG
    "GDAL_HTTP_CONNECTTIMEOUT": "30",
    "GDAL_HTTP_LOW_SPEED_TIME": "60",  # seconds, after which a silent server is given up
    "GDAL_HTTP_LOW_SPEED_LIMIT": "1",
}
ALONE = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR", "GDAL_PAM_ENABLED": "NO"}  # nothing beside a URL is asked for
RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
EXTRA_SAMPLES, PREMULTIPLIED, JPEG_IN_TIFF = 338, (1,), (6, 7)

WINDOW, PIXELS = 256, 4096  # of a sample: a window's side, and the pixels taken from a full one
WINDOWS, FEW_WINDOWS = 256, 16  # that set a stretch, and that are enough for a glance


class Turn(NamedTuple):
    """What makes stored pixels upright, in this order."""

    rows: bool = False  # reverse them
    columns: bool = False
    transpose: bool = False

    @classmethod
    def of_exif(cls, orientation: object) -> Self:
        return cls(orientation in (3, 4, 6, 7), orientation in (2, 3, 7, 8), orientation in (5, 6, 7, 8))

    @classmethod
    def of_grid(cls, transform: rasterio.Affine) -> Self:
        """North up and east right. A grid that lies askew stays so, but is not left mirrored."""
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

    def __init__(self, name: str, dataset: Any) -> None:
        self.name, self.dataset = name, dataset
        self.width: int = dataset.width
        self.height: int = dataset.height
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
        grid = Turn.of_grid(dataset.transform)
        self.turn = grid if any(grid) and self.crs else self._exif

    def cut(self, tile: Tile, path: Path) -> None:
        """Write one tile as a GeoTIFF with all the bands, their tags and their mask, as they are stored."""
        source, window = self.dataset, Window(*tile)
        if tile.x + tile.width > self.width or tile.y + tile.height > self.height or not tile.width * tile.height:
            raise SdrsicError(f"{self.name} has no tile of {tile.width} × {tile.height} pixels at {tile.x},{tile.y}.")
        place = {"crs": self.crs, "transform": source.window_transform(window)} if self.crs else {}
        size = {"width": tile.width, "height": tile.height, "count": source.count, "dtype": source.dtypes[0]}
        with (
            warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
            rasterio.open(path, "w", "GTiff", nodata=source.nodata, compress="deflate", **size, **place) as out,
        ):
            out.colorinterp, out.descriptions = source.colorinterp, source.descriptions
            out.scales, out.offsets = source.scales, source.offsets
            if self._indexed:
                out.write_colormap(1, source.colormap(1))
            out.write(source.read(window=window))
            if self._masks[0] == [MaskFlags.per_dataset]:
                out.write_mask(source.read_masks(1, window=window))

    def _follow(self, picture: Image.Image) -> None:
        """A plain picture is read by Pillow alone. Where GDAL would read it otherwise, do as Pillow does."""
        tags = tags_of(picture)
        self._count = min(self._count, len(plain_mode(picture)))
        self._keyed = "transparency" in picture.info  # GDAL takes a transparent colour for nodata
        self._exif = Turn.of_exif(picture.getexif().get(ExifTags.Base.Orientation))
        lossy = self.dataset.driver == "JPEG" or tags.get(COMPRESSION) in JPEG_IN_TIFF
        self._by_pillow = lossy or tags.get(EXTRA_SAMPLES) == PREMULTIPLIED

    def _bands(self) -> Bands:
        """Their names come before their colours, which tools tag by default."""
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
        """GDAL's, or else that of a .prj file, which GDAL does not read beside a picture."""
        if self.dataset.crs or is_url(self.name) or not (file := projection_file(Path(self.name))):
            return self.dataset.crs
        try:
            with rasterio.Env():
                return CRS.from_wkt(file.read_text(encoding="utf-8-sig"))
        except ValueError as error:
            raise unreadable(str(file), error) from None

    def tiling(self, size: int, overlap: int = 0) -> Tiling:
        backwards = (False, False) if self.turn is self._exif else (self.turn.rows, self.turn.columns)
        return Tiling(self.width, self.height, size, overlap, backwards)

    def read(self, imagery: Imagery, tile: Tile | None = None) -> Pixels:
        """The chosen bands, of a tile or of it all."""
        chosen, upright = self.bands.choose(self.name, imagery), self.turn.apply
        window, stored = Window(*tile or (0, 0, self.width, self.height)), [1] if self._indexed else chosen
        with _guarded(self.name):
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
        """All of it by Pillow, if the two decoders differ. Damage is left to GDAL, which finds its tiles."""
        if self._by_pillow:
            with suppress(SdrsicError), open_picture(self.name) as picture:
                return None if picture is None else self._exif.undo(decode(picture))
        return None

    def _shown(self, raw: np.ndarray, chosen: list[int]) -> np.ndarray:
        """Stored values as brightness. As Pillow has it, the white of 8 bits or fewer is 255."""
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
        """(H, W, bands): what is nodata or masked. GDAL's mask alone leaves out the nodata of a file that has both."""
        invalid = np.zeros(raw.shape, bool)
        for place, band in enumerate(stored):
            invalid[..., place] = matches(raw[..., place], self.dataset.nodatavals[band - 1])
            flags = self._masks[band - 1]
            exact = flags == [MaskFlags.nodata] and raw.dtype.kind != "f"
            if not (exact or MaskFlags.all_valid in flags or MaskFlags.alpha in flags):
                invalid[..., place] |= self.dataset.read_masks(band, window=window) == 0
        return invalid

    def _transparent(self, chosen: list[int], window: Window) -> np.ndarray:
        """(H, W). GDAL's mask ignores the alpha of a file with five bands."""
        alpha = self._kinds.index(ColorInterp.alpha) + 1 if ColorInterp.alpha in self._kinds else None
        if alpha and alpha not in chosen:
            clear = np.asarray(self.dataset.read(alpha, window=window) == 0)
            if clear.any() and self._has_transparency:
                return clear
        return np.zeros((window.height, window.width), bool)

    @cached_property
    def _has_transparency(self) -> bool:
        """One answer for the whole file, since near infrared is 0 all over a tile of water."""
        alpha = self._kinds.index(ColorInterp.alpha) + 1
        turns = self.tiling(WINDOW).spread(FEW_WINDOWS)
        windows = (self.dataset.read(alpha, window=Window(*tile)) for turn in turns for tile in turn)
        return is_transparency(np.array(list(islice(filter(np.any, windows), FEW_WINDOWS))))

    def verify(self) -> None:
        """Decode all of it, a little at a time."""
        rows = max(1, (16 << 20) // (self.width * self.pixel_bytes))
        with _guarded(self.name):
            for row in range(0, self.height, rows):
                self.dataset.read(window=Window(0, row, self.width, min(rows, self.height - row)))

    def scale(self, imagery: Imagery) -> list[float] | None:
        """The given scale, else the model's if it is for such values, else the scene's stretch; None for plain bytes.

        All tiles share it, so that water stays darker than sand.
        """
        scale = imagery.scale_for(self.dtype)
        if scale is None and self.dtype == BYTES:
            return None
        values = self.sample(imagery, FEW_WINDOWS if isinstance(scale, list) else WINDOWS)
        scale = scale if isinstance(scale, list) else stretch(values)
        say(f"{self.name}: {describe_scale(scale, self.dtype, values)}")
        return scale

    def sample(self, imagery: Imagery, windows: int) -> np.ndarray:
        """Values from all over the scene, whatever its tiles and box. Where little holds data, it searches further."""
        found: list[np.ndarray] = []
        for turn in self.tiling(WINDOW).spread(windows):
            for tile in turn:
                with suppress(SdrsicError):  # damage is reported when the tiles are read
                    pixels = self.read(imagery, tile)
                    if share := 1 - pixels.hidden.mean():
                        found.append(pixels.sample(math.ceil(PIXELS * share)))
            if len(found) >= windows // 2:
                break
        return np.concatenate([np.empty(0), *found])


@contextmanager
def open_raster(path: str | os.PathLike[str]) -> Iterator[Raster]:
    """A local file, or a URL whose server sends ranges."""
    name = os.fspath(path)
    if not is_url(name):
        require_file(name)
        *others, _ = rasters_of(Path(name))
        for other in [] if is_trusting() else others:
            _open(str(other)).close()
    with _open(name) as dataset:
        with _guarded(name):
            raster = Raster(name, dataset)
        yield raster


def _open(name: str) -> Any:
    """With no driver but its own. Its tags can name a file of overviews, which GDAL opens on the way to a mask."""
    if is_url(name):
        place, drivers = f"/vsicurl/{name}", [driver for driver in DRIVERS if driver != "VRT" or is_trusting()]
    elif driver := driver_of(name):
        place, drivers = str(Path(name).absolute()), [driver]
    else:
        raise damaged(name)
    with _guarded(name):
        with QUIETLY, warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
            dataset = DatasetReader(place, driver=drivers)
        if "OVERVIEW_FILE" in map(str.upper, dataset.tags(ns="OVERVIEWS")):
            distrust(name, wording("names a file of overviews, which could lie anywhere"))
    return dataset


@contextmanager
def _guarded(name: str) -> Iterator[None]:
    """GDAL's options hold only for the thread that sets them."""
    allowed = (
        {} if is_trusting() else {"CPL_VSIL_CURL_ALLOWED_FILENAME": f"/vsicurl/{name}" if is_url(name) else "none"}
    )
    try:
        with rasterio.Env(**OPTIONS | (ALONE if is_url(name) else {}) | allowed):
            yield
    except UnicodeEncodeError:
        raise SdrsicError(f"{name!a} has a name that is not UTF-8, which GDAL cannot open. Rename it.") from None
    except (SdrsicError, MemoryError):
        raise
    except Exception as error:  # some of GDAL's errors have no public class
        raise unreadable(name, error.__cause__ or error) from None
