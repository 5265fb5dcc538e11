"""Pairing two dates of imagery, so that each tile of the later one comes with the same ground on the earlier one.

The later imagery gives the grid. The earlier files are warped onto it, or are matched by name if they have no place.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from PIL import Image
from rasterio.enums import Resampling
from scipy import fft, ndimage

from sdrsic.imagery.ground import EARTH_RADIUS, Box, Ground
from sdrsic.imagery.images import QUIETLY, require_few_pixels
from sdrsic.imagery.pixels import ImagerySettings, Notes
from sdrsic.imagery.plan import Piece, Plan, Scene, Source, source_of
from sdrsic.imagery.rasters import Raster, open_raster
from sdrsic.imagery.tiles import Tile
from sdrsic.imagery.urls import Unreachable
from sdrsic.indexing.index import Index
from sdrsic.indexing.manifest import exists, is_index
from sdrsic.inference.loop import Failures, find_sources
from sdrsic.runtime.errors import SdrsicError, some

SIDE = 256  # both dates are brought to this many pixels a side before they are registered
REACH = 12  # the largest shift between them that is undone, in those pixels
SHARED = 0.1  # a tile is compared if both dates have data on this share of it
COARSER = 1.2  # an earlier file whose pixels are this many times as wide has the later one blurred to match
MOST_OPEN = 32  # files, beyond which those of one scene are closed and opened again as they are needed
SAME_SHAPE = 0.02  # how far the proportions of two pictures with one name may differ

Read = Callable[[Tile | None], np.ndarray]  # gives a window of one file, upright, as (H, W, 4) colours and opacity


class OnlyWarnings(Notes):
    """The notes for the earlier side. Its own tiles are never read, so their size is not worth telling."""

    def tell(self, name: str, notes: Iterable[str]) -> None:
        super().tell(name, [note for note in notes if note.startswith("Warning")])


class Side:
    """The imagery of one date. An index stands for its files, read with its own bands, scale and nodata."""

    def __init__(self, path: str, plan: Plan, flags: ImagerySettings, is_tiled: bool) -> None:
        self.path, self.plan = path, plan
        if is_index(Path(path)):
            index, self.failures = Index(path), Failures()
            stored = dict.fromkeys(span.image for part in index.parts for span in part.spans)
            names = [index.manifest.locate(name, index.folder) for name in stored]
            if missing := [name for name in names if not exists(name)]:
                raise SdrsicError(
                    f"The index {path} holds no pixels, and this imagery of it is missing: {some(missing)}. Put it "
                    f"back, or run `sdrsic index` with its new place or with --prune."
                )
            plan.imagery = plan.imagery.overridden(index.manifest.imagery).overridden(flags)
            self.sources = self.failures.attempt(source_of, dict(zip(names, names, strict=True)), needs_one=True)
        else:
            self.sources, self.failures = find_sources([path])
        notes, plan.notes = plan.notes, plan.notes if is_tiled else OnlyWarnings()
        self.scenes, plan.notes = self.failures.attempt(plan.scene, self.sources, needs_one=True), notes
        outlines = {name: scene.geometry() for name, scene in self.scenes.items() if scene.ground}
        self.shapes = {name: _shape(outline) for name, outline in outlines.items() if outline}
        self._placed, self._tree = list(self.shapes), shapely.STRtree(list(self.shapes.values()))
        self.by_stem = defaultdict[str, list[str]](list)
        for name, scene in self.scenes.items():
            self.by_stem[scene.source.stem].append(name)

    def meeting(self, shape: shapely.Geometry) -> list[str]:
        return [self._placed[number] for number in sorted(self._tree.query(shape, "intersects"))]

    def open(self, scene: Scene, stack: ExitStack) -> tuple[Raster, Read]:
        raster = stack.enter_context(open_raster(scene.source))
        scale = self.plan.scale(raster)

        def read(tile: Tile | None) -> np.ndarray:
            require_few_pixels(raster.name, *(tile[2:] if tile else scene.size), raster.pixel_bytes)
            pixels = raster.read(self.plan.imagery, tile)
            self.plan.notes.tell(raster.name, pixels.notes)
            return pixels.rgba(scale)

        return raster, read

    def __str__(self) -> str:
        if not self.shapes:
            return f"{self.path} has no place on the map and holds {some([Path(name).name for name in self.scenes])}"
        return f"{self.path} spans {Box(*shapely.total_bounds(list(self.shapes.values())))}"


class Pairing:
    """Reads the later side's tiles as a plan does. Each picture has the earlier date left and the later one right."""

    def __init__(self, before: Side, after: Side) -> None:
        self.before, self.after = before, after
        self.partners: dict[str, list[str]] = {}  # for each later file, the earlier files that it is compared with
        is_one_pair = len(before.sources) == len(after.sources) == 1
        for name, scene in after.scenes.items():
            named = list(before.scenes) if is_one_pair else before.by_stem.get(scene.source.stem, [])
            if name in after.shapes and (near := before.meeting(after.shapes[name])):
                self.partners[name] = near
            elif named := [other for other in named if not self._by_place(other, name)]:
                # Where several files have one name, two are partners if no other's folders agree better with theirs.
                best = max(named, key=partial(_common_ending, name))
                if name == max(after.by_stem[scene.source.stem], key=partial(_common_ending, best)):
                    self.partners[name] = [best]
        if not self.partners:
            raise self.apart()
        self._used = dict.fromkeys(name for names in self.partners.values() for name in names)

    def apart(self) -> SdrsicError:
        return SdrsicError(
            f"The two sides show no ground in common: {self.before}, and {self.after}. "
            "Files with a place are paired by it, so check their CRS. Other pictures are paired by their names."
        )

    def _by_place(self, earlier: str, later: str) -> bool:
        return earlier in self.before.shapes and later in self.after.shapes

    def contents(self) -> tuple[dict[str, str], dict[str, str]]:
        """Return the hashes of the earlier and of the later files that have a partner and can be read."""
        earlier, later = (
            side.failures.attempt(Source.content, {name: side.sources[name] for name in names})
            for side, names in ((self.before, self._used), (self.after, self.partners))
        )
        return earlier, later

    def describe_unpaired(self) -> Iterator[str]:
        """Yield a sentence for each side that has ground or pictures that the other side lacks."""
        for side, other, used in ((self.after, self.before, self.partners), (self.before, self.after, self._used)):
            own, theirs = (shapely.union_all(list(one.shapes.values())) for one in (side, other))
            if side.shapes and other.shapes and (hectares := _hectares(own - theirs)) >= 0.05:
                share = hectares / _hectares(own)
                yield f"Only {side.path} covers {hectares:,.1f} ha, which is {share:.0%} of its ground."
            if alone := [name for name in side.scenes if name not in used]:
                yield f"{len(alone):,} of the {len(side.scenes):,} files in {side.path} have no partner: {some(alone)}."

    def read(self, scene: Scene, numbers: Iterable[int]) -> Iterator[Piece]:
        """Yield one piece for each number. Its picture is None where the two dates share too little data."""
        lost: SdrsicError | None = None  # a server that each further tile would wait for again
        with ExitStack() as stack:
            opened = cache(lambda side, name: side.open(side.scenes[name], stack))
            for number in numbers:
                if opened.cache_info().currsize > MOST_OPEN:
                    opened.cache_clear()
                    stack.close()
                place = scene.place(number)
                try:
                    yield Piece(place, lost) if lost else self._pair(scene, scene.tile(number), place, opened)
                except SdrsicError as error:
                    lost = error if isinstance(error, Unreachable) else None
                    yield Piece(place, error)

    def _pair(
        self, scene: Scene, tile: Tile | None, place: dict[str, Any], opened: Callable[[Side, str], tuple[Raster, Read]]
    ) -> Piece:
        name, window = scene.source.name, tile or Tile(0, 0, *scene.size)
        others = self.partners[name]
        if by_place := self._by_place(others[0], name):
            others = self._covering(name, _shape(place["geometry"])) if place["geometry"] else []
        if not others:
            return Piece(place, None)
        raster, read = opened(self.after, name)
        later, first = read(tile), self.before.scenes[others[0]]
        if by_place:
            assert scene.ground
            grid, shape = scene.ground.of_window(window), (window.height, window.width)
            earlier = np.zeros((*shape, 4), np.uint8)
            for other in others:
                if (gaps := earlier[..., 3] == 0).any():
                    earlier[gaps] = _warped(self.before.scenes[other], *opened(self.before, other), grid, shape)[gaps]
            earlier, coarseness = raster.turn.apply(earlier), _resolution(first) / _resolution(scene)
        else:
            coarseness = math.sqrt(math.prod(scene.size) / math.prod(first.size))
            earlier = opened(self.before, others[0])[1](tile and _scaled(tile, scene, first))
            if abs(math.log(earlier.shape[0] / earlier.shape[1] * later.shape[1] / later.shape[0])) > SAME_SHAPE:
                raise SdrsicError(
                    f"{others[0]} and {name} differ in shape, and one has no place on the map to match them by. "
                    "Crop them to the same ground, or georeference both."
                )
        return Piece(place | {"before": others[0]}, side_by_side(earlier, later, coarseness))

    def _covering(self, name: str, tile: shapely.Geometry) -> list[str]:
        """Return the earlier files that meet a tile, the fullest first. Among equals, a namesake comes first."""
        others = self.before.meeting(tile)
        shares = shapely.area(shapely.intersection([self.before.shapes[other] for other in others], tile)) / tile.area
        ranks = {
            other: (round(share, 1), other == name, _common_ending(other, name))
            for other, share in zip(others, shares, strict=True)
            if share
        }
        return sorted(ranks, key=ranks.__getitem__, reverse=True)


