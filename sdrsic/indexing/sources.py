"""From the paths that `index` is given to the files that it reads, and how it knows that one has changed."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import requests

from sdrsic.imagery.images import SUFFIXES
from sdrsic.imagery.sources import TAGS, beside, is_url
from sdrsic.inference.batch import stamp
from sdrsic.inference.inputs import images_at
from sdrsic.runtime.errors import SdrsicError

TIMEOUT = 30, 60  # seconds to connect, and of silence
JSON = (".json", ".geojson")
PLACING_TAGS = re.compile(rb"<(?:GeoTransform|SRS)\b.*?</", re.DOTALL)  # a viewer adds others, which change nothing


def absolute(given: str) -> str:
    """One name however it is spelt. A link to a file stays a link, as the files that place it lie beside that."""
    if is_url(given):
        return given
    path = Path(given)
    return str(path.resolve() if path.is_dir() else path.parent.resolve() / path.name)


def is_stac(given: str) -> bool:
    if not is_url(given):
        return given.lower().endswith(JSON) and Path(given).is_file()
    name = urlsplit(given).path.lower()
    if name.endswith((*JSON, *SUFFIXES)):
        return name.endswith(JSON)
    return "json" in _headers(given).get("Content-Type", "")


def files_at(given: str, copies: Path) -> list[str]:
    """Without the index's own copies, should it lie in the folder."""
    own = copies.resolve()
    return [image for image in images_at(given) if is_url(image) or not Path(image).is_relative_to(own)]


def version_of(image: str) -> str:
    """By size and time, or by what a server says of them, and by the files that put it on the map."""
    if is_url(image):
        told = _headers(image)
        size = told.get("Content-Range", "").rpartition("/")[2] or told.get("Content-Length")
        facts: object = size, told.get("ETag") or told.get("Last-Modified")
    else:
        path = Path(image)
        endings = [f"{path.suffix[:2]}{path.suffix[-1:]}w", f"{path.suffix}w", ".wld", ".prj"]
        placing = beside(path.with_suffix(""), *map(str.lower, endings), *map(str.upper, endings))
        tags = [found for file in beside(path, TAGS) for found in PLACING_TAGS.findall(file.read_bytes())]
        facts = stamp(image)[1:], [file.read_bytes() for file in placing], tags
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


@contextmanager
def fetching(url: str, headers: Mapping[str, str] | None = None) -> Iterator[requests.Response]:
    try:
        with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT) as response:
            if not response.ok:
                raise SdrsicError(f"{url} cannot be read (HTTP {response.status_code}). Check the address.")
            yield response
    except requests.RequestException as error:
        raise SdrsicError(f"{url} cannot be read ({type(error).__name__}). Check the address.") from None


def _headers(url: str) -> Mapping[str, str]:
    """Of a request for one byte, since a signed URL allows no HEAD."""
    with fetching(url, {"Range": "bytes=0-0"}) as response:
        return response.headers
