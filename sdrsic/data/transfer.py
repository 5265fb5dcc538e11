"""A published file, and how to tell that a copy is the right one."""

import hashlib
import re
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path

import requests
import urllib3
from rich.filesize import decimal

from sdrsic.runtime.progress import progress, say

MAX_BYTES = 4 << 30  # for one file, and for what a download unpacks to; Flickr8k, the largest, takes 1.1 GB


@dataclass(frozen=True)
class Remote:
    url: str
    checksum: str | None  # as in `sha256:HEX`; only a ZIP archive, which has checks of its own, may lack one

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    def fault(self, copy: Path) -> str | None:
        """Why ``copy`` is not this file, or None if it is."""
        if self.checksum is None:
            return None if zipfile.is_zipfile(copy) else "it is not a whole ZIP archive"
        algorithm, _, expected = self.checksum.partition(":")
        with copy.open("rb") as file:
            found = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest()
        return None if found == expected else f"its {algorithm} is {found}, not {expected}"


# One file over HTTP, with retries. It takes its name only once it is whole and checked.

WAITS = (1.0, 2.0, 4.0, 8.0)  # seconds before each retry
LONGEST_WAIT = 60.0  # that a server may ask for
TIMEOUT = 30.0  # seconds of silence
CHUNK = 1 << 16


class TransferError(Exception):
    """The file could not be had. The message is the reason alone."""


class _PassingError(TransferError):
    """Another try may do better."""

    def __init__(self, reason: str, wait: float = 0.0) -> None:
        super().__init__(reason)
        self.wait = wait


def transfer(url: str, remote: Remote, target: Path) -> None:
    """Fetch ``remote`` from ``url``, carrying on from whatever an earlier try or run has left."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.partial")
    waits, furthest = iter(WAITS), _size(partial)
    while True:
        try:
            _try_once(url, remote, partial)
            break
        except _PassingError as error:
            if _size(partial) > furthest:  # only tries that get nowhere count, so a large file survives a poor line
                waits, furthest = iter(WAITS), _size(partial)
            if (wait := next(waits, None)) is None:
                raise
            wait = max(wait, error.wait)
            say(f"{remote.name}: {error}; trying again in {wait:g} s")
            time.sleep(wait)
    if target.exists():
        raise TransferError(f"another program wrote {target} meanwhile")
    partial.rename(target)


def _try_once(url: str, remote: Remote, partial: Path) -> None:
    try:
        resumed = _receive(url, remote.name, partial)
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        raise _explain(error) from None
    if fault := remote.fault(partial):
        partial.unlink()
        if resumed:
            raise _PassingError("the part kept from before does not fit the rest")
        raise TransferError(f"what the server sent was discarded, since {fault}")


def _receive(url: str, name: str, partial: Path) -> bool:
    """Write the server's answer. Returns whether earlier bytes were kept."""
    start = _size(partial)
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT) as response:
        if start and response.status_code == requests.codes.range_not_satisfiable:  # nothing was left to fetch
            return True
        _require_success(response)
        if response.status_code != requests.codes.partial_content:
            start = 0
        length = _number(response, "Content-Length")
        size = f", {decimal(start + length)}" if length else ""
        say(f"Resuming {name}{size}, from {decimal(start)}" if start else f"Downloading {name}{size}")

        with partial.open("ab" if start else "wb") as file, progress(name, length) as advance:
            # Not decoded: some servers label a .gz file as an encoding, and the checksum is that of the file.
            for chunk in response.raw.stream(CHUNK, decode_content=False):
                if max(start + length, file.tell() + len(chunk)) > MAX_BYTES:
                    partial.unlink()
                    raise TransferError(f"the server's file is over {decimal(MAX_BYTES)}, so it is not the right one")
                file.write(chunk)
                advance(len(chunk))
    return start > 0


def _require_success(response: requests.Response) -> None:
    status, codes = response.status_code, requests.codes
    if status in (codes.ok, codes.partial_content):
        return
    reason = f"the server answered with status {status}"
    if status in (codes.request_timeout, codes.too_many_requests) or status >= codes.server_error:
        raise _PassingError(reason, min(_number(response, "Retry-After"), LONGEST_WAIT))
    raise TransferError(reason)


def _explain(error: Exception) -> TransferError:
    """In plain words. The libraries' own are long, and can quote an address with its password."""
    match error:
        case requests.exceptions.SSLError() if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return TransferError("the server's certificate is not trusted (REQUESTS_CA_BUNDLE names those that are)")
        case requests.exceptions.ProxyError():
            return _PassingError("the proxy gave no connection")
        case requests.Timeout() | urllib3.exceptions.TimeoutError():
            return _PassingError(f"no answer came for {TIMEOUT:g} s")
        case requests.ConnectionError():
            system = re.search(r"\[Errno -?\d+\] ([\w ,]+)", str(error))
            return _PassingError("the server cannot be reached" + (f" ({system[1]})" if system else ""))
        case requests.TooManyRedirects():
            return TransferError("the server redirects without end")
        case ValueError():
            return TransferError("the address is not valid")
    return _PassingError("the connection broke")


def _number(response: requests.Response, header: str) -> int:
    text = response.headers.get(header, "")
    return int(text) if text.isdecimal() else 0


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