def side_by_side(earlier: np.ndarray, later: np.ndarray, coarseness: float = 1) -> Image.Image | None:
    """Register two (H, W, 4) views of one place, and return them as one picture, opaque where both have data.

    ``coarseness`` tells how many times as wide the earlier file's pixels are as the later one's.
    """
    if coarseness > COARSER:
        later = _resized(later, *(math.ceil(length / coarseness) for length in later.shape[:2]))
    earlier, later = (_resized(view, SIDE, SIDE) for view in (earlier, later))
    if (shared := np.minimum(earlier[..., 3], later[..., 3]) > 127).mean() < SHARED:
        return None
    earlier = ndimage.shift(earlier, (*_offset(earlier, later, shared), 0), order=0)
    shared = np.minimum(earlier[..., 3], later[..., 3]) > 127
    if not shared.any():
        return None
    # A gap takes the colours at its edge, since a black border would be the first thing that the encoder saw.
    nearest = tuple(ndimage.distance_transform_edt(~shared, return_distances=False, return_indices=True))
    return Image.fromarray(
        np.hstack([np.dstack([view[..., :3][nearest], shared * np.uint8(255)]) for view in (earlier, later)])
    )


def _offset(earlier: np.ndarray, later: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """Return the rows and columns by which the earlier view must move to fit the later one, by phase correlation."""
    taper = np.outer(np.hanning(SIDE), np.hanning(SIDE)) * shared
    greys = (view[..., :3].mean(2) for view in (earlier, later))
    first, second = (fft.rfft2((grey - grey[shared].mean()) * taper) for grey in greys)
    product = second * first.conj()
    fits = fft.irfft2(product / (np.abs(product) + 1e-9) ** 0.75)  # whitened only in part, which withstands blur
    near = np.roll(fits, (REACH, REACH), (0, 1))[: 2 * REACH + 1, : 2 * REACH + 1]
    return np.array(np.unravel_index(near.argmax(), near.shape)) - REACH if near.any() else np.zeros(2, int)


def _warped(scene: Scene, raster: Raster, read: Read, grid: Ground, shape: tuple[int, int]) -> np.ndarray:
    """Draw a placed scene on another grid with ``shape`` rows and columns."""
    assert scene.ground
    corners = grid.transform @ np.transpose(Tile(0, 0, *shape[::-1]).corners())
    window, _ = scene.ground.window_around(grid.crs, np.transpose(corners), scene.size)
    if not (window.width and window.height):
        return np.zeros((*shape, 4), np.uint8)
    stored = raster.turn.undo(read(window))
    with QUIETLY:  # rasterio hides a warning of its own here, which fails if another thread does the same
        return scene.ground.of_window(window).warp(stored, grid, shape, Resampling.lanczos)


def _resized(view: np.ndarray, height: int, width: int) -> np.ndarray:
    return np.asarray(Image.fromarray(np.ascontiguousarray(view)).resize((width, height), Image.Resampling.BICUBIC))


def _scaled(tile: Tile, scene: Scene, other: Scene) -> Tile:
    """Return the window of another picture that is the same part of it as the tile is of its own scene."""
    across, down = np.divide(other.size, scene.size)
    x, y = int(tile.x * across), int(tile.y * down)
    return Tile(x, y, max(1, int(tile.width * across)), max(1, int(tile.height * down)))


def _resolution(scene: Scene) -> float:
    return (scene.ground and scene.ground.resolution(*scene.size)) or math.nan


def _common_ending(first: str, second: str) -> int:
    """Count the names that two paths share from their ends, without their suffixes."""
    ends = (reversed((*Path(name).parent.parts, Path(name).stem)) for name in (first, second))
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(*ends, strict=False))))


def _shape(geometry: dict[str, Any]) -> shapely.Geometry:
    return shapely.make_valid(shapely.geometry.shape(geometry))


def _hectares(ground: shapely.Geometry) -> float:
    """Measure a shape that is given in degrees, in a projection that keeps areas."""
    flat = shapely.transform(ground, lambda points: np.c_[np.radians(points[:, 0]), np.sin(np.radians(points[:, 1]))])
    return float(flat.area * EARTH_RADIUS**2 / 10_000)
