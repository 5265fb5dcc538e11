"""Where a raster and its tiles lie on the Earth: their GeoJSON polygons (RFC 7946), and which of them a box meets."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from sdrsic.imagery.tiles import Tile, Tiling
from sdrsic.runtime.errors import SdrsicError

if TYPE_CHECKING:
    from rasterio import Affine
    from rasterio.crs import CRS
    from rasterio.enums import Resampling

    from sdrsic.imagery.rasters import Raster

WGS84 = "OGC:CRS84"  # longitude, then latitude
EARTH_RADIUS = 6_371_009  # metres
DECIMALS = 7  # of a degree: about a centimetre
BLOCK = 4096  # tiles transformed at once

Ring = list[list[float]]


class Ground(NamedTuple):
    """A raster's place on the map."""

    crs: "CRS"
    transform: "Affine"  # from column and row to the CRS

    def to_degrees(self, points: np.ndarray) -> np.ndarray:
        """Convert (N, 2) columns and rows to longitudes and latitudes. A point that is off the Earth becomes NaN."""
        from rasterio import Env, warp

        x, y, _ = np.reshape(self.transform, (3, 3)) @ np.c_[points, np.ones(len(points))].T
        try:
            with Env():
                degrees = np.transpose(warp.transform(self.crs, WGS84, x, y))
        except Exception:  # one such point fails them all, with an error of GDAL's that has no public class
            if len(points) == 1:
                return np.full((1, 2), np.nan)
            return np.vstack([self.to_degrees(point) for point in points[:, None]])
        return np.where(np.abs(degrees[:, 1:]) <= 90 + 1e-9, degrees, np.nan)

    def window_around(self, crs: "CRS | str", points: np.ndarray, size: tuple[int, int]) -> tuple[Tile, float]:
        """Return the window of a raster of that size around (N, 2) points of a CRS, and how many pixels they span."""
        from rasterio import warp

        x, y = np.array(warp.transform(crs, self.crs, *points.T))
        if self.crs.is_geographic:  # its longitudes may run from 0 to 360
            x += 360 * round(((self.transform @ (size[0] / 2, size[1] / 2))[0] - x.mean()) / 360)
        own = np.array(~self.transform @ (x, y))
        edges = np.clip([np.floor(own.min(1)) - 2, np.ceil(own.max(1)) + 2], 0, size)
        (left, top), (right, bottom) = edges.astype(int).tolist()
        return Tile(left, top, right - left, bottom - top), float(np.ptp(own, axis=1).max())

    def of_window(self, window: Tile, shape: Sequence[int] = ()) -> Self:
        """Return the place of a window, or that of a picture of it with ``shape`` rows and columns."""
        from rasterio import Affine

        shrunk = Affine.scale(window.width / shape[1], window.height / shape[0]) if shape else Affine.identity()
        return self._replace(transform=self.transform @ Affine.translation(window.x, window.y) @ shrunk)

    def warp(self, picture: np.ndarray, onto: "Ground", shape: tuple[int, int], resampling: "Resampling") -> np.ndarray:
        """Draw (H, W, 4) colours and opacity that lie here on another grid with ``shape`` rows and columns."""
        from rasterio import warp

        bands, drawn = np.ascontiguousarray(np.moveaxis(picture, 2, 0)), np.zeros((4, *shape), np.uint8)
        source = {"src_crs": self.crs, "src_transform": self.transform, "src_alpha": 4}
        target = {"dst_crs": onto.crs, "dst_transform": onto.transform, "dst_alpha": 4}
        warp.reproject(bands, drawn, **source, **target, resampling=resampling)
        return np.ascontiguousarray(np.moveaxis(drawn, 0, 2))

    def pixel_sides(self, width: int, height: int) -> tuple[float, float] | None:
        """Measure the central pixel's width and height in metres on the globe, as Web Mercator's are not true ones."""
        column, row = width / 2, height / 2
        points = self.to_degrees(np.array([(column, row), (column + 1, row), (column, row + 1)]))
        longitude, latitude = np.radians(points).T
        x, y, z = np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)
        centre, right, below = EARTH_RADIUS * np.c_[x, y, z]
        across, area = math.dist(right, centre), float(np.linalg.norm(np.cross(right - centre, below - centre)))
        return (across, area / across) if area > 0 else None

    def resolution(self, width: int, height: int) -> float | None:
        """Return the metres per pixel at the centre."""
        sides = self.pixel_sides(width, height)
        return sides and resolution_of(sides)


def resolution_of(sides: tuple[float, float]) -> float:
    """Return the side of a square with a pixel's area, to three digits."""
    return float(f"{math.sqrt(math.prod(sides)):.3g}")


def ground_of(raster: "Raster") -> Ground | None:
    crs, transform = raster.crs, raster.transform
    placed = crs and (crs.is_geographic or crs.is_projected) and not (transform.is_identity or transform.is_degenerate)
    return Ground(crs, transform) if placed else None


