"""STAC items as files to index. An item's red, green and blue are found by their common names."""

import hashlib
import json
import re
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import numpy as np
import pystac
import rasterio
from rasterio.errors import RasterioError

from sdrsic.imagery.images import SUFFIXES
from sdrsic.imagery.opening import OPTIONS
from sdrsic.imagery.rasters import RGB, open_raster
from sdrsic.imagery.sources import is_url, unreadable
from sdrsic.indexing.sources import absolute, fetching, version_of
from sdrsic.runtime.errors import SdrsicError, some
from sdrsic.runtime.files import atomic, read_json
from sdrsic.runtime.progress import say

KINDS: dict[str, type[pystac.STACObject]] = {
    "Feature": pystac.Item,
    "Collection": pystac.Collection,
    "Catalog": pystac.Catalog,
}
COLOURS = ("red", "green", "blue")
BLOCK = 1024  # the side of the pieces in which bands are copied
SOURCES = "SDRSIC_SOURCES"  # a copy's tag, with the versions of the files that it was made from


class Band(NamedTuple):
    href: str
    number: int  # counted from 1


def images_in(href: str, copies: Path, as_stored: bool) -> Iterator[str | SdrsicError]:
    """A file for each item of an item, collection, catalogue or search result, or else why it has none.

    Where no asset shows the right colours by itself, they are copied into a file in ``copies``, so that any reader
    sees what was indexed. ``as_stored`` leaves the bands of a single asset to the user's own choice.
    """
    for item in _items(href, set()):
        try:
            yield item if isinstance(item, SdrsicError) else _image(item, copies, as_stored)
        except SdrsicError as error:
            yield error


def _items(href: str, seen: set[str]) -> Iterator[pystac.Item | SdrsicError]:
    if href in seen:
        return
    seen.add(href)
    try:
        items, links = _read(href)
    except SdrsicError as error:
        yield error
        return
    yield from items
    for link in links:
        yield from _items(link, seen)


def _read(href: str) -> tuple[list[pystac.Item], list[str]]:
    """The items in one document, and the documents below it."""
    try:
        content = _json(href)
        if content["type"] == "FeatureCollection":
            items = [pystac.Item.from_dict(feature, migrate=False) for feature in content["features"]]
            for item in items:
                if not item.get_self_href():
                    item.set_self_href(href)
            if any(link["rel"] == "next" for link in content.get("links", [])):
                say(f"Warning: {href} is one page of a longer list, and only its {len(items):,} items are indexed.")
            links = []
        else:
            found = KINDS[content["type"]].from_dict(content, href, migrate=False)
            items = [found] if isinstance(found, pystac.Item) else []
            below = [] if items else [link for link in found.links if link.rel in ("item", "child")]
            links = [_reachable(link.absolute_href, href) for link in below]
    except (pystac.STACError, pystac.STACTypeError, AttributeError, KeyError, TypeError, ValueError):
        raise SdrsicError(f"{href} is not a STAC item, collection or catalogue. Give one, or the images.") from None
    if not (items or links):
        raise SdrsicError(f"{href} lists no items. Save a search for those that you want as a file, and give that.")
    return items, links


def _json(href: str) -> Any:
    if not is_url(href):
        return read_json(Path(href))
    with fetching(href) as response:
        return json.loads(response.content)


def _reachable(href: str, named_by: str) -> str:
    """A server may name only other URLs, and not this machine's files."""
    if is_url(href):
        return href
    if is_url(named_by) or "://" in href:
        raise SdrsicError(f"{named_by} names {href!r:.200}, which is not an http(s) URL. Replace it with one.")
    return absolute(href)


def _image(item: pystac.Item, copies: Path, as_stored: bool) -> str:
    bands = [Band(_reachable(band.href, item.self_href), band.number) for band in _colours(item)]
    if len({band.href for band in bands}) == 1:
        with open_raster(bands[0].href) as raster:
            if as_stored or raster.bands.colours == tuple(band.number for band in bands):
                return raster.name
    unsigned = [(band.href.partition("?")[0], band.number) for band in bands]
    name = re.sub(r"[^\w-]+", "_", item.id, flags=re.ASCII)[:100]
    path = copies.resolve() / f"{name}-{hashlib.sha256(ascii(unsigned).encode()).hexdigest()[:8]}.tif"
    versions = " ".join(version_of(band.href) for band in bands)
    if _versions_in(path) != versions:
        say(f"{item.id}: copying its red, green and blue to {path}")
        _copy(bands, path, versions)
    return str(path)


