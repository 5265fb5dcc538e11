"""Ranking an index's rows by a vector, with each place shown once."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

import numpy as np
import shapely.geometry

from sdrsic.results.rows import Row, tile_of
from sdrsic.runtime.devices import workers

BLOCK = 256  # rows whose bytes become floats at once, which is few enough to stay in a core's cache
SAME_PLACE = 0.2  # the share of the smaller of two tiles from which their overlap makes them one place
SPARE = 4  # candidates for each result at first; more are taken if overlaps leave too few


def products(codes: Sequence[np.ndarray], vector: np.ndarray) -> np.ndarray:
    """Multiply matrices of bytes by a vector, and return the products of all their rows in turn."""

    def multiply(matrix: np.ndarray) -> np.ndarray:
        result, floats = np.empty(len(matrix), np.float32), np.empty((BLOCK, len(vector)), np.float32)
        for start in range(0, len(matrix), BLOCK):
            block = matrix[start : start + BLOCK]
            floats[: len(block)] = block
            np.dot(floats[: len(block)], vector.astype(np.float32, copy=False), out=result[start : start + BLOCK])
        return result

    with ThreadPoolExecutor(workers()) as pool:
        return np.concatenate(list(pool.map(multiply, codes)))


def best_places(
    rough: np.ndarray,
    error: float,
    exact: Callable[[np.ndarray], np.ndarray],
    rows: Callable[[np.ndarray], list[Row]],
    top: int,
) -> list[Row]:
    """Return the ``top`` rows with their ``score``, leaving out any that repeats the place of a better one.

    ``rough`` has every row's score to within ``error``, or minus infinity for a row that is ruled out. ``exact`` and
    ``rows`` give the true scores and the columns of some rows, by their numbers.
    """
    allowed, count = int(np.isfinite(rough).sum()), SPARE * top
    while allowed:
        count = min(count, allowed)
        close = np.flatnonzero(rough >= np.partition(rough, -count)[-count] - error)
        scores = exact(close)
        order = np.argsort(-scores, kind="stable")[:count]
        scored = zip(rows(close[order]), scores[order].tolist(), strict=True)
        found = list(islice(distinct([row | {"score": round(score, 4)} for row, score in scored]), top))
        if len(found) == top or count == allowed:
            return found
        count *= SPARE
    return []


def distinct(rows: Sequence[Row]) -> Iterator[Row]:
    """Yield the rows that do not overlap an earlier one of the same date. Without a date, only one file's tiles can."""
    shapes = np.array(list(map(_extent, rows)), object)
    frames = [row.get("date") if _is_on_map(row) and row.get("date") else row["image"] for row in rows]
    tree, areas, repeated = shapely.STRtree(shapes), shapely.area(shapes), np.zeros(len(rows), bool)
    for number, row in enumerate(rows):
        if not repeated[number]:
            yield row
            near = [other for other in tree.query(shapes[number]) if other > number and frames[other] == frames[number]]
            shared = shapely.area(shapely.intersection(shapes[near], shapes[number]))
            repeated[near] |= shared >= SAME_PLACE * np.minimum(areas[near], areas[number])


def _is_on_map(row: Row) -> bool:
    return bool(row.get("geometry")) and row["geometry"]["type"] != "Point"


def _extent(row: Row) -> Any:
    if _is_on_map(row):
        return shapely.make_valid(shapely.geometry.shape(row["geometry"]))
    tile = tile_of(row)
    return tile and shapely.box(tile.x, tile.y, tile.x + tile.width, tile.y + tile.height)
