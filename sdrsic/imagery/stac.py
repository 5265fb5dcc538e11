"""STAC items as sources of imagery, which are read where they lie.

The documents are read as plain JSON, because versions 0.9, 1.0 and 1.1 differ in little more than where an item
describes its bands.
"""

import json
import re
from collections import ChainMap, deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urljoin, urlsplit

from sdrsic.imagery.images import SUFFIXES
from sdrsic.imagery.pixels import COLOURS, colour_named, named_colours
from sdrsic.imagery.sources import Band, Source, is_url, public_name
from sdrsic.imagery.urls import fetching
from sdrsic.runtime.errors import SdrsicError, some
from sdrsic.runtime.files import read_json
from sdrsic.runtime.progress import say

JSON = (".json", ".geojson")
MAX_ITEMS = 10_000  # on the pages of one list
MALFORMED = (AttributeError, LookupError, TypeError, ValueError)

Fields = Mapping[str, Any]


class Item(NamedTuple):
    fields: Fields
    document: str  # the address from which it can be read again
    key: str  # which tells it from the other items there
    bases: tuple[str, ...]  # the addresses that its relative links may start from, the likeliest first


class Asset(NamedTuple):
    key: str
    fields: Fields  # its own, then those that it inherits from its item and collection
    bands: list[Fields]  # those that are described as this asset's

    @property
    def is_visual(self) -> bool:
        return self.key == "visual" or "visual" in self.fields.get("roles", ())


def is_stac(address: str) -> bool:
    if not is_url(address):
        return address.lower().endswith(JSON) and Path(address).is_file()
    name = urlsplit(public_name(address)).path.lower()
    if name.endswith((*JSON, *SUFFIXES)):
        return name.endswith(JSON)
    with fetching(address, {"Range": "bytes=0-0"}) as response:
        return "json" in response.headers.get("Content-Type", "")


def sources_in(address: str) -> Iterator[Source | SdrsicError]:
    """Yield a source for each item of an item, collection, catalogue or search, or else why it has none."""
    reader = _Reader()
    for item in reader.items(address):
        try:
            yield item if isinstance(item, SdrsicError) else reader.source(item)
        except SdrsicError as error:
            yield error


def item_named(address: str, key: str) -> Source:
    reader = _Reader()
    for item in reader.items(address):
        if isinstance(item, SdrsicError):
            raise item
        if key in (item.key, quote(str(item.fields["id"]), safe="")):
            return reader.source(item)
    raise SdrsicError(f"{public_name(address)} no longer lists the item {unquote(key)}. Index or caption it again.")


class _Reader:
    """A reader of the documents below one address, which fetches each of them once."""

    def __init__(self) -> None:
        self._collections: dict[str, Fields] = {}

    def _collection(self, href: str, item: Item) -> Fields:
        """Return an item's collection. Items are often copied without theirs, so its absence is only a warning."""
        address = href
        try:
            if (address := _resolve(href, item.bases)) not in self._collections:
                self._collections[address] = _load(address)[0]
        except (SdrsicError, ValueError):
            if address not in self._collections:
                say(f"Warning: the collection {public_name(address)} cannot be read, so its items inherit no bands.")
        return self._collections.setdefault(address, {})

    def items(self, address: str) -> Iterator[Item | SdrsicError]:
        waiting, seen = deque([address]), set()
        while waiting:
            address = waiting.popleft()
            if (key := address if is_url(address) else Path(address).resolve()) in seen:
                continue
            seen.add(key)
            try:
                content, base = _load(address)
                if content.get("type") == "Feature":
                    yield _item(content, address, base, alone=True)
                elif content.get("type") == "FeatureCollection":
                    yield from _pages(content, address, base)
                else:
                    waiting.extendleft(reversed(_below(content, address, base)))
            except SdrsicError as error:
                yield error
            except MALFORMED:
                name = public_name(address)
                yield SdrsicError(f"{name} is not a STAC item, collection or catalogue. Give one, or the images.")

    def source(self, item: Item) -> Source:
        """Return an item's source. Its collection is fetched from a server only if the item leaves its colours open."""
        try:
            parent = next((link["href"] for link in _links(item.fields, "collection")), None)
            is_far = parent and (is_url(parent) or is_url(item.bases[0]))
            source = _source(item, {}, stated_only=True) if is_far else None
            source = source or _source(item, self._collection(parent, item) if parent else {})
        except MALFORMED:
            name = public_name(item.document)
            raise SdrsicError(f"{name} describes the assets of {item.fields['id']} wrongly. Mend the item.") from None
        if not source:
            raise SdrsicError(
                f"The STAC item {item.fields['id']} has no bands whose common names are red, green and blue, among its "
                f"assets ({some(list(item.fields['assets']), 8)}). Give one asset's own address, with --bands."
            )
        return source