def _colours(item: pystac.Item) -> list[Band]:
    """From one asset if it has all three, a `visual` one first; and otherwise from the first that has each."""
    assets = sorted(
        ((key, asset) for key, asset in item.assets.items() if _is_raster(asset)),
        key=lambda pair: not _is_visual(*pair),
    )
    offers = [
        {name: Band(asset.get_absolute_href() or asset.href, n) for n, name in enumerate(_names(key, asset), 1)}
        for key, asset in assets
    ]
    for offer in [*offers, ChainMap(*offers)]:
        if all(colour in offer for colour in COLOURS):
            return [offer[colour] for colour in COLOURS]
    raise SdrsicError(
        f"The STAC item {item.id} has no bands whose common names are red, green and blue, among its assets "
        f"({some(list(item.assets), 8)}). Give one asset's own address, with --bands."
    )


def _is_raster(asset: pystac.Asset) -> bool:
    if asset.has_role("thumbnail") or asset.has_role("overview"):
        return False
    return (asset.media_type or "").startswith("image/") or urlsplit(asset.href).path.lower().endswith(SUFFIXES)


def _is_visual(key: str, asset: pystac.Asset) -> bool:
    return key == "visual" or asset.has_role("visual")


def _names(key: str, asset: pystac.Asset) -> Sequence[str]:
    """Its bands' common names, as STAC 1.0 or 1.1 has them, or else as its key or role tells."""
    fields = asset.extra_fields
    described = fields.get("eo:bands") or fields.get("bands") or [fields]
    names = [str(band.get("eo:common_name") or band.get("common_name") or band.get("name") or "") for band in described]
    if any(name.lower() in COLOURS for name in names):
        return [name.lower() for name in names]
    return COLOURS if _is_visual(key, asset) else [key.lower()]


def _versions_in(copy: Path) -> str | None:
    if not copy.exists():
        return None
    with open_raster(copy) as raster:
        return raster.dataset.tags().get(SOURCES)


def _copy(bands: Sequence[Band], path: Path, versions: str) -> None:
    with ExitStack() as stack:
        rasters = [stack.enter_context(open_raster(band.href)) for band in bands]
        sources = [(raster.dataset, band.number) for raster, band in zip(rasters, bands, strict=True)]
        for (source, number), band in zip(sources, bands, strict=True):
            if number > source.count:
                raise SdrsicError(f"{band.href} has no band {number}, though its STAC item lists one. Mend the item.")
        first, *others = (
            {"crs": raster.crs, **{key: raster.dataset.meta[key] for key in ("transform", "width", "height", "dtype")}}
            for raster in rasters
        )
        if any(other != first for other in others):
            raise SdrsicError(
                f"{some([band.href for band in bands])} differ in their grid or type. "
                "Join them with `gdalbuildvrt -separate`, and give that file."
            )
        layout = {"tiled": True, "blockxsize": BLOCK, "blockysize": BLOCK, "compress": "zstd", "bigtiff": "if_safer"}
        with (
            rasterio.Env(**OPTIONS),
            atomic(path) as scratch,
            rasterio.open(scratch, "w", "GTiff", count=3, nodata=sources[0][0].nodata, **first, **layout) as out,
        ):
            out.colorinterp, out.descriptions = RGB, COLOURS
            out.scales = [source.scales[number - 1] for source, number in sources]
            out.offsets = [source.offsets[number - 1] for source, number in sources]
            out.update_tags(**{SOURCES: versions})
            for _, window in out.block_windows():
                values = []
                for (source, number), band in zip(sources, bands, strict=True):
                    try:
                        values.append(source.read(number, window=window))
                    except RasterioError as error:
                        raise unreadable(band.href, error.__cause__ or error) from None
                out.write(np.stack(values), window=window)
