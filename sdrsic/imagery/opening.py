"""Opening a source with GDAL, which may read only what the source itself stands for.

Each file is opened with no driver but its own, and the network is closed to all but the source's URLs. Bands that lie
in separate files are joined in place, by a VRT that exists only in memory.
"""

import logging
import re
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
import rasterio
from rasterio.crs import CRS
from rasterio.dtypes import dtype_rev, typename_fwd
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning
from rasterio.io import DatasetReader, MemoryFile

from sdrsic.imagery import archives, urls
from sdrsic.imagery.images import QUIETLY
from sdrsic.imagery.sources import (
    DRIVERS,
    Band,
    Source,
    could_name_others,
    damaged,
    distrust,
    driver_of,
    is_local,
    is_trusting,
    is_url,
    projection_file,
    public_name,
    rasters_of,
    raw_driver,
    require_file,
    split_part,
    unreadable,
)
from sdrsic.runtime.errors import SdrsicError, some
from sdrsic.runtime.progress import wording

OPTIONS = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",  # it looks for the files beside one by their names
    "GDAL_PAM_ENABLED": "YES",
    "GDAL_VRT_ENABLE_PYTHON": "NO",
    "VRT_NUM_THREADS": "1",  # these options would not hold in others
    "GDAL_CACHEMAX": 256 << 20,  # by default, a twentieth of the machine's memory
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "YES",  # or the rest of a truncated file would be grey
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",  # the same for a PNG
    "CPL_VSIL_GZIP_WRITE_PROPERTIES": "NO",  # or it would write a file beside an archive
}
ALONE = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR", "GDAL_PAM_ENABLED": "NO"}  # nothing beside a URL is asked for
UNMISTAKABLE = ("GTiff", "JP2OpenJPEG", "PNG", "HFA")  # no file of these can also pass for a format that names others
LONGEST_PRJ = 1 << 16  # bytes

Guard = Callable[[], AbstractContextManager[None]]


class _HideSecrets(logging.Handler):
    """GDAL's warnings quote whole URLs. This handler prints nothing, and cleans each record for those after it."""

    def emit(self, record: logging.LogRecord) -> None:
        if "://" in (message := record.getMessage()):
            record.msg, record.args = urls.without_secrets(message), ()


logging.getLogger("rasterio").handlers.insert(0, _HideSecrets())  # before any of the user's own


class Opened(NamedTuple):
    dataset: Any  # rasterio's
    guard: Guard  # every use of the dataset that may read from its file needs this context
    path: str  # by which GDAL knows it


@contextmanager
def open_dataset(source: Source) -> Iterator[Opened]:
    with ExitStack() as stack:
        addresses = dict.fromkeys(band.address for band in source.bands) or [source.address]
        files = {address: _open_file(address, stack) for address in addresses}
        yield _join(source, files, stack) if source.bands else files[source.address]


def projection_of(address: str) -> CRS | None:
    """Read the CRS in a .prj file, which GDAL ignores beside a picture."""
    file, part = split_part(address)
    if is_url(file):
        return None
    if archives.is_archive(file):
        found = [name for name in archives.companions(file, part) if name.lower().endswith(".prj")]
        texts = {f"{file}#{name}": archives.read_member(file, name, LONGEST_PRJ) for name in found}
    else:
        texts = {str(path): path.read_bytes() for path in [projection_file(Path(file))] if path}
    for name, text in texts.items():
        try:
            with rasterio.Env():
                return CRS.from_wkt(text.decode("utf-8-sig"))
        except ValueError as error:
            raise unreadable(name, error) from None
    return None


def _open_file(address: str, stack: ExitStack) -> Opened:
    """Check the files that GDAL would open along with this one, and then open it."""
    name, (file, part) = public_name(address), split_part(address)
    safe = [driver for driver in DRIVERS if driver != "VRT" or is_trusting()]
    layer = {"table": part} if part else {}
    if is_url(file):
        # GDAL caches a URL's bytes, and its failures, for good. A new fragment, which is never sent, avoids that.
        return _open(name, f"/vsicurl/{file.replace(' ', '%20')}#{uuid.uuid4().hex}", safe, stack, [file], **layer)
    require_file(file)
    if archives.is_archive(file):
        if part not in archives.members(file):
            raise SdrsicError(f"{file} holds no file named {part!r}. If it has changed, index or caption it again.")
        for other in [] if is_trusting() else archives.companions(file, part):
            if other.lower().endswith((".msk", ".ovr", ".aux")):
                _open(f"{file}#{other}", archives.gdal_path(file, other), UNMISTAKABLE, stack)
        return _open(name, archives.gdal_path(file, part), safe, stack)
    *others, _ = rasters_of(Path(file))
    for other in [] if is_trusting() else map(str, others):
        _open(other, str(Path(other).absolute()), _own_driver(other), stack).dataset.close()
    return _open(name, str(Path(file).absolute()), _own_driver(file), stack, (), **layer)


def _own_driver(file: str) -> list[str]:
    if driver := driver_of(file) or raw_driver(file):
        return [driver]
    raise damaged(file)


def _open(
    name: str, path: str, drivers: Sequence[str], stack: ExitStack, remote: Sequence[str] = (), **options: str
) -> Opened:
    guard = partial(_guarded, name, remote, path if remote else "none")
    with guard():
        with QUIETLY, warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
            dataset = DatasetReader(path, driver=list(drivers), **options)
        stack.callback(dataset.close)
        if "OVERVIEW_FILE" in map(str.upper, dataset.tags(ns="OVERVIEWS")):  # GDAL opens it on the way to a mask
            distrust(name, wording("names a file of overviews, which could lie anywhere"))
    return Opened(dataset, guard, path)