def _load(address: str, body: Any = None) -> tuple[Any, str]:
    """Return a document, and the address that it came from after any redirection."""
    if not is_url(address):
        return read_json(Path(address)), address
    with fetching(address, body=body) as response:
        content, final = response.content, response.url
    return json.loads(content), final


def _links(content: Fields, *relations: str) -> list[Fields]:
    return [link for link in content.get("links") or () if link["rel"] in relations]


def _below(catalogue: Fields, address: str, base: str) -> list[str]:
    """Return the addresses of a catalogue's items and children. An API lists a collection's items at one address."""
    if "stac_version" not in catalogue:
        raise ValueError
    lists = [link for link in _links(catalogue, "items") if "json" in link.get("type", "json")]
    if not (links := _links(catalogue, "item", "child") or lists[:1]):
        raise _no_items(address)
    return [_resolve(link["href"], (base,)) for link in links]


def _pages(page: Fields, address: str, base: str) -> Iterator[Item]:
    """Yield the items of a list and of its further pages. A saved page does not lead back to its server."""
    if not page["features"]:
        raise _no_items(address)
    count, body, seen = 0, None, {(address, "null")}
    while page["features"]:
        yield from [_item(feature, address, base, alone=False) for feature in page["features"]]
        count += len(page["features"])
        if not (links := _links(page, "next")):
            return
        link, following = links[0], _resolve(links[0]["href"], (base,))
        inherited: dict[str, Any] = (body or {}) if link.get("merge") else {}
        body = inherited | link.get("body", {}) if link.get("method") == "POST" else None
        if (request := (following, json.dumps(body))) in seen:
            return
        seen.add(request)
        if not is_url(address) and (is_url(following) or not Path(following).is_file()):
            say(f"Warning: {address} is one page of a longer list, and only its {count:,} items are read.")
            return
        if count >= MAX_ITEMS:
            raise SdrsicError(
                f"{public_name(address)} lists over {MAX_ITEMS:,} items, and only the first {count:,} are read. "
                "Narrow the search, as with its bbox and datetime parameters."
            )
        page, base = _load(following, body)


def _no_items(address: str) -> SdrsicError:
    return SdrsicError(f"{public_name(address)} lists no items. Give a search that finds some, or one that you saved.")


def _item(fields: Fields, document: str, base: str, alone: bool) -> Item:
    """Return an item with its addresses. One in a list was copied from its own, where its relative links start."""
    key = quote(str(fields["id"]), safe="")
    if not isinstance(fields["assets"], dict):
        raise ValueError
    own = [link["href"] for link in _links(fields, "self")[:1] if is_url(link["href"]) or "://" not in link["href"]]
    if alone or not own:
        bases = (base, *(href for href in own if is_url(href) and not is_url(base)))
    else:
        bases = (_resolve(own[0], (base,)), base)
    if not alone and is_url(document) and own:
        return Item(fields, bases[0], key, bases)
    if not alone and fields.get("collection"):
        key = f"{quote(fields['collection'], safe='')}:{key}"
    return Item(fields, document, key, bases)


