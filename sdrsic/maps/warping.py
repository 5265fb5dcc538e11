"""Drawing rasters in Web Mercator, north up: the map tiles of `explore`, and the two dates of a change."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self

import numpy as np
from PIL import Image
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, Resampling
from rasterio.windows import Window

from sdrsic.imagery.finding import source_of
from sdrsic.imagery.ground import WGS84, Ground, ground_of
from sdrsic.imagery.images import open_rgb, require_few_pixels
from sdrsic.imagery.opening import Guard, open_dataset
from sdrsic.imagery.pixels import Imagery, Notes, Pixels
from sdrsic.imagery.rasters import HALF_WORLD, Raster, open_raster
from sdrsic.imagery.tiles import Tile
from sdrsic.runtime.errors import SdrsicError

MERCATOR = "EPSG:3857"
POLE = 85.0511  # the latitude at which the map ends
EXACT = 1536**2  # pixels. A larger window is read coarsely, from overviews if the file has them

Degrees = tuple[float, float, float, float]  # west, south, east and north


class View(NamedTuple):
    """A rectangle of the map, and its size in pixels."""

    degrees: Degrees
    width: int
    height: int

    @classmethod
    def of_tile(cls, zoom: int, column: int, row: int, side: int) -> Self:
        north, south = (math.degrees(math.atan(math.sinh(math.pi * (1 - 2 * y / 2**zoom)))) for y in (row, row + 1))
        return cls((360 * column / 2**zoom - 180, south, 360 * (column + 1) / 2**zoom - 180, north), side, side)

    @classmethod
    def around(cls, degrees: Degrees, side: int) -> Self:
        """Return the view of a box whose longer side has so many pixels."""
        (left, right), (bottom, top) = _metres(np.array(degrees[::2]), np.array(degrees[1::2]))
        factor = side / max(right - left, top - bottom)
        return cls(degrees, max(1, round((right - left) * factor)), max(1, round((top - bottom) * factor)))

    @property
    def transform(self) -> Affine:
        (left, right), (bottom, top) = _metres(np.array(self.degrees[::2]), np.array(self.degrees[1::2]))
        return Affine((right - left) / self.width, 0, left, 0, (bottom - top) / self.height, top)

    def pixels(self, boxes: np.ndarray) -> np.ndarray:
        """Return the left, top, right and bottom in this view of (N, 4) boxes in degrees."""
        grid, (x, y) = self.transform, _metres(boxes[:, ::2], boxes[:, :0:-2])
        return np.stack([(x - grid.c) / grid.a, (y - grid.f) / grid.e], 2).reshape(-1, 4)


def _metres(longitudes: np.ndarray, latitudes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    stretched = np.arcsinh(np.tan(np.radians(np.clip(latitudes, -89.99, 89.99))))
    return longitudes * HALF_WORLD / 180, stretched * HALF_WORLD / math.pi


class Painter:
    """This opens rasters for drawing. It reads them as the plan does, and works out each file's scale only once."""

    def __init__(self, imagery: Imagery) -> None:
        self.imagery, self._notes = imagery, Notes()
        self._scales: dict[str, list[float] | None] = {}

    @contextmanager
    def open(self, path: str) -> Iterator["Warpable"]:
        with open_dataset(source := source_of(path)) as opened:
            with opened.guard():
                raster = Raster(source, opened)
            yield Warpable(raster, opened.guard, self.imagery, self._scale(raster))

    def picture(self, path: str, tile: Tile | None) -> Image.Image:
        """Return a tile or a whole image, as the model saw it."""
        if tile is None:
            return open_rgb(path, self.imagery)
        with open_raster(path) as raster:
            tile.require_within(raster.name, raster.width, raster.height)
            require_few_pixels(raster.name, tile.width, tile.height, raster.pixel_bytes)
            return raster.read(self.imagery, tile).rgb(self._scale(raster))

    def _scale(self, raster: Raster) -> list[float] | None:
        if raster.name not in self._scales:
            self._scales[raster.name] = raster.scale(self.imagery, self._notes)
        return self._scales[raster.name]


class Warpable:
    """This draws an open raster, which must have a place on the map, into any view."""

    def __init__(self, raster: Raster, guard: Guard, imagery: Imagery, scale: list[float] | None) -> None:
        if not (ground := ground_of(raster)):
            raise SdrsicError(f"{raster.name} has no place on the map.")
        self._raster, self._ground, self._guard, self._imagery, self._scale = raster, ground, guard, imagery, scale

    def cost(self, view: View, within: Degrees | None = None) -> float:
        """Return about how many pixels must be decoded to draw the view."""
        window, step = self._window(view, within or view.degrees)
        with self._guard():
            factor = max((one for one in self._raster.dataset.overviews(1) if one <= step), default=1)
        return window.width * window.height / factor**2

    def draw(self, view: View, within: Degrees | None = None) -> Image.Image:
        """Return the view in RGBA. ``within`` is the part of the view that the raster can lie in, if that is known."""
        window, step = self._window(view, within or view.degrees)
        if not (window.width and window.height):
            return Image.new("RGBA", (view.width, view.height))
        stored, onto = self._read(window, step), Ground(CRS.from_string(MERCATOR), view.transform)
        with self._guard():
            here = self._ground.of_window(window, stored.shape)
            return Image.fromarray(here.warp(stored, onto, (view.height, view.width), Resampling.bilinear))

    def _window(self, view: View, within: Degrees) -> tuple[Tile, int]:
        """Return the raster's pixels that lie in the box, and how many of them in a row may be merged into one."""
        points = np.dstack(np.meshgrid(*np.linspace(within[:2], within[2:], 9).T)).reshape(-1, 2)
        with self._guard():
            window, span = self._ground.window_around(WGS84, points, (self._raster.width, self._raster.height))
        shown = np.ptp(view.pixels(np.array([within])).reshape(2, 2), axis=0).max()
        is_large = window.width * window.height > EXACT and self._raster.dataset.colorinterp[0] != ColorInterp.palette
        return window, max(1, int(span / max(shown, 1) / 1.5)) if is_large else 1

    def _read(self, window: Tile, step: int) -> np.ndarray:
        """Return (H, W, 4) colours and opacity, lying as they are stored."""
        raster = self._raster
        if step == 1:
            return raster.turn.undo(raster.read(self._imagery, window).rgba(self._scale))
        chosen = raster.bands.choose(raster.name, self._imagery)
        shape = len(chosen), max(1, window.height // step), max(1, window.width // step)
        with self._guard():
            values = np.ma.transpose(
                raster.dataset.read(chosen, window=Window(*window), out_shape=shape, masked=True), (1, 2, 0)
            )
        if ColorInterp.alpha in raster.dataset.colorinterp:  # which may be near infrared, so only nodata is left out
            values.mask = False
        return Pixels.of(values.data, raster.bands, chosen, self._imagery, np.ma.getmaskarray(values)).rgba(self._scale)


def box_of(geometry: dict[str, object] | None) -> Degrees | None:
    """Return the box around a polygon, or None if the map cannot show it. Across 180°, its east is above 180."""
    import shapely

    points = shapely.get_coordinates(shapely.geometry.shape(geometry)) if geometry else np.zeros((1, 2))
    if np.ptp(points[:, 0]) > 180:
        points[:, 0] %= 360
    (west, south), (east, north) = points.min(0).tolist(), points.max(0).tolist()
    return (west, south, east, north) if west < east and -POLE < south < north < POLE else None
