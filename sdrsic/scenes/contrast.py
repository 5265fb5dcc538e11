"""One scale to 8 bits for a whole scene, so that a tile of water stays darker than a tile of sand."""

import math
from contextlib import suppress
from itertools import count

import numpy as np

from sdrsic.core.errors import SdrsicError
from sdrsic.imagery.pixels import describe_scale, stretch
from sdrsic.imagery.rasters import Raster
from sdrsic.imagery.settings import BYTES, Imagery
from sdrsic.runtime import say
from sdrsic.scenes.tiling import Tiling

WINDOW, WINDOWS, PIXELS = 256, 256, 4096  # the sample: so many windows with data, and so many pixels of a full one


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
