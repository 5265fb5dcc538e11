"""Telling which files of a folder or product are pictures of the ground.

A true-colour image is preferred to its own bands. Bands that lie in separate files are joined into one scene. Masks,
height models and previews are left out, unless the folder holds nothing else.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sdrsic.imagery.dates import date_of
from sdrsic.imagery.images import open_picture
from sdrsic.imagery.pixels import COLOURS, PLAIN, WINDOW, named_colours
from sdrsic.imagery.sources import Band, Source
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.progress import wording

JOINED = "bands"  # the part of a joined scene's name, after its first file
CLASSES = 16  # an image with no more distinct values is a mask or a map of classes


def _word(choices: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z0-9])({choices})(?![a-z])", re.IGNORECASE)


BAND = _word(r"b(?:and)?_?\d\d?a?(?!\d)|red|green|blue|nir|red.?edge|swir\d*|pan|[rgb](?!\d)|re(?!\d)")
ONLY_A_BAND = _word(r"b\d[\da]|band_?\d+|nir|swir\d*|pan")  # whereas red_river.tif or site_b.tif may be a photograph
LAYER = _word(r"n?dsm|dtm|dem|chm|height|elevation|hillshade|f?masks?|msk|labels?|gt|scl|qa|udm|aot|wvp|nd[vw]i")
PREVIEW = _word(r"pvi|thumb(?:nail)?s?|quicklook|browse|preview")
SENTINEL_COPY = re.compile(r"R\d0m(?=[/\\])|(?:(?<=_TCI)|(?<=_B\d[\dA]))_\d0m")  # one file at 10, 20 and 60 m
LANDSAT, OLD_LANDSAT = re.compile(r"L[CO]0?[89]|HLS\."), re.compile(r"L[TE]0?[457]")  # whose red is band 4, and band 3

SINGLE_BANDS = wording("single bands beside a true-colour image")
LAYERS = wording("masks, height models and other layers")
PREVIEWS = wording("previews and coarser copies")


class Header(NamedTuple):
    """What GDAL says about a file."""

    bands: int
    dtype: str
    crs: Any
    bounds: tuple[float, float, float, float]


def pictures_among(addresses: Sequence[str], root: str, left_out: Counter[str]) -> list[Source]:
    """Return the sources worth describing among the images below ``root``, in order, and count the others."""
    if len(addresses) < 2:
        return list(map(Source, addresses))
    reasons = dict.fromkeys(_coarser_copies(addresses), PREVIEWS)
    rest = [address for address in addresses if address not in reasons]
    greys = set(filter(_is_grey, rest))
    colours = [address for address in rest if address not in greys]
    for address in colours:
        reason = _reason_in_name(address.removeprefix(root))
        if reason == PREVIEWS or (reason and _has_few_values(address)):
            reasons[address] = reason
    coverage = _Coverage([address for address in colours if address not in reasons])

    joined: dict[str, Source] = {}
    for source in join_bands([address for address in rest if address in greys]):
        files = [band.address for band in source.bands]
        if coverage.repeats(files[0]):
            reasons |= dict.fromkeys(files, SINGLE_BANDS)
        else:
            joined |= dict.fromkeys(files, source)
    siblings = {address for files in _band_sets(greys) if len(files) > 1 for address in files.values()}
    for address in greys - joined.keys() - reasons.keys():
        reason = _reason_in_name(address.removeprefix(root))
        if not reason and (coverage.addresses or joined):
            reason = _reason_beside_colour(address, address in siblings, coverage)
        if reason:
            reasons[address] = reason

    if len(reasons) == len(addresses):
        return list(map(Source, addresses))
    left_out.update(reasons[address] for address in addresses if address in reasons)
    return list(dict.fromkeys(joined.get(address, Source(address)) for address in addresses if address not in reasons))


def join_bands(addresses: Sequence[str], only: str | None = None) -> Iterator[Source]:
    """Yield a scene for each set of files whose names differ only in a band. ``only`` picks the set with that file."""
    for files in _band_sets(addresses):
        if len(files) < 3 or only not in (None, *files.values()):
            continue
        colours = _colours_of(files)
        named = dict(zip(COLOURS, colours, strict=True)) if colours else files
        names = list(named) if colours else sorted(named, key=lambda name: (int(re.sub(r"\D", "", name) or 0), name))
        headers = [_header(named[name]) for name in names]
        if _share_a_grid(headers) and (colours or all(header and header.crs for header in headers)):
            yield Source(f"{named[names[0]]}#{JOINED}", tuple(Band(named[name], 1, name) for name in names))


def _band_sets(addresses: Iterable[str]) -> Iterable[dict[str, str]]:
    """Group the files whose names differ only in a band. Each group maps a band's name to its file."""
    sets: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for address in addresses:
        if found := list(BAND.finditer(address, len(address) - len(_file_name(address)))):
            sets[address[: found[-1].start()], address[found[-1].end() :]][found[-1][1].lower()] = address
    return sets.values()


