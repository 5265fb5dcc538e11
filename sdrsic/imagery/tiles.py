"""Cutting a scene into tiles."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from sdrsic.runtime.errors import SdrsicError


class Tile(NamedTuple):
    """A window of a raster, counted in pixels from its first stored column and row."""

    x: int
    y: int
    width: int
    height: int

    def corners(self) -> list[tuple[int, int]]:
        right, bottom = self.x + self.width, self.y + self.height
        return [(self.x, self.y), (self.x, bottom), (right, bottom), (right, self.y)]

    def require_within(self, name: str, width: int, height: int) -> None:
        if not (0 <= self.x < self.x + self.width <= width and 0 <= self.y < self.y + self.height <= height):
            raise SdrsicError(f"{name} has no tile of {self.width} × {self.height} pixels at {self.x},{self.y}.")


@dataclass(frozen=True)
class Tiling:
    """Tiles that cover a raster, row by row from the picture's top left.

    The last of a row or column moves back to end at the edge, so none is padded or stretched. Only a raster that is
    narrower than a tile has narrower tiles.
    """

    width: int
    height: int
    size: int  # a tile's width
    overlap: int = 0
    backwards: tuple[bool, bool] = (False, False)  # whether the rows are stored from the bottom, and from the right
    rows: int | None = None  # a tile's height, if that differs from its width

    def __len__(self) -> int:
        return self._count(self.width, self.size) * self._count(self.height, self.rows or self.size)

    def __getitem__(self, index: int) -> Tile:
        row, column = divmod(range(len(self))[index], self._count(self.width, self.size))
        width, height = min(self.size, self.width), min(self.rows or self.size, self.height)
        last_x, last_y = self.width - width, self.height - height
        x, y = min(column * (width - self.overlap), last_x), min(row * (height - self.overlap), last_y)
        return Tile(last_x - x if self.backwards[1] else x, last_y - y if self.backwards[0] else y, width, height)

    def __iter__(self) -> Iterator[Tile]:
        return map(self.__getitem__, range(len(self)))

    def scattered(self, first: int) -> Iterator[list[Tile]]:
        """Yield every tile once, in batches that each span the raster. They start at ``first`` tiles and double."""
        total, seen = len(self), 0
        stride = next(n for n in count(round(0.618 * total)) if math.gcd(n, total) == 1)  # visits each one, far apart
        while seen < total:
            batch = range(seen, min(total, max(first, 2 * seen)))
            yield [self[index] for index in sorted(n * stride % total for n in batch)]  # strips are read in order
            seen = batch.stop

    def _count(self, length: int, side: int) -> int:
        return 1 + max(0, -(-(length - side) // (side - self.overlap)))
