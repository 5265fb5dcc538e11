"""A page's imagery is drawn here within a budget of bytes, and each piece is given its place on the Earth.

Each result has a picture, which is also the backdrop at its place. A scene has coarser pictures of its cells as well:
they show the surroundings, and stand in for thousands of tiles when the map is zoomed out.
"""

import base64
import io
import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from scipy.ndimage import distance_transform_edt

from sdrsic.imagery.ground import DECIMALS, Ground, footprint, ground_of
from sdrsic.imagery.images import camera_position, is_plain, open_picture, open_rgb, require_few_pixels
from sdrsic.imagery.pixels import Imagery, Notes
from sdrsic.imagery.rasters import Raster, Turn, open_raster
from sdrsic.imagery.sources import is_local, is_url, web_tile
from sdrsic.imagery.tiles import Tile
from sdrsic.maps.warping import Degrees, Painter, View
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.progress import progress

CELL = 1024  # pixels: a cell's side, and the most that any picture has
SMALLEST = 8  # the side below which a picture is left out
NEARBY_CELLS = 128  # that are read in all, beside those that hold a result
CELL_PIXELS = 48_000_000  # of all the cells' pictures, which a browser decodes at once
FOR_TILES = 0.8  # of a scene's bytes, if its tiles can use them
USUAL, AMPLE, HEADER = 0.3, 0.8, 120  # characters of base64: for a pixel, at most for a pixel, and for a file
QUALITY, LOW_QUALITY = 85, 65  # of a picture that has room, and of one that has not
COLLAR = 0.005  # the share of hidden pixels from which they are transparent; fewer are deep shadows
FINEST_MESH = 24
PAIR = 384  # pixels: the most that a side of a picture of one date has


class Picture(NamedTuple):
    webp: str  # in base64
    mesh: list[float] | None  # the longitudes and latitudes of a square grid over it, row by row from its top left


@dataclass
class Drawn:
    """This holds all that was drawn of one image. A picture shows a tile or a box, and None is the whole image."""

    pictures: dict[Tile | Degrees | None, Picture] = field(default_factory=dict)
    places: dict[Tile | None, dict[str, Any] | None] = field(default_factory=dict)
    cells: list[Picture] = field(default_factory=list)
    problem: str | None = None

    @property
    def size(self) -> int:
        return sum(len(picture.webp) for picture in (*self.pictures.values(), *self.cells))


Wanted = dict[Tile | None, bool]  # an image's tiles, and whether each still needs its place


def draw_images(images: dict[str, Wanted], imagery: Imagery, budget: float) -> dict[str, Drawn]:
    """Draw each image's tiles. Images share the budget by their number of tiles, and pass on what they leave of it."""
    drawn, notes = {}, Notes()
    total = left = sum(map(len, images.values()))
    with progress("Drawing the imagery", total) as advance:
        for path, wanted in images.items():
            drawn[path] = one = Drawn()
            allowed = budget * len(wanted) / left
            try:
                if set(wanted) == {None} and _is_photo(path):
                    one.places[None] = _camera(path)
                    if webp := encode(open_rgb(path, imagery), allowed):
                        one.pictures[None] = Picture(webp, None)
                else:
                    with open_raster(path) as raster:
                        drawer = RasterDrawer(raster, imagery, notes, one)
                        drawer.place([tile for tile, needed in wanted.items() if needed])
                        drawer.draw(list(wanted), allowed, len(wanted) / total)
            except SdrsicError as error:
                one.problem = str(error)
            budget, left = budget - one.size, left - len(wanted)
            advance(len(wanted))
    return drawn


def draw_boxes(images: Mapping[str, Collection[Degrees]], imagery: Imagery, budget: float) -> dict[str, Drawn]:
    """Draw boxes of the map from each image, north up, so that two dates lie on one grid whatever their own are."""
    drawn, painter, total = {}, Painter(imagery), sum(map(len, images.values()))
    with progress("Drawing both dates", total) as advance:
        for path, boxes in images.items():
            drawn[path] = one = Drawn()
            side = min(PAIR, math.ceil(1.5 * math.sqrt(budget / total / USUAL)))
            try:
                with painter.open(path) as raster:
                    for box in boxes if side >= SMALLEST else ():
                        west, south, east, north = box
                        if webp := encode(raster.draw(View.around(box, side)), budget / total):
                            one.pictures[box] = Picture(webp, [west, north, east, north, west, south, east, south])
            except SdrsicError as error:
                one.problem = str(error)
            advance(len(boxes))
    return drawn


