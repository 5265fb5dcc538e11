"""An index in memory: the rows nearest to a vector, within a box, with each place once.

Rounded embeddings pick a few more rows than were asked for, and the stored ones then give their scores and order.
"""

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from sdrsic.imagery.ground import Box
from sdrsic.indexing.store import embeddings_at, open_part, parts_of
from sdrsic.inference.output import TILE_COLUMNS, Row
from sdrsic.runtime.devices import workers
from sdrsic.runtime.errors import SdrsicError

SHARD = 16_384  # rows, at least, that share a quantizer's ranges; only one shard's floats are in memory at a time
SAME_PLACE = 0.2  # the share of the smaller of two tiles from which their overlap makes them one place
EXTRA = 10  # places beyond those asked for, which rounding may have put too low
SPARE = 16  # candidates for each result, as an overlap of a half gives a place nine tiles


class Shard:
    """Some rows, with a byte for each number of an embedding. A query reads them all, so none is passed over."""

    def __init__(self, table: pa.Table) -> None:
        vectors = pc.list_flatten(table["embedding"]).to_numpy().reshape(len(table), -1)
        self.codes = faiss.IndexScalarQuantizer(
            vectors.shape[1], faiss.ScalarQuantizer.QT_8bit, faiss.METRIC_INNER_PRODUCT
        )
        self.codes.train(vectors)
        self.codes.add(vectors)
        self.rows = table.drop_columns("embedding").combine_chunks()
        self._bounds = shapely.bounds(_shapes(self.rows["geometry"]))  # NaN without a place

    def has_places(self) -> bool:
        return self.rows["geometry"].null_count < len(self.rows)

    def touching(self, box: Box) -> np.ndarray:
        """Whether each row meets the box. Only those across its edge need their shapes."""
        found, (west, south, east, north) = np.zeros(len(self.rows), bool), self._bounds.T
        for left, right in [(box.west, box.east)] if box.west <= box.east else [(box.west, 180), (-180, box.east)]:
            found |= (west >= left) & (east <= right) & (south >= box.south) & (north <= box.north)
            near = (east >= left) & (west <= right) & (north >= box.south) & (south <= box.north)
            edge = np.flatnonzero(near & ~found)
            shapes = _shapes(self.rows["geometry"].take(edge))
            found[edge] = shapely.intersects(shapes, shapely.box(left, box.south, right, box.north))
        return found

    def best(self, query: np.ndarray | None, count: int, allowed: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Scores and row numbers. Without a query, a row's score is its confidence."""
        if query is None:
            numbers = np.arange(len(self.rows)) if allowed is None else np.flatnonzero(allowed)
            scores = self.rows["confidence"].to_numpy()[numbers]
            first = np.argsort(-scores, kind="stable")[:count]
            return scores[first], numbers[first]
        only = faiss.SearchParameters()
        if allowed is not None:
            bits = np.packbits(allowed, bitorder="little")
            selector = faiss.IDSelectorBitmap(len(bits), faiss.swig_ptr(bits))
            only.sel = selector  # Faiss only points at these two, so their names must keep them alive
        (scores,), (numbers,) = self.codes.search(query[None], min(count, len(self.rows)), params=only)
        return scores[numbers >= 0], numbers[numbers >= 0]


class Neighbours:
    def __init__(self, folder: Path) -> None:
        self._folder, self._parts = folder, parts_of(folder)
        self._shards = list(map(Shard, _tables(self._parts)))
        pa.default_memory_pool().release_unused()
        if not self._shards:
            raise SdrsicError(f"{folder} holds nothing yet. Add images with `sdrsic index`.")

    def holds(self, image: str) -> bool:
        return any(pc.index(shard.rows["image"], image).as_py() >= 0 for shard in self._shards)

    def find(self, query: np.ndarray | None, top: int | None, box: Box | None) -> list[Row]:
        """The best first. Without a query they are the most confident, and have no score."""
        if box and not any(shard.has_places() for shard in self._shards):
            raise SdrsicError(f"Nothing in {self._folder} has a place on the map. Leave out --bbox.")
        if query is not None and len(query) != (width := self._shards[0].codes.d):
            raise SdrsicError(
                f"{self._folder} has embeddings of {width} numbers, and the model gives {len(query)}. Make a new index."
            )
        allowed = [shard.touching(box) if box else None for shard in self._shards]
        wanted = top and top + EXTRA
        count = SPARE * wanted if wanted else sum(len(shard.rows) for shard in self._shards)
        while True:
            candidates = self._candidates(query, count, allowed)
            found = list(islice(_distinct(candidates), wanted))
            if not wanted or len(found) == wanted or len(candidates) < count:
                return list(map(_plain, (found if query is None else self._scored(found, query))[:top]))
            count *= 4

    def _scored(self, rows: list[Row], query: np.ndarray) -> list[Row]:
        scored = []
        for part, group in groupby(sorted(rows, key=itemgetter("part", "row")), itemgetter("part")):
            own = list(group)
            cosines = embeddings_at(self._parts[part], [row["row"] for row in own]) @ query
            scored += [row | {"score": cosine} for row, cosine in zip(own, cosines.tolist(), strict=True)]
        return [row | {"score": round(row["score"], 4)} for row in sorted(scored, key=lambda row: -row["score"])]

    def _candidates(self, query: np.ndarray | None, count: int, allowed: Sequence[np.ndarray | None]) -> list[Row]:
        with ThreadPoolExecutor(workers()) as pool:
            found = list(pool.map(lambda shard, mask: shard.best(query, count, mask), self._shards, allowed))
        scores, numbers = map(np.concatenate, zip(*found, strict=True))
        shards = np.repeat(np.arange(len(found)), [len(own) for own, _ in found])
        best, rows = np.argsort(-scores, kind="stable")[:count], dict[int, Row]()
        for shard in np.unique(shards[best]):
            own = best[shards[best] == shard]
            rows |= dict(zip(own, self._shards[shard].rows.take(numbers[own]).to_pylist(), strict=True))
        return [rows[number] for number in best]


def _tables(parts: Sequence[Path]) -> Iterator[pa.Table]:
    """Each row says in which ``part`` it lies, and which ``row`` of that it is."""
    tables, rows = [], 0
    for number, part in enumerate(parts):
        with open_part(part) as file:
            table = file.read(use_threads=False)
        table = table.append_column("part", pa.array(np.full(len(table), number, np.int32)))
        tables.append(table.append_column("row", pa.array(np.arange(len(table), dtype=np.int32))))
        if (rows := rows + len(tables[-1])) >= SHARD:
            yield pa.concat_tables(tables)
            tables, rows = [], 0
    if rows:
        yield pa.concat_tables(tables)


def _shapes(column: pa.ChunkedArray) -> np.ndarray:
    return shapely.from_wkb(column.to_numpy())


def _distinct(rows: Sequence[Row]) -> Iterator[Row]:
    """Those that repeat no earlier one's place: on the map, be it in another file, or else in their file's pixels."""
    shapes = np.array(list(map(_extent, rows)), object)
    frames = [row["image"] if row["geometry"] is None or row["x"] is None or _is_point(row) else "" for row in rows]
    tree, areas, repeated = shapely.STRtree(shapes), shapely.area(shapes), np.zeros(len(rows), bool)
    for number, row in enumerate(rows):
        if not repeated[number]:
            yield row
            near = [other for other in tree.query(shapes[number]) if other > number and frames[other] == frames[number]]
            shared = shapely.area(shapely.intersection(shapes[near], shapes[number]))
            repeated[near] |= shared >= SAME_PLACE * np.minimum(areas[near], areas[number])


def _is_point(row: Row) -> bool:
    return isinstance(shapely.from_wkb(row["geometry"]), shapely.Point)


def _extent(row: Row) -> Any:
    if row["x"] is None:
        return None
    if row["geometry"] is None or _is_point(row):
        return shapely.box(row["x"], row["y"], row["x"] + row["width"], row["y"] + row["height"])
    return shapely.make_valid(shapely.from_wkb(row["geometry"]))


def _plain(row: Row) -> Row:
    names = ["image", "score", "caption", "confidence", *TILE_COLUMNS * (row["x"] is not None)]
    geometry = row["geometry"] and json.loads(shapely.to_geojson(shapely.from_wkb(row["geometry"])))
    return {name: row.get(name) for name in names} | ({"geometry": geometry} if geometry or "x" in names else {})
