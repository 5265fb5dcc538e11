"""Writing small rasters."""

import warnings

import numpy as np
import rasterio
from rasterio.errors import NotGeoreferencedWarning

# Half-metre pixels, from where UTM zone 33's central meridian, 15° E, meets the equator.
UTM = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.5, 0, 500_000, 0, -0.5, 0)}


def write_raster(
    path, values, colours=None, palette=None, mask=None, driver="GTiff", names=None, units=None, **profile
):
    """``values`` is (H, W) or (H, W, bands), and ``units`` are each band's scale and offset."""
    bands = np.moveaxis(np.atleast_3d(values), 2, 0)
    shape = dict(zip(("count", "height", "width"), bands.shape, strict=True))
    with (
        warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
        rasterio.open(path, "w", driver=driver, dtype=bands.dtype, **shape, **profile) as file,
    ):
        if colours:
            file.colorinterp = [rasterio.enums.ColorInterp[name] for name in colours.split()]
        if names:
            file.descriptions = names
        if units:
            file.scales, file.offsets = zip(*units, strict=True)
        if palette:
            file.write_colormap(1, palette)
        file.write(bands)
        if mask is not None:
            file.write_mask(mask)
    return path


def flat(*values, dtype="uint16", size=(4, 6)):
    return np.full((*size, len(values)), values, dtype)


def noise(*shape, high=256, dtype="uint8"):
    return np.random.default_rng(0).integers(1, high, shape).astype(dtype)
