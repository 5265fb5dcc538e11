"""Asking a server for a file, and keeping its password and signature out of every name and message."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.progress import wording

if TYPE_CHECKING:
    from requests import Response

SILENCE = 10  # seconds without an answer, after which a request is given up. A tile may wait for four requests.
RETRIES, PAUSE = 3, 1.0  # how often a busy server is asked again, and the first pause in seconds, which then doubles
BUSY = (429, 500, 502, 503, 504)
START = 1 << 14  # the bytes of a file that are fetched to tell whether it has changed

# The second form finds a password with an unescaped slash, question mark or hash.
USER = re.compile(r"(?<=://)(?:[^/?#\s]*@|[^/?#:\[\s]*:(?!\d+(?:[/?#\s]|$))[^@]*@)")
QUERY = re.compile(r"\?([^\s#=]+=[^\s#]*?)(?=['\"),.:]*(?:[\s#]|$))")
SECRET = re.compile(
    r"x-(amz|goog|oss|ms)-.*|.*(token|secret|signature|credential|passw|session|accessid|accesskey|api.?key).*"
    r"|(.*[-_])?(sig|sign|key|auth|authorization|pass|pwd|jwt|hmac)|expires?|expiry|policy|key-?(pair-id|name)|hdnts",
    re.IGNORECASE,
)
# These short names belong to a signature only when they come with one, as in Azure's and nginx's.
WITH_SECRET = re.compile(r"s[vetprsi]|s(pr|rt|ip|dd|es|cid|[aku]oid|ktid|k[tesv])|rsc[cdelt]|exp|md5", re.IGNORECASE)
FILE_NAME = re.compile(r".*\.(tiff?|jp2|jpe?g|png|webp|json)", re.IGNORECASE)


class Unreachable(SdrsicError):
    """A server has stalled or keeps refusing, so it is pointless to ask it for the rest of the file."""


def without_secrets(text: str) -> str:
    """Remove the user, password and signature from each URL in the text. A query that selects the file is kept."""
    return QUERY.sub(_public_query, USER.sub("", text))


def _public_query(query: re.Match[str]) -> str:
    pairs = [pair.partition("=") for pair in query[1].split("&")]
    kept = [pair for pair in pairs if not SECRET.fullmatch(unquote(pair[0])) or FILE_NAME.fullmatch(pair[2])]
    if len(kept) < len(pairs):
        kept = [pair for pair in kept if not WITH_SECRET.fullmatch(pair[0])]
    return "?" * bool(kept) + "&".join(name + equals + _public_value(value) for name, equals, value in kept)


def _public_value(value: str) -> str:
    """Clean a value that is itself a URL, as a proxy or a tile server takes one."""
    public = without_secrets(plain := unquote(value))
    return value if public == plain else quote(public, safe="")


@contextmanager
def fetching(url: str, headers: dict[str, str] | None = None, body: Any = None) -> Iterator["Response"]:
    """Yield the server's answer, unread. A ``body`` is posted as JSON. A busy server is asked again."""
    import requests
    from urllib3.exceptions import TimeoutError as Timeout
    from urllib3.util import Retry

    retry = Retry(
        RETRIES,
        connect=0,
        read=False,
        allowed_methods=None,
        status_forcelist=BUSY,
        backoff_factor=PAUSE,
        raise_on_status=False,
        respect_retry_after_header=False,  # which may ask for hours
    )
    try:
        with requests.Session() as session:
            for scheme in ("http://", "https://"):
                session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry))
            method = "GET" if body is None else "POST"
            with session.request(method, url, headers=headers, json=body, stream=True, timeout=SILENCE) as response:
                if not response.ok:
                    raise refused(url, response.status_code)
                yield response
    except (requests.RequestException, ValueError) as error:
        if isinstance(error, requests.Timeout) or any(isinstance(cause, Timeout) for cause in error.args):
            raise stalled(url) from None
        name = without_secrets(url)
        raise Unreachable(f"{name} cannot be read ({type(error).__name__}). Check the address.") from None


def remote_version(url: str) -> str:
    """Return a text that changes with the file. It asks for a range, because a signed URL allows no HEAD request."""
    with fetching(url, {"Range": f"bytes=0-{START - 1}", "Accept-Encoding": "identity"}) as response:
        told = response.headers
        size = told.get("Content-Range", "").rpartition("/")[2] or told.get("Content-Length")
        start = hashlib.sha256(next(response.iter_content(START), b"")).hexdigest()
    return f"{without_secrets(url)} {size} {told.get('ETag') or told.get('Last-Modified')} {start}"


def check_server(url: str) -> None:
    """Raise Unreachable, with the cause, unless the server sends the file's first and last byte."""
    with fetching(url, {"Range": "bytes=0-0"}) as response:
        size = response.headers.get("Content-Range", "").rpartition("/")[2]
    if size.isdecimal():
        with fetching(url, {"Range": f"bytes={int(size) - 1}-{int(size) - 1}"}):
            pass


def refused(url: str, status: int) -> Unreachable:
    if status in BUSY:
        fix = wording(f"Its server was still busy or down after {RETRIES} more tries. Run this again later")
    elif status in (401, 403):
        fix = wording("Check the address, and give it with its password or a fresh signature, which are never stored")
    else:
        fix = wording("Check the address")
    return Unreachable(wording(f"{without_secrets(url)} cannot be read (HTTP {status}). {fix}."))


def stalled(url: str) -> Unreachable:
    cause = wording(f"its server stalled, and sent nothing for {SILENCE} seconds")
    return Unreachable(wording(f"{without_secrets(url)} cannot be read: {cause}. Run this again later."))
