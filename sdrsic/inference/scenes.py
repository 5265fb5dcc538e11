"""Rasters of any size as a job: each step is a tile, read through a window."""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sdrsic.encoders.encoder import Encoder
from sdrsic.imagery.ground import DECIMALS, Box, Ground, bounds, footprint, ground_of, touching
from sdrsic.imagery.images import camera_position, require_few_pixels
from sdrsic.imagery.pixels import EMPTY, Imagery, Notes
from sdrsic.imagery.rasters import Raster, open_raster
from sdrsic.imagery.sources import check_world_file
from sdrsic.imagery.tiles import Tile, Tiling
from sdrsic.inference.batch import Step, Wanted, stamp
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.progress import say

MUCH = 2.0  # the ratio between two resolutions, or two tiles' sides on the ground, that earns a warning
SMALLEST_TILE, LARGEST_TILE = 16, 8192
COARSEST_TILE = 64  # that is picked for a scene: fewer pixels show nothing
WHOLE = 1.5
BLANK = "blank tiles get no caption. If it has a collar, give its value, as with --nodata 255 for a white one."


class Scene(NamedTuple):
    path: str
    ground: Ground | None
    tiling: Tiling
    chosen: Sequence[int]  # the tiles to caption
    camera: tuple[float, float] | None = None  # where a photo was taken that has no place on a map

    def geometry(self, tile: Tile) -> dict[str, Any] | None:
        if self.camera:
            return {"type": "Point", "coordinates": [round(angle, DECIMALS) for angle in self.camera]}
        (x, y, width, height), (rows, columns) = tile, self.tiling.backwards
        x, width = (x + width, -width) if columns else (x, width)  # so that it starts at the picture's top left
        y, height = (y + height, -height) if rows else (y, height)
        return footprint(self.ground, Tile(x, y, width, height)) if self.ground else None


class Tiler:
    """Cuts rasters into the tiles that an encoder gets."""

    def __init__(
        self,
        encoder: Encoder,
        tile: int | None,
        overlap: int,
        box: Box | None,
        polygons: bool | None,
        metres: float | None = None,
    ) -> None:
        """Unless ``tile`` says, a tile has a side of ``metres``. ``polygons`` of None makes them where it can."""
        if tile is not None and not SMALLEST_TILE <= tile <= LARGEST_TILE:
            raise SdrsicError(f"--tile is {tile}: it should be from {SMALLEST_TILE} to {LARGEST_TILE} pixels.")
        self._metres, self._given = metres, tile
        self._encoder, self._overlap, self._box, self._polygons = encoder, overlap, box, polygons
        self._size = tile or encoder.imagery.tile or encoder.size
        self._whole_photos = not (tile or overlap)
        if tile or not metres:
            self._require_step(self._size)
        self._notes = Notes()

    def identity(self) -> tuple[object, ...]:
        return self._size, self._overlap, self._box, *[self._metres] * bool(self._metres)

    def plan(self, raster: Raster) -> Scene:
        path = raster.name
        raster.bands.choose(path, self._encoder.imagery)
        if raster.dataset.transform.is_identity or len(raster.dataset.files) > 1:
            check_world_file(Path(path))
        ground = ground_of(raster)
        if not ground and (self._polygons or self._box):
            return self._photo(raster)
        resolution = ground.resolution(raster.width, raster.height) if ground else None
        size = self._size
        if resolution and self._metres and not self._given:
            size = tile_size(self._metres / resolution, max(raster.width, raster.height))
        self._require_step(size)
        tiling = raster.tiling(size, self._overlap)
        if resolution and (note := compare_ground(resolution, size, self._trained())):
            self._notes.tell(path, [note])
        elif resolution and size != self._size:
            self._notes.tell(path, [f"a pixel is {resolution:g} m, so tiles have {size} pixels. See --tile."])
        chosen = touching(self._box, ground, tiling) if self._box and ground else range(len(tiling))
        return Scene(path, ground, tiling, chosen)

    def say_if_guessed(self, scenes: Iterable[Scene]) -> None:
        if not (self._given or self._encoder.imagery.tile) and any(one.tiling.size == self._size for one in scenes):
            say(f"The model does not record its images' size, so tiles have {self._size} pixels. See --tile.")

    def _require_step(self, size: int) -> None:
        if not 0 <= self._overlap < size:
            raise SdrsicError(f"--overlap is {self._overlap}: it should be less than a tile's {size} pixels.")

    def _trained(self) -> Imagery:
        imagery, side = self._encoder.imagery, self._encoder.imagery.tile or self._encoder.size
        return imagery.model_copy(update={"resolution": round(self._metres / side, 3)}) if self._metres else imagery

    def _photo(self, raster: Raster) -> Scene:
        """All of it lies at its camera's position, so it is one tile unless tiles were asked for."""
        if not (camera := camera_position(raster.name)):
            raise _unplaced(raster)
        tiling = raster.tiling(self._size, self._overlap)
        if self._whole_photos:
            require_few_pixels(raster.name, raster.width, raster.height, raster.pixel_bytes)
            tiling = raster.tiling(max(raster.width, raster.height))
        inside = not self._box or self._box.holds(*camera)
        return Scene(raster.name, None, tiling, range(len(tiling) * inside), camera)

    def steps(self, scene: Scene, numbers: Iterable[int]) -> Iterator[Step]:
        """One for each of these tiles of the scene."""
        with open_raster(scene.path) as raster:
            scale = raster.scale(self._encoder.imagery, self._notes)
            for tile in map(scene.tiling.__getitem__, numbers):
                place = {"image": scene.path, **tile._asdict()}
                try:
                    pixels = raster.read(self._encoder.imagery, tile)
                except SdrsicError as error:
                    yield Step(place, error)
                    continue
                empty = pixels.share_of_data() < EMPTY
                self._notes.tell(scene.path, pixels.notes)
                if empty and pixels.hidden.mean() <= EMPTY:
                    self._notes.tell(scene.path, [BLANK])
                if self._polygons is not False and not empty:
                    place["geometry"] = scene.geometry(tile)
                yield Step(place, None if empty else self._encoder.resized(pixels.rgb(scale)))


