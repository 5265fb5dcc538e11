"""Cutting a raster into tiles."""

from collections.abc import Iterator
from dataclasses import dataclass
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
    """Tiles that cover a raster, row by row.

    The last of a row or column moves back to end at the edge, so none is padded or stretched. Only a raster that is
    narrower than a tile has narrower tiles.
    """

    width: int
    height: int
    size: int
    overlap: int = 0

    def __len__(self) -> int:
        return self._count(self.width) * self._count(self.height)

    def __getitem__(self, index: int) -> Tile:
        row, column = divmod(range(len(self))[index], self._count(self.width))
        step, width, height = self.size - self.overlap, min(self.size, self.width), min(self.size, self.height)
        return Tile(min(column * step, self.width - width), min(row * step, self.height - height), width, height)

    def __iter__(self) -> Iterator[Tile]:
        return map(self.__getitem__, range(len(self)))

    def _count(self, length: int) -> int:
        return 1 + max(0, -(-(length - self.size) // (self.size - self.overlap)))
