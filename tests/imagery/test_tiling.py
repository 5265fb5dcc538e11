"""Properties of tiles and their polygons, on the same examples in every run."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio import Affine
from rasterio.crs import CRS

from sdrsic.imagery.ground import Box, Ground, footprint, touching
from sdrsic.imagery.tiles import Tile, Tiling

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)
DEGREES = CRS.from_epsg(4326)


@st.composite
def tilings(draw, longest=60):
    size = draw(st.integers(1, 40))
    sides = st.integers(1, longest)
    return Tiling(draw(sides), draw(sides), size, draw(st.integers(0, size - 1)))


def area(ring):
    return sum(x * next_y - next_x * y for (x, y), (next_x, next_y) in pairwise(np.subtract(ring, ring[0]))) / 2


def rings(geometry):
    return geometry["coordinates"] if geometry["type"] == "Polygon" else [part[0] for part in geometry["coordinates"]]


@seeded
@given(tilings())
def test_whole_tiles_cover_every_pixel_in_reading_order(tiling):
    covered, tiles = np.zeros((tiling.height, tiling.width), int), list(tiling)
    for x, y, width, height in tiles:
        assert min(x, y) >= 0
        window = covered[y : y + height, x : x + width]
        assert window.shape == (height, width) == (min(tiling.size, tiling.height), min(tiling.size, tiling.width))
        window += 1
    assert covered.all()
    assert all((a.y, a.x) < (b.y, b.x) for a, b in pairwise(tiles))


@seeded
@given(tilings(longest=400))
def test_neighbours_share_the_overlap_and_only_the_last_shares_more(tiling):
    starts = [tile.x for tile in Tiling(tiling.width, 1, tiling.size, tiling.overlap)]
    shared = [tiling.size - (right - left) for left, right in pairwise(starts)]
    assert all(pixels == tiling.overlap for pixels in shared[:-1])
    assert all(tiling.overlap <= pixels < tiling.size for pixels in shared[-1:])


@seeded
@given(st.floats(-180, 360) | st.floats(179.9, 180.1), st.floats(-80, 80), st.floats(0, 360), st.sampled_from([1, -1]))
def test_a_polygon_is_valid_geojson_with_its_tiles_area(longitude, latitude, angle, flip):
    transform = Affine.translation(longitude, latitude) @ Affine.rotation(angle) @ Affine.scale(0.01, 0.01 * flip)
    parts = rings(footprint(Ground(DEGREES, transform), Tile(0, 0, 20, 10)))
    for ring in parts:
        assert ring[0] == ring[-1] and area(ring) > 0
        assert np.abs(ring)[:, 0].max() <= 180 and np.ptp(ring, axis=0).max() < 0.3
    assert sum(map(area, parts)) == pytest.approx(0.2 * 0.1, rel=1e-4)


@seeded
@given(tilings(longest=30), st.sampled_from([-20, 170]), st.lists(st.integers(-5, 35), min_size=4, max_size=4))
def test_a_box_picks_the_tiles_that_it_meets(tiling, west, edges):
    (left, right), (top, bottom) = (np.sort(pair) + np.array([0.25, 0.75]) for pair in (edges[:2], edges[2:]))
    box = Box((west + left + 180) % 360 - 180, -bottom, (west + right + 180) % 360 - 180, -top)
    expected = [
        number
        for number, (x, y, width, height) in enumerate(tiling)
        if x < right and left < x + width and y < bottom and top < y + height
    ]
    assert touching(box, Ground(DEGREES, Affine(1, 0, west, 0, -1, 0)), tiling) == expected


def test_a_projected_tile_is_cut_at_the_antimeridian():
    fiji = Ground(CRS.from_epsg(32760), Affine(100, 0, 815_000, 0, -100, 8_150_000))
    west, east = rings(footprint(fiji, Tile(0, 0, 100, 100)))
    assert 179.9 < min(west)[0] < max(west)[0] == 180 and -180 == min(east)[0] < max(east)[0] < -179.9


def test_a_tile_round_a_pole_reaches_it_and_one_off_the_earth_has_no_polygon():
    pole = Ground(CRS.from_epsg(3031), Affine(1000, 0, -40_000, 0, -1000, 55_000))
    points = np.vstack(rings(footprint(pole, Tile(0, 0, 100, 100))))
    assert (*points.min(0), points[:, 0].max()) == (-180, -90, 180) and points[:, 1].max() < -89
    globe = Ground(CRS.from_proj4("+proj=ortho +R=6371000"), Affine(1e5, 0, 0, 0, -1e5, 0))
    assert footprint(globe, Tile(0, 0, 10, 10)) and footprint(globe, Tile(60, 0, 10, 10)) is None
