"""The plan, which alone decides whether a file is cut into tiles, where they lie, and how their pixels are scaled.

``find_imagery`` turns paths into sources, ``Plan.scene`` lays tiles over a source, and ``Plan.read`` reads them.
rasterio is imported only for a file that needs it.
"""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from PIL import Image

from sdrsic.imagery.dates import date_of
from sdrsic.imagery.finding import Found, find_imagery, source_of
from sdrsic.imagery.ground import (
    DECIMALS,
    Box,
    Ground,
    bounds,
    footprint,
    ground_of,
    pixel_sides,
    resolution_of,
    touching,
)
from sdrsic.imagery.images import (
    MAX_SIDE,
    ImageLike,
    camera_of,
    exif_dates,
    is_plain,
    open_picture,
    open_rgb,
    require_few_pixels,
)
from sdrsic.imagery.pixels import EMPTY, Imagery, Notes
from sdrsic.imagery.sources import Source, check_world_file, is_local, web_tile, world_files
from sdrsic.imagery.tiles import Tile, Tiling
from sdrsic.imagery.urls import Unreachable
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.progress import wording

if TYPE_CHECKING:
    from sdrsic.imagery.rasters import Raster

__all__ = ["Found", "Piece", "Plan", "Scene", "Source", "find_imagery", "source_of"]

LARGE = 2048  # pixels: a picture without a place is tiled if it has a longer side, unless it is a camera's photo
SMALLEST_TILE, LARGEST_TILE = 16, MAX_SIDE
COARSEST_TILE = 64  # the smallest side that is chosen for a scene, because fewer pixels show nothing
MAX_TILES = 10_000_000  # in one scene
WHOLE = 1.5  # a scene that is up to so many tiles long becomes one tile
OBLONG = 1.05  # a pixel whose sides differ by a smaller factor on the ground counts as square
MUCH = 2.0  # the ratio between two resolutions, or two tiles' sides on the ground, that earns a warning
SPECK, FULL = 0.01, 0.99  # a tile with a smaller share of data is always blank, and one with a larger is full
SEARCHED = 64  # the tiles among which a scene's fullest is sought
ASSIGN = wording("Assign them, as with `gdal_edit -a_srs EPSG:CODE -a_ullr ...` or QGIS's Georeferencer")
BLANK = wording("blank tiles get no caption. If it has a collar, give its value, as with --nodata 255 for a white one.")


class Piece(NamedTuple):
    """One tile or whole picture, as it was read."""

    place: dict[str, Any]  # the row's image, a tile's x, y, width and height, and its date and geometry
    picture: Image.Image | SdrsicError | None  # None for a blank tile


@dataclass(frozen=True)
class Scene:
    """A source and the pieces that it is read in, which are numbered from 0."""

    source: Source
    date: str | None
    size: tuple[int, int]  # its width and height
    tiling: Tiling | None = None  # None if it stays one picture
    chosen: Sequence[int] = range(1)  # the tiles that meet the box
    ground: Ground | None = None
    camera: tuple[float, float] | None = None  # where a photo was taken

    def __len__(self) -> int:
        return len(self.chosen)

    def tile(self, number: int) -> Tile | None:
        return self.tiling[self.chosen[number]] if self.tiling else None

    def place(self, number: int) -> dict[str, Any]:
        tile = self.tile(number)
        window = tile._asdict() if tile else {}
        return {"image": self.source.name, **window, "date": self.date, "geometry": self.geometry(tile)}

    def geometry(self, tile: Tile | None = None) -> dict[str, Any] | None:
        """Return the footprint of a tile or of the whole scene, or the camera's position for a photo."""
        if not self.ground:
            return self.camera and {"type": "Point", "coordinates": [round(angle, DECIMALS) for angle in self.camera]}
        x, y, width, height = tile or (0, 0, *self.size)
        rows, columns = self.tiling.backwards if self.tiling else (False, False)
        x, width = (x + width, -width) if columns else (x, width)  # so that it starts at the picture's top left
        y, height = (y + height, -height) if rows else (y, height)
        return footprint(self.ground, Tile(x, y, width, height))