def _colours_of(files: dict[str, str]) -> list[str] | None:
    """Return the red, green and blue files, if their bands' names or the sensor's name tell which they are."""
    numbered = {re.sub(r"b(and)?_?0?(?=\d)", "", band): address for band, address in files.items()}
    name = _file_name(next(iter(files.values())))
    numbers = "321" if OLD_LANDSAT.match(name) else "432" if LANDSAT.match(name) else ""
    if numbers and set(numbers) <= numbered.keys():
        return [numbered[number] for number in numbers]
    colours = named_colours(list(files))
    return [list(files.values())[band - 1] for band in colours] if colours else None


def _share_a_grid(headers: Sequence[Header | None]) -> bool:
    """Tell whether these are single bands of the same ground. An unreadable one is reported with the scene."""
    sound = list(filter(None, headers))
    if not sound:
        return False
    first = sound[0]
    slack = (first.bounds[2] - first.bounds[0]) / 1000
    return all(
        one.bands == 1 and one.crs == first.crs and np.allclose(one.bounds, first.bounds, rtol=0, atol=abs(slack))
        for one in sound
    )


def _coarser_copies(addresses: Sequence[str]) -> Iterator[str]:
    copies = defaultdict(list)
    for address in filter(SENTINEL_COPY.search, addresses):
        if re.search(r"_\d0m\.\w+$", address):
            copies[SENTINEL_COPY.sub("", address)].append(address)
    for same in copies.values():
        yield from sorted(same)[1:]


def _reason_in_name(path: str) -> str | None:
    return PREVIEWS if PREVIEW.search(path) else LAYERS if LAYER.search(path) else None


def _reason_beside_colour(address: str, has_siblings: bool, colours: "_Coverage") -> str | None:
    """Return why an image of one band is no picture, or None for a grey photograph."""
    name = _file_name(address)
    if (has_siblings or ONLY_A_BAND.search(name)) and name.lower().endswith((".tif", ".tiff", ".jp2", ".img")):
        return SINGLE_BANDS
    header = _header(address)
    if (header and not header.dtype.startswith("uint")) or _has_few_values(address):
        return LAYERS
    return SINGLE_BANDS if colours.repeats(address) else None


class _Coverage:
    """The ground that the true-colour images cover. It is looked up for a folder only when that is needed."""

    def __init__(self, addresses: Sequence[str]) -> None:
        self.addresses: dict[str, list[str]] = defaultdict(list)
        for address in addresses:
            self.addresses[_folder(address)].append(address)
        self._header, self._date = cache(_header), cache(lambda address: date_of(Source(address).stem, {}))

    def repeats(self, address: str) -> bool:
        """Tell whether a true-colour image of the same folder and date covers this file's centre."""
        if not (others := self.addresses.get(_folder(address))) or not (own := _header(address)) or not own.crs:
            return False
        x, y = np.reshape(own.bounds, (2, 2)).mean(0).tolist()
        headers = filter(None, (self._header(other) for other in others if self._date(other) == self._date(address)))
        return any(
            one.bounds[0] < x < one.bounds[2] and one.bounds[1] < y < one.bounds[3] and one.crs == own.crs
            for one in headers
        )


def _file_name(address: str) -> str:
    return Path(address).name.rpartition("#")[2]


def _folder(address: str) -> str:
    return address.removesuffix(_file_name(address))


def _is_grey(address: str) -> bool:
    """Tell whether a file has one band, or one and transparency. A damaged file is kept, so that it is reported."""
    with suppress(SdrsicError), open_picture(address) as picture:
        if picture is not None:
            return picture.mode in ("1", "L", "LA")
    header = _header(address)
    return header is not None and header.bands < 3


def _header(address: str) -> Header | None:
    from sdrsic.imagery.rasters import open_raster

    with suppress(SdrsicError), open_raster(Source(address)) as raster:
        return Header(raster.bands.count, raster.dtype, raster.crs, tuple(raster.dataset.bounds))
    return None


def _has_few_values(address: str) -> bool:
    from sdrsic.imagery.rasters import open_raster

    with suppress(SdrsicError), open_raster(Source(address)) as raster:
        windows = (raster.read(PLAIN, tile).values[::2, ::2] for tile in next(raster.tiling(WINDOW).scattered(9)))
        return 1 < len(np.unique(np.concatenate([values.ravel() for values in windows]))) <= CLASSES
    return False
