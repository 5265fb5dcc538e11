"""Cutting a scene into tiles."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple


class Tile(NamedTuple):
    """In pixels, from the raster's first column and row."""

    x: int
    y: int
    width: int
    height: int

    def corners(self) -> list[tuple[int, int]]:
        right, bottom = self.x + self.width, self.y + self.height
        return [(self.x, self.y), (self.x, bottom), (right, bottom), (right, self.y)]


@dataclass(frozen=True)
class Tiling:
    """Tiles that cover a raster, row by row from the picture's top left.

    The last of a row or column moves back to end at the edge, so none is padded or stretched. Only a raster that is
    narrower than a tile has narrower tiles.
    """

    width: int
    height: int
    size: int
    overlap: int = 0
    backwards: tuple[bool, bool] = (False, False)  # whether the rows are stored from the bottom, and from the right

    def __len__(self) -> int:
        return self._count(self.width) * self._count(self.height)

    def __getitem__(self, index: int) -> Tile:
        row, column = divmod(range(len(self))[index], self._count(self.width))
        step, width, height = self.size - self.overlap, min(self.size, self.width), min(self.size, self.height)
        last_x, last_y = self.width - width, self.height - height
        x, y = min(column * step, last_x), min(row * step, last_y)
        return Tile(last_x - x if self.backwards[1] else x, last_y - y if self.backwards[0] else y, width, height)

    def __iter__(self) -> Iterator[Tile]:
        return map(self.__getitem__, range(len(self)))

    def spread(self, first: int) -> Iterator[list[Tile]]:
        """Every tile once, in turns that each cover the raster: ``first`` tiles, and then ever twice as many."""
        total, seen = len(self), 0
        stride = next(n for n in count(round(0.618 * total)) if math.gcd(n, total) == 1)  # visits each one, far apart
        while seen < total:
            turn = range(seen, min(total, max(first, 2 * seen)))
            yield [self[index] for index in sorted(n * stride % total for n in turn)]  # in order, which strips need
            seen = turn.stop

    def _count(self, length: int) -> int:
        return 1 + max(0, -(-(length - self.size) // (self.size - self.overlap)))
