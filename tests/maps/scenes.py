"""Small rasters whose quarters have known colours, and reading a map's data back."""

import base64
import io
import json
import re

import numpy as np
import rasterio
from PIL import Image
from rasterio import Affine

RED, GREEN, BLUE, YELLOW = QUARTERS = (220, 30, 30), (30, 200, 30), (30, 30, 220), (220, 220, 30)
UTM = {"crs": "EPSG:32611", "transform": Affine(1, 0, 500_000, 0, -1, 3_760_000)}  # from 117° W, 33.9805° N


def quartered(side):
    """Red and green lie above blue and yellow."""
    return np.array(QUARTERS, np.uint8).reshape(2, 2, 3).repeat(side // 2, 0).repeat(side // 2, 1)


def plain(colour, side):
    return np.full((side, side, 3), colour, np.uint8)


def changes(folder):
    """Two rows of `sdrsic change`. The ground was red, and is now blue in a file with another grid."""
    before = write_raster(folder / "before.tif", plain(RED, 256))
    grid = {"crs": "EPSG:4326", "transform": Affine(2e-5, 0, -117.001, 0, -2e-5, 33.981)}
    pair = {"before": before, "after": write_raster(folder / "after.tif", plain(BLUE, 256), **grid)}
    return [
        pair | {"change": 0.1, "caption": "no change", "geometry": square(-116.9988, 33.979)},
        pair | {"change": 0.9, "caption": "new houses", "geometry": square(-116.9998, 33.979)},
    ]


def write_raster(path, pixels, **place):
    height, width, count = pixels.shape
    with rasterio.open(path, "w", "GTiff", width, height, count, dtype=pixels.dtype, **UTM | place) as file:
        file.write(np.moveaxis(pixels, 2, 0))
    return str(path)


def tile(image, x, y, side, caption="a field", **more):
    return {"image": str(image), "x": x, "y": y, "width": side, "height": side, "caption": caption} | more


def square(west, south, side=0.001):
    corners = [(0, 0), (side, 0), (side, side), (0, side), (0, 0)]
    return {"type": "Polygon", "coordinates": [[[west + x, south + y] for x, y in corners]]}


def data_of(page):
    return json.loads(re.search(r'<script id="data" type="application/json">(.*)</script>', page.read_text())[1])


def decoded(picture):
    return Image.open(io.BytesIO(base64.b64decode(picture[0])))


def is_near(pixel, colour):
    return np.abs(np.subtract(pixel[:3], colour, dtype=int)).max() < 25