class Scenes:
    """Every file is checked first. One that cannot be used is a single step, which holds its error."""

    def __init__(
        self,
        paths: Sequence[str],
        encoder: Encoder,
        tile: int | None,
        overlap: int,
        box: Box | None,
        polygons: bool | None,
        metres: float | None = None,
    ) -> None:
        self._paths, self._box, self._tiler = paths, box, Tiler(encoder, tile, overlap, box, polygons, metres)
        self._scenes = {path: self._plan(path) for path in paths}
        usable = [scene for scene in self._scenes.values() if isinstance(scene, Scene) and scene.chosen]
        if not usable:
            raise self._nothing_to_do()
        self._tiler.say_if_guessed(usable)

    def __len__(self) -> int:
        return sum(map(_length, self._scenes.values()))

    def steps(self, start: int, wanted: Wanted = lambda _: True) -> Iterator[Step]:
        first = 0
        for path, scene in self._scenes.items():
            own = range(max(start, first), first + _length(scene))
            if any(map(wanted, own)):
                if isinstance(scene, Scene):
                    yield from self._tiler.steps(scene, _picked(scene, first, filter(wanted, own)))
                else:
                    yield Step({"image": path}, scene)
            first = own.stop

    def identity(self, files: int) -> object:
        scenes = {path: self._scenes[path] for path in self._paths[:files]}
        places = [scene.ground for scene in scenes.values() if isinstance(scene, Scene)]
        exact = [ground and (ground.crs.to_wkt(), tuple(ground.transform)) for ground in places]
        return list(map(stamp, scenes)), exact, *self._tiler.identity()

    def _plan(self, path: str) -> Scene | SdrsicError:
        try:
            with open_raster(path) as raster:
                return self._tiler.plan(raster)
        except SdrsicError as error:
            return error

    def _nothing_to_do(self) -> SdrsicError:
        for scene in self._scenes.values():
            if isinstance(scene, Scene) and scene.ground:
                (spanned,) = bounds(scene.ground, [Tile(0, 0, scene.tiling.width, scene.tiling.height)])
                return SdrsicError(f"--bbox {self._box} is outside {scene.path}, which spans {Box(*spanned)}.")
            if isinstance(scene, Scene) and scene.camera:
                taken = ",".join(f"{angle:.5f}" for angle in scene.camera)
                return SdrsicError(f"--bbox {self._box} does not hold {scene.path}, which was taken at {taken}.")
        first, *others = self._scenes.values()
        return SdrsicError(f"{first}" + (f" Nor can the other {len(others):,} files be used." if others else ""))


def tile_size(wanted: float, side: int) -> int:
    """In pixels, for a scene with this longer side. One that is hardly larger than a tile stays whole."""
    return side if wanted < side <= WHOLE * wanted else round(min(max(wanted, COARSEST_TILE), LARGEST_TILE))


def compare_ground(resolution: float, size: int, trained: Imagery) -> str | None:
    """What the user should know of a scene with so many metres per pixel, in tiles of this size."""
    seen = f"A pixel is {resolution:g} m and a tile {size * resolution:,.0f} m"
    if not (trained.resolution and trained.tile):
        return f"{seen}. The model does not record its images' resolution: check that they showed about as much ground."
    side = trained.tile * trained.resolution
    warning = f"Warning: {seen}, but the model was trained on {trained.resolution:g} m and {side:,.0f} m."
    if resolution > MUCH * trained.resolution:
        return f"{warning} It may name things that are too small to see here."
    if abs(math.log(size * resolution / side)) > math.log(MUCH):
        return f"{warning} --tile {round(side / resolution)} would show it as much ground."
    return None


def _picked(scene: Scene, first: int, steps: Iterable[int]) -> Iterator[int]:
    """The tiles of these steps, in a job where the scene starts at step ``first``."""
    return (scene.chosen[step - first] for step in steps)


def _length(scene: Scene | SdrsicError) -> int:
    return len(scene.chosen) if isinstance(scene, Scene) else 1


def _unplaced(raster: Raster) -> SdrsicError:
    if raster.dataset.gcps[0] or raster.dataset.rpcs:
        cause, fix = "has control points but no map grid", "Rectify it with `gdalwarp`"
    else:
        cause = "has no coordinate reference system (CRS), or no position in one"
        fix = "Assign them, as with `gdal_edit -a_srs EPSG:CODE -a_ullr ...` or QGIS's Georeferencer"
    return SdrsicError(
        f"{raster.name} {cause}, so its tiles cannot be put on a map. "
        f"{fix}; or get their places in pixels, with --tile SIZE --format csv and no --bbox."
    )
