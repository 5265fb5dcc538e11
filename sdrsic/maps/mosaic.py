"""Map tiles at any zoom, drawn from the files that some rows lie in.

A tile that would take more than a few seconds shows grey where the imagery is, so a million files stay usable.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
from PIL import Image

from sdrsic.maps.warping import Painter, View
from sdrsic.runtime.errors import SdrsicError

SIDE = 512  # pixels of a map tile
MOST_FILES = 150  # that are opened for one map tile
MOST_PIXELS = 120e6  # that are decoded for one map tile
SPECK = 3  # pixels: a file that is smaller on the map is only marked
GREY = (125, 138, 146, 200)
EDGES = ("west", "south", "east", "north")


class Mosaic:
    """This draws map tiles. ``files`` and ``bounds`` describe each row, and ``path_of`` finds a row's file."""

    def __init__(self, files: pa.Table, bounds: np.ndarray, path_of: Callable[[int], str], painter: Painter) -> None:
        placed = np.flatnonzero(~np.isnan(bounds[:, 0]))
        table = files.take(placed)
        for name, values in zip(("row", *EDGES), (placed, *bounds[placed].T), strict=True):
            table = table.append_column(name, pa.array(values))
        extremes = list(zip(("row", *EDGES), ("min", "min", "min", "max", "max"), strict=True))
        each = table.group_by(files.column_names).aggregate(extremes)
        each = each.sort_by([("date", "descending"), ("row_min", "ascending")])  # the latest date lies on top
        self._rows, *edges = (each[f"{name}_{extreme}"].to_numpy() for name, extreme in extremes)
        self.boxes, self._dates = np.stack(edges, 1), each["date"].fill_null("").to_numpy()
        self._path_of, self._painter = path_of, painter

    def tile(self, view: View, date: str = "") -> Image.Image:
        """Draw the files of that date, or of the dates that start so."""
        near = np.flatnonzero(meeting(self.boxes, view))
        near = near[[own.startswith(date) for own in self._dates[near]]] if date and len(near) else near
        boxes = np.clip(self.boxes[near], view.degrees[:2] * 2, view.degrees[2:] * 2)
        whole, pixels = view.pixels(self.boxes[near]), view.pixels(boxes)
        large = np.flatnonzero((whole[:, 2:] - whole[:, :2]).max(1) >= SPECK)
        is_affordable = len(np.unique(pixels[large].round(), axis=0)) <= MOST_FILES if len(large) < 10_000 else False
        picture, done, left = Image.new("RGBA", (view.width, view.height)), np.zeros(len(near), bool), MOST_PIXELS
        for place in large if is_affordable else ():
            x, y, right, bottom = pixels[place].round().astype(int).tolist()
            if (
                right > x
                and bottom > y
                and np.mean(np.asarray(picture.crop((x, y, right, bottom)).getchannel("A")) > 0) > 0.97
            ):
                done[place] = True  # a later date covers it
                continue
            with suppress(SdrsicError), self._painter.open(self._path_of(self._rows[near[place]])) as raster:
                within = tuple(boxes[place].tolist())
                if (cost := raster.cost(view, within)) <= left:
                    picture, left = Image.alpha_composite(raster.draw(view, within), picture), left - cost
                    done[place] = True
        return Image.alpha_composite(filled(view, boxes[~done], GREY), picture)

    def corners(self) -> list[list[float]]:
        """Return a few points that span the imagery: two for each square degree in which some file starts."""
        _, squares = np.unique(np.floor(self.boxes[:, 0]) * 1000 + np.floor(self.boxes[:, 1]), return_inverse=True)
        low, high = (np.full((squares.max(initial=-1) + 1, 2), start) for start in (np.inf, -np.inf))
        np.minimum.at(low, squares, self.boxes[:, :2])
        np.maximum.at(high, squares, self.boxes[:, 2:])
        return np.vstack([low, high]).tolist()


def meeting(boxes: np.ndarray, view: View) -> np.ndarray:
    west, south, east, north = view.degrees
    return (boxes[:, 2] > west) & (boxes[:, 0] < east) & (boxes[:, 3] > south) & (boxes[:, 1] < north)


def filled(view: View, boxes: np.ndarray, colour: tuple[int, int, int, int]) -> Image.Image:
    """Return the view with these boxes in a colour. Each takes at least two pixels, so that none is lost."""
    pixels, size = view.pixels(boxes), [view.width, view.height]
    left, top = np.clip(np.floor(pixels[:, :2]), 0, size).astype(int).T
    right, bottom = np.clip(np.maximum(np.round(pixels[:, 2:]), np.floor(pixels[:, :2]) + 2), 0, size).astype(int).T
    steps = np.zeros((view.height + 1, view.width + 1), int)  # its running sums count the boxes over each pixel
    for rows, columns, sign in ((top, left, 1), (top, right, -1), (bottom, left, -1), (bottom, right, 1)):
        np.add.at(steps, (rows, columns), sign)
    inside = steps.cumsum(0).cumsum(1)[:-1, :-1] > 0
    return Image.fromarray(inside[..., None] * np.array(colour, np.uint8))
