"""Cutting a scene into tiles, which share one scale to 8 bits so that water stays darker than sand."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from sdrsic.imagery.pixels import BYTES, Imagery, describe_scale, stretch
from sdrsic.imagery.rasters import Raster
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.progress import say

WINDOW, WINDOWS, PIXELS = 256, 256, 4096  # the sample: so many windows with data, and so many pixels of a full one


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


def scene_scale(raster: Raster, imagery: Imagery) -> list[float] | None:
    """The given scale, else the model's if it is for such values, else the scene's stretch; None for plain bytes."""
    scale = imagery.scale_for(raster.dtype)
    if scale is None and raster.dtype == BYTES:
        return None
    values = sample(raster, imagery)
    scale = scale if isinstance(scale, list) else stretch(values)
    say(f"{raster.name}: {describe_scale(scale, raster.dtype, values)}")
    return scale


def sample(raster: Raster, imagery: Imagery) -> np.ndarray:
    """Values from all over the scene, whatever its tiles and box. Where little holds data, it searches further."""
    windows = Tiling(raster.width, raster.height, WINDOW)
    total = len(windows)
    stride = next(n for n in count(round(0.618 * total)) if math.gcd(n, total) == 1)  # visits each one, far apart
    found: list[np.ndarray] = []
    seen = 0
    while seen < total and len(found) < WINDOWS // 2:
        turn = range(seen, min(total, max(WINDOWS, 2 * seen)))
        for index in sorted(n * stride % total for n in turn):  # in the file's order, which strips need
            with suppress(SdrsicError):  # damage is reported when the tiles are read
                pixels = raster.read(imagery, windows[index])
                if share := 1 - pixels.hidden.mean():
                    found.append(pixels.sample(math.ceil(PIXELS * share)))
        seen = turn.stop
    return np.concatenate([np.empty(0), *found])
