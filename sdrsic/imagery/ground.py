"""Where a raster lies on the Earth. It imports rasterio."""

import math
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from rasterio import Affine, Env, warp
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS

from sdrsic.core.errors import SdrsicError
from sdrsic.imagery.rasters import Raster

WGS84 = "OGC:CRS84"  # longitude, then latitude
EARTH_RADIUS = 6_371_009  # metres


class Ground(NamedTuple):
    crs: CRS
    transform: Affine  # from column and row to the CRS

    def to_degrees(self, points: np.ndarray) -> np.ndarray:
        """(N, 2) longitudes and latitudes of columns and rows; not finite where a point is off the Earth."""
        x, y, _ = np.reshape(self.transform, (3, 3)) @ np.c_[points, np.ones(len(points))].T
        try:
            with Env():
                degrees = np.transpose(warp.transform(self.crs, WGS84, x, y))
        except CPLE_BaseError:  # one such point fails them all
            if len(points) == 1:
                return np.full((1, 2), np.nan)
            return np.vstack([self.to_degrees(point) for point in points[:, None]])
        return np.where(np.abs(degrees[:, 1:]) <= 90 + 1e-9, degrees, np.nan)

    def resolution(self, width: int, height: int) -> float | None:
        """Metres per pixel at the centre, measured on the globe: Web Mercator's metres are not the ground's."""
        column, row = width / 2, height / 2
        points = self.to_degrees(np.array([(column, row), (column + 1, row), (column, row + 1)]))
        if not np.isfinite(points).all():
            return None
        longitude, latitude = np.radians(points).T
        x, y, z = np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)
        centre, right, below = EARTH_RADIUS * np.c_[x, y, z]
        return float(f"{math.sqrt(np.linalg.norm(np.cross(right - centre, below - centre))):.3g}") or None


def ground_of(raster: Raster) -> Ground | None:
    """What the file itself says."""
    return _ground(raster.dataset.crs, raster.dataset.transform)


def ground_with_sidecars(raster: Raster) -> Ground | None:
    """As GDAL has it: an .aux.xml file comes first, then the file itself, then a world file and a .prj file."""
    path, crs, transform = Path(raster.name), raster.dataset.crs, raster.dataset.transform
    worlds = [f"{path.suffix[:2]}{path.suffix[-1:]}w", f"{path.suffix}w", ".wld"] if path.suffix else []
    sidecar: Path | None = None
    try:
        with Env():
            if transform.is_identity and (sidecar := _beside(path, worlds)):
                a, d, b, e, c, f = map(float, sidecar.read_text().split())  # c and f are the first pixel's centre
                transform = Affine(a, b, c - (a + b) / 2, d, e, f - (d + e) / 2)
            if not crs and (sidecar := _beside(path, [".prj"])):
                crs = CRS.from_wkt(sidecar.read_text(encoding="utf-8-sig"))
            if (sidecar := Path(f"{path}.aux.xml")).is_file():
                saved = ElementTree.parse(sidecar)
                if text := saved.findtext("SRS"):
                    crs = CRS.from_wkt(text)
                if text := saved.findtext("GeoTransform"):
                    transform = Affine.from_gdal(*map(float, text.split(",")))
    except (ValueError, TypeError, ElementTree.ParseError) as error:
        raise SdrsicError(f"{sidecar} should say where {path} lies, but is damaged ({error}). Replace it.") from None
    return _ground(crs, transform)


def _beside(path: Path, suffixes: list[str]) -> Path | None:
    candidates = (path.with_suffix(case(suffix)) for suffix in suffixes for case in (str.lower, str.upper))
    return next(filter(Path.is_file, candidates), None)


def _ground(crs: CRS | None, transform: Affine) -> Ground | None:
    placed = crs and (crs.is_geographic or crs.is_projected) and not (transform.is_identity or transform.is_degenerate)
    return Ground(crs, transform) if placed else None
