"""Reading paths through a plan, as the commands do."""

import numpy as np

from sdrsic.imagery.ground import Box
from sdrsic.imagery.pixels import PLAIN, ImagerySettings
from sdrsic.imagery.plan import Plan, find_imagery


def blocks(rows, dtype="uint8", bands=3):
    """Return grey squares of 16 pixels."""
    return np.kron(np.array(rows, dtype)[..., None], np.ones((16, 16, bands), dtype))


def pieces(*paths, imagery=PLAIN, bands=None, scale=None, nodata=None, bbox=None, size=16, **options):
    given = ImagerySettings(bands=bands, scale=scale, nodata=nodata)
    plan = Plan(imagery.overridden(given), size=size, box=bbox and Box.parse(bbox), **options)
    found = find_imagery(paths)
    assert not found.errors
    return [piece for scene in map(plan.scene, found.sources) for piece in plan.read(scene, range(len(scene)))]


def greys(read):
    return [piece.picture and round(np.mean(piece.picture)) for piece in read]


def column(read, name):
    return [piece.place.get(name) for piece in read]