def pixel_sides(raster: "Raster") -> tuple[float, float] | None:
    """Return a pixel's width and height in metres. A local CRS has no place on the Earth, but does have a unit."""
    if ground := ground_of(raster):
        return ground.pixel_sides(raster.width, raster.height)
    grid = raster.transform
    if not raster.crs or grid.is_identity or grid.is_degenerate:
        return None
    unit, metres = raster.crs.units_factor
    if unit == "unknown":
        return None
    return metres * math.hypot(grid.a, grid.d), metres * math.hypot(grid.b, grid.e)


class Box(NamedTuple):
    """An area in degrees. If its west is above its east, it crosses the antimeridian."""

    west: float
    south: float
    east: float
    north: float

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            box = cls(*map(float, text.replace(",", " ").split()))
            if abs(box.west) <= 180 and abs(box.east) <= 180 and -90 <= box.south < box.north <= 90:
                if box.west > box.east and box.span > 180:
                    raise SdrsicError(
                        f"--bbox is {text!r}: its west lies east of its east, so it would span most of the world. "
                        f"Swap them, as in --bbox {box.east},{box.south},{box.west},{box.north}."
                    )
                return box
        except (TypeError, ValueError):
            pass
        raise SdrsicError(
            f"--bbox is {text!r}: it should be WEST,SOUTH,EAST,NORTH in degrees of longitude and latitude, "
            "as in --bbox 13.37,52.50,13.41,52.52."
        )

    @classmethod
    def of(cls, edges: Sequence[float] | None) -> Self | None:
        return None if edges is None else cls.parse(",".join(map(str, edges)))

    def holds(self, longitude: float, latitude: float) -> bool:
        return (longitude - self.west) % 360 <= self.span and self.south <= latitude <= self.north

    @property
    def span(self) -> float:
        return self.east - self.west + 360 * (self.west > self.east)

    def __str__(self) -> str:
        return ",".join(f"{edge:.5f}" for edge in self)


def _rings(ground: Ground, tiles: list[Tile]) -> np.ndarray:
    """Return each tile's closed ring of corners as (N, 5, 2) degrees, whose longitudes do not jump at 180."""
    corners = np.array([[*tile.corners(), tile.corners()[0]] for tile in tiles], np.float64)
    thirds = np.linspace(corners[:, :-1], corners[:, 1:], 3, endpoint=False, axis=2)  # a side may span over 180°
    outlines = np.concatenate([thirds.reshape(len(tiles), -1, 2), corners[:, :1]], 1)
    degrees = ground.to_degrees(outlines.reshape(-1, 2)).reshape(outlines.shape)
    degrees[..., 0] = np.unwrap(degrees[..., 0], period=360)
    return degrees[:, ::3]


def bounds(ground: Ground, tiles: list[Tile]) -> np.ndarray:
    """Return each tile's west, south, east and north as (N, 4). East is never below west, so it may pass 180."""
    rings = _rings(ground, tiles)
    return np.c_[rings.min(1), rings.max(1)]


def touching(box: Box, ground: Ground, tiling: Tiling) -> list[int]:
    """Return the numbers of the tiles whose bounds meet the box."""
    found = []
    for start in range(0, len(tiling), BLOCK):
        west, south, east, north = bounds(ground, [tiling[n] for n in range(len(tiling))[start : start + BLOCK]]).T
        across = ((west - box.west) % 360 <= box.span) | ((box.west - west) % 360 <= east - west)
        found += (start + np.flatnonzero(across & (south <= box.north) & (north >= box.south))).tolist()
    return found


def footprint(ground: Ground, tile: Tile) -> dict[str, Any] | None:
    """Return a counterclockwise polygon, cut in two at the antimeridian, or None if a corner is off the Earth."""
    (degrees,) = _rings(ground, [tile])
    if not np.isfinite(degrees).all():
        return None
    degrees[:, 0] -= 360 * math.floor((degrees[:, 0].min() + 180) / 360)
    ring = degrees.tolist()
    if abs(ring[0][0] - ring[-1][0]) > 180:  # it goes round a pole
        pole = math.copysign(90, ring[0][1])
        ring += [[ring[-1][0], pole], [ring[0][0], pole], ring[0]]
    parts = [_finished(_side(ring, 1), 0), _finished(_side(ring, -1), -360)]
    polygons = [[part] for part in parts if part]
    if len(polygons) == 2:
        return {"type": "MultiPolygon", "coordinates": polygons}
    return {"type": "Polygon", "coordinates": polygons[0]} if polygons else None


def _side(ring: Ring, sign: int) -> Ring:
    """Return the corners of the part west of 180° if ``sign`` is 1, or of the part east of it if it is -1."""
    kept = []
    for (x, y), (next_x, next_y) in pairwise(ring):
        if sign * (180 - x) >= 0:
            kept.append([x, y])
        if (180 - x) * (180 - next_x) < 0:
            kept.append([180.0, y + (next_y - y) * (180 - x) / (next_x - x)])
    return kept


def _finished(corners: Ring, shift: float) -> Ring:
    """Round and close the ring and make it counterclockwise. A ring without area becomes empty."""
    ring = [[round(x + shift, DECIMALS), round(y, DECIMALS)] for x, y in corners + corners[:1]]
    area = sum((x - next_x) * (y + next_y - 2 * ring[0][1]) for (x, y), (next_x, next_y) in pairwise(ring))
    return ring if area > 0 else ring[::-1] if area < 0 else []
