"""Scenes of coloured squares, and the rows that an index holds."""

from pathlib import Path

import numpy as np

from sdrsic import Index
from tests.imagery.rasters import UTM, write_raster

RED, GREEN, BLUE, BLANK = (200, 10, 10), (10, 200, 10), (10, 10, 200), (0, 0, 0)


def squares(rows, dtype="uint8"):
    return np.array(rows, dtype).repeat(16, 0).repeat(16, 1)


def write_scene(path, rows, **profile):
    return write_raster(path, squares(rows), **UTM | profile)


def stored(folder="index"):
    return sorted(Index(folder).rows(), key=lambda row: (row["image"], row.get("y"), row.get("x")))


def captions(folder="index"):
    return [(Path(row["image"]).name, row["caption"]) for row in stored(folder)]


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("*/*")}