def _resolve(href: str, bases: tuple[str, ...]) -> str:
    """Return the address that a link leads to. A server may name only other URLs, and not this machine's files."""
    if is_url(href):
        return href
    from urllib.request import url2pathname

    is_file = href.lower().startswith(("file:///", "file://localhost/"))
    paths = [url2pathname(urlsplit(href).path)] if is_file else [href, unquote(href)]
    folders = [Path(base).parent for base in bases if not is_url(base)]
    if re.match(r"[/\\]{2}|\w\w+:/", paths[0]) or (is_file and not folders):
        raise SdrsicError(
            f"{public_name(bases[-1])} names {public_name(href)!r:.200}, which is not an http(s) URL. "
            "Replace it with one."
        )
    files = [folder / path for folder in folders for path in paths]
    present = list(filter(Path.is_file, files))
    if not (present or is_file) and (urls := list(filter(is_url, bases))):
        return urljoin(urls[0], href)
    file = (present or files)[0]
    return str(file.parent.resolve() / file.name)


def _source(item: Item, collection: Fields, stated_only: bool = False) -> Source | None:
    """Prefer one asset with all three colours, then one asset for each, and then whatever the files themselves say."""
    properties = ChainMap(item.fields.get("properties") or {}, collection.get("properties") or {})
    shared = _own_bands(properties, []) or _own_bands(collection.get("summaries") or {}, [])
    assets = []
    for key, own in item.fields["assets"].items():
        fields = ChainMap(own, (collection.get("item_assets") or {}).get(key, {}))
        bands = _own_bands(fields, shared)
        namesakes = [band for band in shared if key in (band.get("name"), _common_name(band))]
        if len(bands) < 2 and namesakes:
            bands = [{**namesakes[0], **(bands or [{}])[0]}]
        if _is_raster(fields):
            assets.append(Asset(key, ChainMap(*fields.maps, properties), bands))
    assets.sort(key=lambda asset: not asset.is_visual)
    full = [asset for asset in assets if "overview" not in asset.fields.get("roles", ())]

    for asset in full:
        if asset.is_visual or set(COLOURS) <= set(map(_colour, asset.bands)):
            return _from_asset(item, asset, shared)
    if chosen := _separate_colours(full):
        trio = tuple(_band(item, asset, number, name) for name, (asset, number) in zip(COLOURS, chosen, strict=True))
        return _described(item, chosen[0][0], trio)
    others = (_from_asset(item, asset, shared) for asset in assets if asset in full or asset.is_visual)
    return None if stated_only else next(filter(None, others), None)


def _is_raster(asset: Fields) -> bool:
    if "thumbnail" in asset.get("roles", ()):
        return False
    return (asset.get("type") or "").startswith("image/") or urlsplit(asset["href"]).path.lower().endswith(SUFFIXES)


def _own_bands(fields: Fields, shared: list[Fields]) -> list[Fields]:
    """Merge the lists in which STAC describes bands. In version 0.9, an asset gives their places in its item's list."""
    merged: list[dict[str, Any]] = []
    for name in ("raster:bands", "eo:bands", "bands"):
        for place, band in enumerate(fields.get(name) or ()):
            if place == len(merged):
                merged.append({})
            merged[place] |= (shared[band] if shared else {}) if isinstance(band, int) else band
    return list(merged)


def _common_name(band: Fields) -> str | None:
    return band.get("eo:common_name") or band.get("common_name")


def _colour(band: Fields) -> str | None:
    texts = [_common_name(band)] if _common_name(band) else [band.get("name"), band.get("description")]
    return next(filter(None, (colour_named(str(text)) for text in texts if text)), None)


def _separate_colours(assets: list[Asset]) -> list[tuple[Asset, int]] | None:
    """Return the first asset, and the band in it, that has each of red, green and blue."""
    offers: dict[str | None, tuple[Asset, int]] = {}
    for asset in assets:
        for number, band in enumerate(asset.bands or [{}], 1):
            by_asset = {"common_name": _common_name(asset.fields), "name": asset.key}
            guessed = len(asset.bands) < 2 and not _common_name(band)
            offers.setdefault(_colour(band) or (_colour(by_asset) if guessed else None), (asset, number))
    if set(COLOURS) <= offers.keys():
        return [offers[colour] for colour in COLOURS]
    by_sensor = named_colours([asset.key for asset in assets])
    return [(assets[number - 1], 1) for number in by_sensor] if by_sensor else None