class Plan:
    """The settings that turn any source into pictures for one model. Threads may share a plan.

    ``size`` is the encoder's side in pixels, and ``metres`` the side on the ground of the model's training images.
    ``whole`` keeps every file one picture, and ``placed`` refuses a file that has no place on the map.
    """

    def __init__(
        self,
        imagery: Imagery,
        *,
        size: int,
        metres: float | None = None,
        tile: int | None = None,
        overlap: int = 0,
        box: Box | None = None,
        whole: bool = False,
        placed: bool = False,
    ) -> None:
        if tile is not None and not SMALLEST_TILE <= tile <= LARGEST_TILE:
            raise SdrsicError(f"--tile is {tile}: it should be from {SMALLEST_TILE} to {LARGEST_TILE} pixels.")
        self.imagery, self.notes = imagery, Notes()
        self._metres, self._tile, self._overlap, self._box = metres, tile, overlap, box
        self._whole, self._placed = whole, placed or box is not None
        self._trained_side = imagery.tile or size
        self._side = tile or self._trained_side
        self._require_step(LARGEST_TILE if metres and not tile else self._side)

    def scene(self, source: Source) -> Scene:
        """Look at a file's header and decide on its tiles. This raises SdrsicError if the file cannot be used."""
        if scene := self._plain_scene(source):
            return scene
        from sdrsic.imagery.rasters import open_raster

        with open_raster(source) as raster:
            raster.bands.choose(raster.name, self.imagery)
            scene = Scene(source, source.date or date_of(source.stem, raster.tags()), (raster.width, raster.height))
            if self._whole and not self._placed:
                require_few_pixels(raster.name, raster.width, raster.height, raster.pixel_bytes)
                return scene
            if is_local(source.address) and (raster.dataset.transform.is_identity or len(raster.dataset.files) > 1):
                check_world_file(Path(source.address))
            if ground := ground_of(raster):
                scene = replace(scene, ground=ground)
            else:
                scene = self._unplaced(scene, raster.exif, _lack_of_place(raster))
            has_grid = ground or not raster.transform.is_identity
            if not self._whole and (has_grid or self._is_large(scene)):
                scene = replace(scene, tiling=self._tiling(raster))
        return self._within_box(scene)

    def read(self, scene: Scene, numbers: Iterable[int]) -> Iterator[Piece]:
        """Yield one piece for each of these numbers. An error is yielded in place of a picture, and never raised."""
        from_file = (
            self._tiles(scene, scene.tiling) if scene.tiling else nullcontext(lambda _: self.picture(scene.source))
        )
        failure: SdrsicError | None = None  # one that the remaining tiles would only repeat
        with ExitStack() as stack:
            read: Callable[[Tile | None], Image.Image | None] | None = None
            for number in numbers:
                picture: Image.Image | SdrsicError | None
                try:
                    if not failure:
                        read = read or stack.enter_context(from_file)
                        picture = read(scene.tile(number))
                except SdrsicError as error:
                    picture = error
                    failure = error if read is None or isinstance(error, Unreachable) else None
                yield Piece(scene.place(number), failure or picture)

    def picture(self, image: ImageLike | Source, tile: Tile | None = None) -> Image.Image:
        """Read a path, URL, array or PIL image as 8-bit RGB, or only one tile of it."""
        if tile is None:
            return open_rgb(image, self.imagery, self.notes)
        if not isinstance(image, str | os.PathLike | Source):
            whole = open_rgb(image, self.imagery, self.notes)
            tile.require_within("The image", *whole.size)
            return whole.crop((tile.x, tile.y, tile.x + tile.width, tile.y + tile.height))
        from sdrsic.imagery.rasters import open_raster

        with open_raster(image) as raster:
            tile.require_within(raster.name, raster.width, raster.height)
            require_few_pixels(raster.name, tile.width, tile.height, raster.pixel_bytes)
            pixels = raster.read(self.imagery, tile)
            self.notes.tell(raster.name, pixels.notes)
            return pixels.rgb(self.scale(raster))

    def scale(self, raster: "Raster") -> list[float] | None:
        """Return the values of an open raster that become black and white, or None if it needs no scaling."""
        return raster.scale(self.imagery, self.notes)

    def outside(self, scenes: Iterable[Scene]) -> SdrsicError:
        """Return the error for a box that meets none of these scenes. It says where the first one lies."""
        for scene in scenes:
            if scene.ground:
                (spanned,) = bounds(scene.ground, [Tile(0, 0, *scene.size)])
                return SdrsicError(f"--bbox {self._box} is outside {scene.source.name}, which spans {Box(*spanned)}.")
            if scene.camera:
                taken = ",".join(f"{angle:.5f}" for angle in scene.camera)
                return SdrsicError(f"--bbox {self._box} does not hold {scene.source.name}, which was taken at {taken}.")
        return SdrsicError(f"--bbox {self._box} meets none of the imagery.")

    def _plain_scene(self, source: Source) -> Scene | None:
        """Return the scene of an ordinary picture that stays whole, which Pillow can tell without GDAL."""
        path = Path(source.address)
        if source.bands or not is_local(source.address) or web_tile(source.name) or world_files(path):
            return None
        with suppress(SdrsicError), open_picture(path) as picture:  # GDAL has the last word on such a file
            if picture is not None and is_plain(path, picture):
                exif = Image.Image.getexif(picture)  # a PNG's own method would decode all of it
                scene = Scene(source, source.date or date_of(source.stem, exif_dates(exif)), picture.size)
                if self._whole and not self._placed:
                    return scene
                scene = self._unplaced(scene, exif, None)
                return self._within_box(scene) if self._whole or not self._is_large(scene) else None
        return None

    def _unplaced(self, scene: Scene, exif: Image.Exif, lack: tuple[str, str] | None) -> Scene:
        """Give a scene without a map grid its camera's position, or else say why it has no place."""
        camera = camera_of(exif)
        if isinstance(camera, tuple):
            return replace(scene, camera=camera)
        if camera:
            lack = camera, wording("Complete them, as with `exiftool`")
        if self._placed:
            cause, fix = lack or (wording("has no coordinate reference system (CRS), or no position in one"), ASSIGN)
            raise SdrsicError(
                f"{scene.source.name} {cause}, so its tiles cannot be put on a map. "
                f"{fix}; or get their places in pixels, with --tile SIZE --format csv and no --bbox."
            )
        if lack:
            self.notes.tell(scene.source.name, [f"Warning: it {lack[0]}, so it has no place on the map. {lack[1]}."])
        return scene

    def _is_large(self, scene: Scene) -> bool:
        """Tell whether a picture without a map grid is cut into tiles."""
        if self._tile or self._overlap:
            return max(scene.size) > self._side
        return math.prod(scene.size) > MAX_SIDE**2 if scene.camera else max(scene.size) > LARGE

    def _tiling(self, raster: "Raster") -> Tiling:
        """Choose tiles that are square on the ground and, unless --tile is given, as large as the training images."""
        side, stretch = float(self._side), 1.0  # a tile has side × stretch columns and side / stretch rows
        if sides := pixel_sides(raster):
            resolution = resolution_of(sides)
            if max(sides) > OBLONG * min(sides):
                stretch = math.sqrt(sides[1] / sides[0])
            if self._metres and not self._tile:
                side = _tile_side(self._metres / resolution, max(raster.width / stretch, raster.height * stretch))
        width, height = (min(max(round(side * factor), 1), LARGEST_TILE) for factor in (stretch, 1 / stretch))
        self._require_step(min(width, height))
        tiling = raster.tiling(width, self._overlap, height)
        if len(tiling) > MAX_TILES:
            raise SdrsicError(
                f"{raster.name} would have {len(tiling):,} tiles, and one scene may have {MAX_TILES:,}. "
                "Give a larger --tile, or cut out a part with `gdal_translate -projwin`."
            )

        notes = ["it lies where its path says, as a web map's z/x/y tile."] if raster.web_grid else []
        if not sides and ground_of(raster):
            notes.append("Warning: its centre lies off the Earth, so tiles may have no place. Check its CRS.")
        if sides and (note := compare_ground(resolution, round(side), self._trained())):
            notes.append(note)
        elif sides and round(side) != self._side:
            notes.append(f"a pixel is {resolution:g} m, so tiles have {round(side)} pixels. See --tile.")
        if round(side) == self._side and not (self._tile or self.imagery.tile):
            notes.append(f"The model does not record its images' size, so tiles have {self._side} pixels. See --tile.")
        if width != height:
            notes.append(f"its pixels are oblong, so tiles that are square on the ground have {width} × {height}.")
        self.notes.tell(raster.name, notes)
        return tiling

    def _trained(self) -> Imagery:
        if not self._metres:
            return self.imagery
        return self.imagery.model_copy(update={"resolution": round(self._metres / self._trained_side, 3)})

    def _require_step(self, side: int) -> None:
        if not 0 <= self._overlap < side:
            raise SdrsicError(f"--overlap is {self._overlap}: it should be less than a tile's {side} pixels.")

    def _within_box(self, scene: Scene) -> Scene:
        tiling = scene.tiling or Tiling(*scene.size, max(scene.size))
        if self._box and scene.ground:
            return replace(scene, chosen=touching(self._box, scene.ground, tiling))
        inside = not (self._box and scene.camera) or self._box.holds(*scene.camera)
        return replace(scene, chosen=range(len(tiling) * inside))

    @contextmanager
    def _tiles(self, scene: Scene, tiling: Tiling) -> Iterator[Callable[[Tile | None], Image.Image | None]]:
        """Open the scene, and yield a function that reads a tile. It returns None for a blank one.

        A tile is blank if it holds under half as much data as the fullest, so a narrow strip keeps its tiles.
        """
        from sdrsic.imagery.rasters import open_raster

        with open_raster(scene.source) as raster:
            if (raster.width, raster.height) != scene.size:
                raise SdrsicError(f"{raster.name} was changed while it was being read. Run this again.")
            scale, fullest = self.scale(raster), cache(lambda: self._fullest(raster, tiling))

            def read(tile: Tile | None) -> Image.Image | None:
                pixels = raster.read(self.imagery, tile)
                self.notes.tell(raster.name, pixels.notes)
                share = pixels.share_of_data()
                if share >= EMPTY or share >= max(EMPTY * fullest(), SPECK):
                    return pixels.rgb(scale)
                self.notes.tell(raster.name, [BLANK] * int(pixels.hidden.mean() <= EMPTY))
                return None

            yield read

    def _fullest(self, raster: "Raster", tiling: Tiling) -> float:
        """Return the largest share of data among tiles from all over the scene, and warn if all are blank."""
        best = 0.0
        for tile in islice(chain.from_iterable(tiling.scattered(1)), SEARCHED):
            if pixels := raster.read_if_sound(self.imagery, tile):
                best = max(best, pixels.share_of_data())
            if best >= FULL:
                return 1.0
        if best < SPECK:
            extent = "blank, so it gets no rows" if len(tiling) <= SEARCHED else "all or nearly all blank"
            self.notes.warn(f"Warning: {raster.name} is {extent}. Check its nodata value, its mask and --bands.")
        return best


def _tile_side(wanted: float, longest: float) -> float:
    """Return a tile's side in pixels. A scene that is hardly longer than a tile becomes one tile."""
    return longest if wanted < longest <= WHOLE * wanted else min(max(wanted, COARSEST_TILE), LARGEST_TILE)


def compare_ground(resolution: float, size: int, trained: Imagery) -> str | None:
    """Return what the user should know about tiles of ``size`` pixels, each of which covers ``resolution`` metres."""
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


def _lack_of_place(raster: "Raster") -> tuple[str, str] | None:
    """Return why a raster's georeferencing gives it no place, and the fix; or None if it has no georeferencing."""
    if raster.dataset.gcps[0] or raster.dataset.rpcs:
        return "has control points but no map grid", "Rectify it with `gdalwarp`"
    if raster.transform.is_identity or raster.transform.is_degenerate:
        return ("has a coordinate reference system (CRS) but no position in it", ASSIGN) if raster.crs else None
    fix = "Assign its true one, as with `gdal_edit -a_srs EPSG:CODE` or a .prj file"
    if raster.crs:
        return "has a local coordinate reference system (CRS), which is not tied to the Earth", fix
    return "has no coordinate reference system (CRS) for its world file or grid", fix
