"""Rasters of any size as a job: each step is a tile, read through a window."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sdrsic.encoders.encoder import Encoder
from sdrsic.imagery.ground import Box, Ground, bounds, footprint, ground_with_sidecars, touching
from sdrsic.imagery.pixels import Imagery, choose_bands
from sdrsic.imagery.rasters import Raster, open_raster
from sdrsic.imagery.tiles import Tile, Tiling, scene_scale
from sdrsic.inference.batch import Step, stamp
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.progress import say

EMPTY = 0.5  # a tile is skipped if more than this share of it holds no data
MUCH = 2.0  # the ratio between two resolutions, or two tiles' sides on the ground, that earns a warning


class Scene(NamedTuple):
    path: str
    ground: Ground | None
    tiling: Tiling
    chosen: Sequence[int]  # the tiles to caption


class Scenes:
    """Every file is checked first. One that cannot be used is a single step, which holds its error."""

    def __init__(
        self, paths: Sequence[str], encoder: Encoder, tile: int | None, overlap: int, box: Box | None, polygons: bool
    ) -> None:
        self._encoder, self._overlap, self._box, self._polygons = encoder, overlap, box, polygons
        self._size = tile or encoder.imagery.tile or encoder.size
        if not (tile or encoder.imagery.tile):
            say(f"The model does not record its images' size, so tiles have {self._size} pixels. See --tile.")
        if overlap >= self._size:
            raise SdrsicError(f"--overlap is {overlap}: it should be less than a tile's {self._size} pixels.")
        self._said: set[str] = set()
        self._scenes = {path: self._plan(path) for path in paths}
        if not any(isinstance(scene, Scene) and scene.chosen for scene in self._scenes.values()):
            raise self._nothing_to_do()

    def __len__(self) -> int:
        return sum(map(_length, self._scenes.values()))

    def steps(self, start: int) -> Iterator[Step]:
        for path, scene in self._scenes.items():
            if start < _length(scene):
                yield from self._tiles(scene, start) if isinstance(scene, Scene) else [Step({"image": path}, scene)]
            start = max(0, start - _length(scene))

    def identity(self) -> object:
        places = [scene.ground for scene in self._scenes.values() if isinstance(scene, Scene)]
        exact = [ground and (ground.crs.to_wkt(), tuple(ground.transform)) for ground in places]
        return list(map(stamp, self._scenes)), exact, self._size, self._overlap, self._box

    def _plan(self, path: str) -> Scene | SdrsicError:
        try:
            with open_raster(path) as raster:
                choose_bands(path, raster.count, raster.colours, self._encoder.imagery)
                ground = ground_with_sidecars(raster)
                if not ground and (self._polygons or self._box):
                    raise _unplaced(raster)
        except SdrsicError as error:
            return error
        tiling = Tiling(raster.width, raster.height, self._size, self._overlap)
        resolution = ground.resolution(raster.width, raster.height) if ground else None
        note = compare_ground(resolution, self._size, self._encoder.imagery) if resolution else None
        if note and note not in self._said:
            self._said.add(note)
            say(f"{path}: {note}")
        chosen = touching(self._box, ground, tiling) if self._box and ground else range(len(tiling))
        return Scene(path, ground, tiling, chosen)

    def _nothing_to_do(self) -> SdrsicError:
        for scene in self._scenes.values():
            if isinstance(scene, Scene) and scene.ground:
                (spanned,) = bounds(scene.ground, [Tile(0, 0, scene.tiling.width, scene.tiling.height)])
                return SdrsicError(f"--bbox {self._box} is outside {scene.path}, which spans {Box(*spanned)}.")
        first, *others = self._scenes.values()
        return SdrsicError(f"{first}" + (f" Nor can the other {len(others):,} files be used." if others else ""))

    def _tiles(self, scene: Scene, start: int) -> Iterator[Step]:
        with open_raster(scene.path) as raster:
            scale = scene_scale(raster, self._encoder.imagery)
            for tile in map(scene.tiling.__getitem__, scene.chosen[start:]):
                place = {"image": scene.path, **tile._asdict()}
                try:
                    pixels = raster.read(self._encoder.imagery, tile)
                except SdrsicError as error:
                    yield Step(place, error)
                    continue
                empty = pixels.hidden.mean() > EMPTY
                if self._polygons and scene.ground and not empty:
                    place["geometry"] = footprint(scene.ground, tile)
                yield Step(place, None if empty else self._encoder.resized(pixels.rgb(scale)))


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