def _from_asset(item: Item, asset: Asset, shared: list[Fields]) -> Source | None:
    """Return the asset under its own name if the item adds nothing to its file, and None if it is no picture."""
    from sdrsic.imagery.rasters import open_raster

    plain = Source(_address(item, asset), date=_date(asset))
    with open_raster(plain) as raster:
        count, own, dataset = raster.dataset.count, raster.bands.colours, raster.dataset
        if count != raster.bands.count:  # it has a palette
            return plain if asset.is_visual else None
        if len(shared) == count and not asset.is_visual and not any(map(_colour, asset.bands)):
            asset = asset._replace(bands=_own_bands({"raster:bands": shared, "bands": asset.bands}, []))
        if count < 3 and not (asset.is_visual or "pan" in map(_common_name, asset.bands)):
            return None
        stated = list(map(_colour, asset.bands))
        colours = tuple(stated.index(name) + 1 for name in COLOURS) if set(COLOURS) <= set(stated) else own
        colours = colours or ((1, 2, 3) if asset.is_visual and count > 2 else ())
        names = dict(zip(colours, COLOURS, strict=True)) if len(colours) == 3 else {}
        bands = tuple(_band(item, asset, n, names.get(n, f"band {n}")) for n in range(1, max((count, *colours)) + 1))
        source = _described(item, asset, bands)
        adds = (
            colours != (own or ()),
            dataset.nodata is None and any(band.nodata is not None for band in bands),
            (*set(dataset.scales), *set(dataset.offsets)) == (1, 0)
            and any(band.scale not in (None, 1) or band.offset for band in bands),
            source.crs and not raster.crs,
            source.transform and raster.transform.is_identity,
        )
    return source if any(adds) else plain


def _described(item: Item, asset: Asset, bands: tuple[Band, ...]) -> Source:
    fields, epsg = asset.fields, asset.fields.get("proj:epsg") or asset.fields.get("eo:epsg")
    crs = fields.get("proj:code") or (epsg and f"EPSG:{epsg}") or fields.get("proj:wkt2")
    if crs and not re.fullmatch(r"(?!file)\w+:\w+|[A-Z_]+\[.*\]\s*", crs, re.DOTALL):  # GDAL would fetch a URL
        raise ValueError
    transform = tuple(map(float, (fields.get("proj:transform") or ())[:6]))
    if len(transform) not in (0, 6):
        raise ValueError
    return Source(f"{item.document}#{item.key}", bands, _date(asset), crs or None, transform or None)


def _band(item: Item, asset: Asset, number: int, name: str) -> Band:
    fields = ChainMap[str, Any](dict(asset.bands[number - 1]) if number <= len(asset.bands) else {}, dict(asset.fields))
    values = (fields.get(key, fields.get(f"raster:{key}")) for key in ("nodata", "scale", "offset"))
    return Band(_address(item, asset), number, name, *(None if value is None else float(value) for value in values))


def _address(item: Item, asset: Asset) -> str:
    """Return the asset's address. One in a bucket, such as s3://, is read from its http(s) alternate."""
    href = asset.fields["href"]
    alternates = [other["href"] for other in asset.fields.get("alternate", {}).values() if is_url(other["href"])]
    in_bucket = "://" in href and not (is_url(href) or href.lower().startswith("file:"))
    return _resolve(alternates[0] if in_bucket and alternates else href, item.bases)


def _date(asset: Asset) -> str | None:
    day = re.match(r"\d{4}-\d\d-\d\d", asset.fields.get("datetime") or asset.fields.get("start_datetime") or "")
    return day[0] if day else None