@contextmanager
def _guarded(name: str, remote: Sequence[str], allowed: str | None) -> Iterator[None]:
    """Set GDAL's options, which hold only for this thread, and turn its errors into ours."""
    options = OPTIONS | {
        "GDAL_HTTP_CONNECTTIMEOUT": str(urls.SILENCE),
        "GDAL_HTTP_LOW_SPEED_TIME": str(urls.SILENCE),
        "GDAL_HTTP_LOW_SPEED_LIMIT": "1",
        "GDAL_HTTP_MAX_RETRY": str(urls.RETRIES),
        "GDAL_HTTP_RETRY_DELAY": str(urls.PAUSE),
    }
    if allowed and not is_trusting():
        options["CPL_VSIL_CURL_ALLOWED_FILENAME"] = allowed
    start = time.monotonic()
    try:
        with rasterio.Env(**options | (ALONE if remote else {})):
            yield
    except UnicodeEncodeError:
        raise SdrsicError(f"{name!a} has a name that is not UTF-8, which GDAL cannot open. Rename it.") from None
    except (SdrsicError, MemoryError):
        raise
    except Exception as error:  # some of GDAL's errors have no public class
        is_slow = time.monotonic() - start >= urls.SILENCE
        for url in remote:
            urls.check_server(url)  # because GDAL does not tell what the server answered
        if remote and is_slow:
            raise urls.stalled(name) from None
        raise unreadable(name, re.sub(r"/vsicurl/|#[0-9a-f]{32}", "", str(error.__cause__ or error))) from None


def _join(source: Source, files: dict[str, Opened], stack: ExitStack) -> Opened:
    """Open a VRT of the source's bands, on the grid of the finest one."""
    for address, file in files.items():
        if file.dataset.driver not in UNMISTAKABLE and (not is_local(address) or could_name_others(Path(address))):
            distrust(source.name, wording(f"needs {public_name(address)}, whose format could name other sources"))
    address, finest = max(((key, file.dataset) for key, file in files.items()), key=lambda pair: pair[1].width)
    if not all(_same_ground(finest, file.dataset) for file in files.values()):
        raise SdrsicError(
            f"{some(list(map(public_name, files)))} differ in their grid, so they cannot be joined into one scene. "
            "Join them with `gdalbuildvrt -separate`, and give that file."
        )
    vrt = Element("VRTDataset", rasterXSize=str(finest.width), rasterYSize=str(finest.height))
    if crs := finest.crs or projection_of(address) or source.crs:
        SubElement(vrt, "SRS").text = crs if isinstance(crs, str) else crs.to_wkt()
    grid = rasterio.Affine(*source.transform) if source.transform and finest.transform.is_identity else finest.transform
    if not grid.is_identity:
        SubElement(vrt, "GeoTransform").text = ", ".join(map(repr, grid.to_gdal()))
    dtype = np.result_type(*(file.dataset.dtypes[0] for file in files.values())).name
    for band in source.bands:
        element = SubElement(vrt, "VRTRasterBand", dataType=typename_fwd[dtype_rev[dtype]])
        _describe_band(element, band, files[band.address], finest)

    remote = [address for address in files if is_url(address)]
    guard = partial(_guarded, source.name, remote, None if remote else "none")
    with guard(), QUIETLY, warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        memory = stack.enter_context(MemoryFile(tostring(vrt, "unicode").encode(), ext=".vrt"))
        dataset = DatasetReader(memory.name, driver=["VRT"])
    stack.callback(dataset.close)
    return Opened(dataset, guard, memory.name)


def _same_ground(one: Any, other: Any) -> bool:
    """Tell whether two datasets cover the same ground, to within half of the coarser one's pixel."""
    slack = max(*one.res, *other.res) / 2
    return bool(one.crs == other.crs and np.allclose(one.bounds, other.bounds, rtol=0, atol=slack))


def _describe_band(element: Element, band: Band, file: Opened, finest: Any) -> None:
    """Fill in a VRT's band. What the file itself says about nodata and units comes before what its STAC item says."""
    dataset, index = file.dataset, band.number - 1
    if band.number > dataset.count:
        name = public_name(band.address)
        raise SdrsicError(f"{name} has no band {band.number}, though its STAC item lists one. Mend the item.")
    with file.guard():
        nodata, kind, masks = dataset.nodatavals[index], dataset.colorinterp[index], dataset.mask_flag_enums[index]
    units = dataset.scales[index], dataset.offsets[index]
    scale, offset = (band.scale or 1, band.offset or 0) if units == (1, 0) else units
    tags = {
        "Description": band.name or dataset.descriptions[index],
        "ColorInterp": "Alpha" if kind == ColorInterp.alpha else None,
        "NoDataValue": band.nodata if nodata is None else nodata,
        "Scale": scale,
        "Offset": offset,
    }
    for tag, value in tags.items():
        if value is not None:
            SubElement(element, tag).text = str(value)
    origin = SubElement(element, "ComplexSource")
    SubElement(origin, "SourceFilename", relativeToVRT="0", shared="0").text = file.path
    SubElement(origin, "SourceBand").text = str(band.number)
    for tag, grid in (("SrcRect", dataset), ("DstRect", finest)):
        SubElement(origin, tag, xOff="0", yOff="0", xSize=str(grid.width), ySize=str(grid.height))
    if masks == [MaskFlags.per_dataset]:
        SubElement(origin, "UseMaskBand").text = "true"