class RasterDrawer:
    """This draws an open raster into a ``Drawn``. Whatever was drawn before an error is kept."""

    def __init__(self, raster: Raster, imagery: Imagery, notes: Notes, drawn: Drawn) -> None:
        self._raster, self._imagery, self._notes, self._drawn = raster, imagery, notes, drawn
        self._ground, self._all = ground_of(raster), Tile(0, 0, raster.width, raster.height)
        self._turn = raster.turn

    def place(self, tiles: Sequence[Tile | None]) -> None:
        camera = _camera(self._raster.name) if tiles and not self._ground else None
        for tile in tiles:
            self._drawn.places[tile] = footprint(self._ground, tile or self._all) if self._ground else camera

    def draw(self, tiles: Sequence[Tile | None], allowed: float, share: float) -> None:
        """Draw the tiles and cells in ``allowed`` bytes. ``share`` is this image's part of the whole page."""
        windows = {tile: self._checked(tile or self._all) for tile in tiles}
        cells = self._cells(list(windows.values()), share)
        each = allowed * (FOR_TILES if cells else 1) / len(tiles)
        room = {tile: min(each, HEADER + AMPLE * one.width * one.height) for tile, one in windows.items()}
        cell_room = (allowed - sum(room.values())) / max(1, len(cells))
        cell_side = math.sqrt(CELL_PIXELS * share / max(1, len(cells)))
        every = [*windows.values(), *cells]
        meshes = dict(zip(every, meshes_of(self._ground, every, self._turn), strict=True)) if self._ground else {}

        starting: dict[Tile, list[Tile | None]] = {cell: [] for cell in cells}
        for tile, window in windows.items():
            starting.setdefault(self._cell(window.y // CELL, window.x // CELL), []).append(tile)
        scale, shown = self._raster.scale(self._imagery, self._notes), set(cells)
        for cell, inside in starting.items():
            read = _around([windows[tile] for tile in inside] + [cell] * (cell in shown))
            try:
                pixels = self._read(read, scale)
            except SdrsicError as error:  # the rest of a damaged scene may be sound
                self._drawn.problem = str(error)
                continue
            for tile in inside:
                if webp := encode(self._cut(pixels, read, windows[tile]), room[tile]):
                    self._drawn.pictures[tile] = Picture(webp, meshes.get(windows[tile]))
            if cell in shown and meshes[cell] and (webp := encode(self._cut(pixels, read, cell), cell_room, cell_side)):
                self._drawn.cells.append(Picture(webp, meshes[cell]))

    def _checked(self, tile: Tile) -> Tile:
        raster = self._raster
        tile.require_within(raster.name, raster.width, raster.height)
        require_few_pixels(raster.name, tile.width, tile.height, raster.pixel_bytes)
        return tile

    def _cells(self, windows: list[Tile], share: float) -> list[Tile]:
        """Return the cells that hold a result, and the nearest others unless they would have to be downloaded."""
        if not self._ground or (self._all in windows and max(self._all) <= CELL):
            return []
        empty = np.ones((math.ceil(self._all.height / CELL), math.ceil(self._all.width / CELL)), bool)
        for x, y, width, height in windows:
            empty[y // CELL : math.ceil((y + height) / CELL), x // CELL : math.ceil((x + width) / CELL)] = False
        count = np.count_nonzero(~empty) + (0 if is_url(self._raster.name) else round(NEARBY_CELLS * share))
        nearest = np.argsort(distance_transform_edt(empty), axis=None, kind="stable")[:count]
        return [self._cell(*divmod(number, empty.shape[1])) for number in sorted(nearest.tolist())]

    def _cell(self, row: int, column: int) -> Tile:
        x, y = column * CELL, row * CELL
        return Tile(x, y, min(CELL, self._all.width - x), min(CELL, self._all.height - y))

    def _read(self, window: Tile, scale: list[float] | None) -> np.ndarray:
        """Return (H, W, 4) colours and opacity, lying as they are stored."""
        pixels = self._raster.read(self._imagery, window)
        self._notes.tell(self._raster.name, pixels.notes)
        return self._turn.undo(pixels.rgba(scale))

    def _cut(self, pixels: np.ndarray, read: Tile, window: Tile) -> Image.Image:
        part = pixels[window.y - read.y :, window.x - read.x :][: window.height, : window.width]
        picture = Image.fromarray(np.ascontiguousarray(self._turn.apply(part)))
        return picture if self._ground and np.mean(part[..., 3] == 0) >= COLLAR else picture.convert("RGB")


def encode(picture: Image.Image, allowed: float, side: float = CELL) -> str | None:
    """Return the largest WebP that fits in ``allowed`` characters of base64, or None if it would be too small."""
    area = picture.width * picture.height
    fitting = math.sqrt(max(0, allowed - HEADER) / (USUAL * area))
    factor = min(1, min(side, CELL) / max(picture.size))
    quality, factor = QUALITY if fitting > 1.3 * factor else LOW_QUALITY, min(factor, fitting)
    while factor == 1 or factor * max(picture.size) >= SMALLEST:
        size, file = (max(1, round(picture.width * factor)), max(1, round(picture.height * factor))), io.BytesIO()
        picture.resize(size, Image.Resampling.LANCZOS, reducing_gap=2).save(file, "WEBP", quality=quality, method=2)
        if len(text := base64.b64encode(file.getvalue()).decode()) <= allowed:
            return text
        factor *= 0.95 * math.sqrt(allowed / len(text))
    return None


def meshes_of(ground: Ground, windows: Sequence[Tile], turn: Turn) -> list[list[float] | None]:
    """Return a grid for each window, so fine that drawing its squares straight puts no pixel much out of place."""
    meshes = list(_grids(ground, windows, 1, turn))
    finer: dict[int, list[int]] = defaultdict(list)
    for number, (window, mesh) in enumerate(zip(windows, meshes, strict=True)):
        if np.isfinite(mesh).all():
            span = np.radians(np.ptp(mesh, axis=(0, 1)).max())
            bend = span * max(0.5, np.tan(np.radians(min(85, np.abs(mesh[..., 1]).max()))))
            if (pieces := math.ceil(math.sqrt(bend * min(CELL, max(window.width, window.height))))) > 1:
                finer[min(pieces, FINEST_MESH)].append(number)
    for pieces, numbers in finer.items():
        for number, mesh in zip(numbers, _grids(ground, [windows[n] for n in numbers], pieces, turn), strict=True):
            meshes[number] = mesh
    return [mesh.round(DECIMALS).ravel().tolist() if np.isfinite(mesh).all() else None for mesh in meshes]


def _grids(ground: Ground, windows: Sequence[Tile], pieces: int, turn: Turn) -> np.ndarray:
    """Return (N, pieces + 1, pieces + 1, 2) degrees, whose longitudes do not jump at 180."""
    steps, boxes = np.linspace(0, 1, pieces + 1), np.array(windows)[:, None, None]
    points = boxes[..., :2] + boxes[..., 2:] * turn.apply(np.stack(np.meshgrid(steps, steps), 2))
    degrees = ground.to_degrees(points.reshape(-1, 2)).reshape(points.shape)
    if not ground.crs.is_geographic:
        degrees[..., 0] = np.unwrap(np.unwrap(degrees[..., 0], period=360, axis=2), period=360, axis=1)
    return degrees


def _around(windows: Sequence[Tile]) -> Tile:
    x, y = min(one.x for one in windows), min(one.y for one in windows)
    return Tile(x, y, max(one.x + one.width for one in windows) - x, max(one.y + one.height for one in windows) - y)


def _is_photo(path: str) -> bool:
    """Tell whether a file is an ordinary picture, which has no grid on the map."""
    if not is_local(path) or web_tile(path):
        return False
    with open_picture(path) as picture:
        return picture is not None and is_plain(Path(path), picture)


def _camera(path: str) -> dict[str, Any] | None:
    position = camera_position(path) if is_local(path) else None
    return {"type": "Point", "coordinates": [round(angle, DECIMALS) for angle in position]} if position else None
