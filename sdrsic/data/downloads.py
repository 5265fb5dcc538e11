"""The public datasets and corpora: their addresses, checksums and terms of use, and how each is fetched."""

import os
import re
import shutil
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pooch
import requests
import urllib3
from huggingface_hub import hf_hub_url
from requests.adapters import HTTPAdapter
from rich.filesize import decimal

from sdrsic.data.unpacking import (
    MAX_BYTES,
    Output,
    unpack_flickr8k,
    unpack_headlines,
    unpack_rsicd,
    unpack_sydney,
    unpack_ucm,
)
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import exclusive
from sdrsic.runtime.progress import progress, say

STORE = "files"  # the published files, laid out as a mirror is
RECEIPT = "SDRSIC_DOWNLOAD"  # holds the terms, and tells a finished folder from one of the user's
TIMEOUT = 30.0  # seconds of silence
RETRIES = 4
LONGEST_WAIT = 60  # seconds that a server may ask for
PASSING = (408, 429, *range(500, 600))  # statuses after which another try may do better
CHUNK = 1 << 16  # bytes

Mirror = str | Path | None  # an address or a folder, either holding NAME/FILE


@dataclass(frozen=True)
class Remote:
    """A published file."""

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
        found = pooch.file_hash(str(copy), algorithm)
        return None if found == expected else f"its {algorithm} is {found}, not {expected}"


@dataclass(frozen=True)
class Download:
    name: str
    terms: str
    files: tuple[Remote, ...]
    unpack: Callable[[list[Path], Output], None]  # gets the files in the order above
    corpus: str | None = None  # its name in the grid, if it is a headline corpus


def _hub(repository: str, revision: str, checksums: dict[str, str | None]) -> tuple[Remote, ...]:
    return tuple(
        Remote(hf_hub_url(repository, path, repo_type="dataset", revision=revision), digest and f"sha256:{digest}")
        for path, digest in checksums.items()
    )


UCM = _hub(
    "caglarmert/UCM-captions",
    "393e3704f8b004c6878407280e24e3e09632005b",
    {
        "data/train-00000-of-00001.parquet": "bb9884ae4a0aadeaf3a244f7ef4d7f290544415b7b085d7e07020584d3242fca",
        "data/validation-00000-of-00001.parquet": "331019cc6bdb1288c466da204bfeef80edabec0f7d120de48894056b736adc45",
        "data/test-00000-of-00001.parquet": "2bfc7b1c1d38fdfc6b6c6b8b8435c570b6b3b39e678855e5281e32c7b1822da9",
    },
)
RSICD_CAPTIONS = Remote(
    "https://raw.githubusercontent.com/201528014227051/RSICD_optimal/"
    "fc33b4555e4baa4d2f05ff0449479c89da2eeac2/dataset_rsicd.json",
    "sha256:5e342037d469d074711676bdb9c02b6942a624530b1959d24d2734e68af9cede",
)
RSICD_IMAGES = _hub(
    "arampacha/rsicd",
    "820466c8716e3ccdacde5cb2eb15a2f0f11ccdfe",
    {
        "data/train-00000-of-00001.parquet": "637ce48273746c9a9bc7ea65f84bdcc0173257243f5ab6ae3258e013b58f8310",
        "data/valid-00000-of-00001.parquet": "06ef6d6a455a0c80667e93e490a0e9603ded172c45106c67bcaa4997fa865b91",
        "data/test-00000-of-00001.parquet": "e707fd90b59fe22a9a222d48b969226715f3eccf78e2b0f382f0a5565a98acda",
    },
)
SYDNEY = _hub("isaaccorley/Sydney-Captions", "4b357e804147b78f6daf2deaed77260c53441bb5", {"Sydney_captions.zip": None})
FLICKR8K_AT = "https://github.com/jbrownlee/Datasets/releases/download/Flickr8k/"
FLICKR8K = {
    "Flickr8k_text.zip": "bf6c1abcb8e4a833b7f922104de18627",
    "Flickr8k_Dataset.zip": "f18a1e2920de5bd84dae7cf08ec78978",
}
HEADLINES_AT = "https://github.com/google-research-datasets/sentence-compression/raw/master/data/"
HEADLINES = {
    "comp-data.eval.json.gz": "a8d01880fb889a95ab3918b1036b4056da760fb173bfbe9c9a68707d0a44196f",
    "sent-comp.train01.json.gz": "248095421694290bb92a2c28e05ffdb7e5e6bd7afcf8838b1167cea6006d5e33",
    "sent-comp.train02.json.gz": "2bd1785627feb5425a6c45fc2730f2be09bf38aceff6fd30bbb59f83a8f68f90",
    "sent-comp.train03.json.gz": "d7c673d5de5488384dda8e6bf93f304646f876bed803f757106b1dbb7d036684",
    "sent-comp.train04.json.gz": "7f8c47ce6a8d635f4af1f9900187fa9122baf4a0fa7294a3042b8980031c8920",
    "sent-comp.train05.json.gz": "35b6ab7d8643960bd274ae101d4bfabefbe60f7457a4befb2640c5ae97c690b4",
    "sent-comp.train06.json.gz": "109a9a081f08a36abefb1e9c52ab69236d450e6715ecba2b97d08ec7d687e54c",
    "sent-comp.train07.json.gz": "5e92b30b2c4689ef672d950bef57ef1af32a1d4e1a57b7024978fefd0d3f0149",
    "sent-comp.train08.json.gz": "052e21b8a0ae3a12fc01d7a7463762e316bacc17ebdff4406ed1f7675d16daf8",
    "sent-comp.train09.json.gz": "63722d8501736c50a72bb8e4449a738bff9f7103f35112879685df38c715c5ec",
    "sent-comp.train10.json.gz": "a13dc4fb356db0080795facc5ef8e944f4b31bdd79899b439e55a7cfea3b40ef",
}
NO_LICENCE = "No licence is stated, so ask the authors before you redistribute it or use it commercially."

DOWNLOADS = (
    Download(
        "ucm",
        "UCM-Captions: captions by Qu et al. 2016, on the UC Merced images of Yang and Newsam 2010. "
        "The images come from the USGS and are in the public domain. Cite both papers.",
        UCM,
        unpack_ucm,
    ),
    Download("rsicd", f"RSICD, by Lu et al. 2018. {NO_LICENCE}", (RSICD_CAPTIONS, *RSICD_IMAGES), unpack_rsicd),
    Download("sydney", f"Sydney-Captions, by Qu et al. 2016. {NO_LICENCE}", SYDNEY, unpack_sydney),
    Download(
        "flickr8k",
        "Flickr8k, by Hodosh, Young and Hockenmaier 2013. For research use only. Cite their paper.",
        tuple(Remote(FLICKR8K_AT + name, f"md5:{digest}") for name, digest in FLICKR8K.items()),
        unpack_flickr8k,
    ),
    Download(
        "headlines",
        f"Google's sentence compression set, by Filippova and Altun 2013. {NO_LICENCE}",
        tuple(Remote(HEADLINES_AT + name, f"sha256:{digest}") for name, digest in HEADLINES.items()),
        unpack_headlines,
        corpus="news",
    ),
)
CATALOGUE = {download.name: download for download in DOWNLOADS}


def find_download(name: str) -> Download:
    if name not in CATALOGUE:
        raise SdrsicError(f"There is no download called {name!r}. Choose one of: {', '.join(CATALOGUE)}.")
    return CATALOGUE[name]


def parse_mirror(given: str | os.PathLike[str] | None) -> Mirror:
    if not (text := os.fspath(given or "")):
        return None
    if text.lower().startswith(("http://", "https://")):
        return text.rstrip("/")
    if not (folder := Path(text).expanduser()).is_dir():
        raise SdrsicError(
            f"The mirror {_shown(text)} is neither a folder nor an http:// or https:// address. "
            "Correct --mirror or SDRSIC_MIRROR."
        )
    return folder


def fetch_and_unpack(download: Download, root: Path, mirror: Mirror) -> Path:
    """Fetch and unpack under ``root``, unless that is done already. The folder appears whole or not at all."""
    say(f"Terms of use: {download.terms}")
    folder = root / download.name
    if (folder / RECEIPT).is_file():
        say(f"{folder} is already there, so nothing is downloaded.")
        return folder
    if root.exists() and not root.is_dir():
        raise SdrsicError(f"{root} is not a folder. Give --to another place.")

    lock = root / f".{download.name}.lock"
    with exclusive(lock, f"Another `sdrsic download` holds {lock}. Wait for it to end."):
        if folder.is_symlink() or folder.exists():
            raise SdrsicError(
                f"{folder} already exists, and `sdrsic download` did not make it. "
                "Move it away, give --to another folder, or use it as it is with `sdrsic add`."
            )
        files = _gather(download, root / STORE, mirror)
        say(f"Unpacking into {folder}")
        with _staged(folder) as scratch:
            output = Output(scratch, sum(file.stat().st_size for file in files))
            download.unpack(files, output)
            (scratch / RECEIPT).write_text(f"{download.terms}\n", encoding="utf-8")
    return folder


@contextmanager
def _staged(folder: Path) -> Iterator[Path]:
    """Yield a free path that becomes ``folder`` only if the block succeeds."""
    scratch = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(scratch, ignore_errors=True)  # left by a run that was killed
    try:
        yield scratch
        scratch.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _gather(download: Download, store: Path, mirror: Mirror) -> list[Path]:
    """A checked copy of each file, in order. Those of a mirror that is a folder are read where they lie."""
    paths = []
    for remote in download.files:
        if remote.checksum is None:
            say(f"No checksum is known for {remote.name}: damage will be noticed, but not a change made on purpose.")
        if path := _at_hand(download, remote, store, mirror):
            if fault := remote.fault(path):
                raise SdrsicError(f"{path} is not the published file: {fault}. Move it away and run the command again.")
            say(f"Using {path}")
        elif isinstance(mirror, Path):
            raise SdrsicError(
                f"{mirror / download.name / remote.name} does not exist.\n{_by_hand(download, store, mirror)}"
            )
        else:
            path = store / download.name / remote.name
            url = f"{mirror}/{download.name}/{remote.name}" if mirror else remote.url
            try:
                _fetch(url, remote, path)
            except (SdrsicError, ValueError) as error:  # to pooch, a wrong checksum is a ValueError
                advice = _by_hand(download, store, mirror)
                raise SdrsicError(f"Cannot download {_shown(url)}: {str(error).removesuffix('.')}.\n{advice}") from None
        paths.append(path)
    return paths


def _at_hand(download: Download, remote: Remote, store: Path, mirror: Mirror) -> Path | None:
    copies = (root / download.name / remote.name for root in (store, mirror) if isinstance(root, Path))
    return next((copy for copy in copies if copy.exists()), None)


def _by_hand(download: Download, store: Path, mirror: Mirror) -> str:
    missing = [remote.url for remote in download.files if not _at_hand(download, remote, store, mirror)]
    add = f"--corpus {download.corpus}" if download.corpus else download.name
    return "\n".join(
        [
            f"Run the command again to carry on, or with {'another ' if mirror else ''}--mirror. "
            f"Or first save these files in {store / download.name} yourself:",
            *(f"  {_shown(url)}" for url in missing),
            f"If you have the data unpacked already, use `sdrsic add {add} PATH`.",
        ]
    )


def _shown(url: str) -> str:
    """Without a user and password."""
    return re.sub(r"//.*@", "//", url, count=1)


def _fetch(url: str, remote: Remote, target: Path) -> None:
    """Carry on from whatever an earlier run has left. The file takes its name once it is whole and checked."""
    partial = target.with_name(f".{target.name}.partial")

    def resume(_: str, scratch: Any, __: object) -> None:
        while not _receive(url, remote.name, partial):
            say(f"{remote.name}: the connection broke; trying again")
        partial.replace(scratch)
        if remote.checksum is None and (fault := remote.fault(Path(scratch))):
            raise ValueError(f"what the server sent was discarded, since {fault}")

    pooch.get_logger().setLevel("WARNING")
    # What was left may belong to another file, so a wrong checksum earns one more try, from the start.
    store = pooch.Pooch(target.parent, "", {target.name: remote.checksum}, retry_if_failed=int(partial.exists()))
    store.fetch(target.name, downloader=resume)


def _receive(url: str, name: str, partial: Path) -> bool:
    """Ask for the bytes that ``partial`` lacks. Returns False if the connection broke after bringing some."""
    had = _size(partial)
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={had}-"} if had else {})
    try:
        with _session() as session, session.get(url, headers=headers, stream=True, timeout=TIMEOUT) as response:
            if had and response.status_code == requests.codes.range_not_satisfiable:  # nothing was left to fetch
                return True
            if not response.ok:
                raise SdrsicError(f"the server answered with status {response.status_code}")
            start = had if response.status_code == requests.codes.partial_content else 0
            length = response.raw.length_remaining or 0
            size = f", {decimal(start + length)}" if length else ""
            say(f"Resuming {name}{size}, from {decimal(start)}" if start else f"Downloading {name}{size}")
            with partial.open("ab" if start else "wb") as file, progress(name, length) as advance:
                # Not decoded: some servers label a .gz file as an encoding, and the checksum is that of the file.
                for chunk in response.raw.stream(CHUNK, decode_content=False):
                    if max(start + length, file.tell() + len(chunk)) > MAX_BYTES:
                        partial.unlink()
                        raise SdrsicError(f"the server's file is over {decimal(MAX_BYTES)}, so it is not the right one")
                    advance(file.write(chunk))
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        if _size(partial) > had:
            return False
        raise SdrsicError(_reason(error)) from None
    return True


class _AnnouncedRetry(urllib3.Retry):
    def sleep(self, response: urllib3.BaseHTTPResponse | None = None) -> None:
        say(f"The server {f'answered with status {response.status}' if response else 'gave no answer'}; trying again")
        super().sleep(response)


def _session() -> requests.Session:
    retry = _AnnouncedRetry(
        RETRIES, backoff_factor=1, status_forcelist=PASSING, raise_on_status=False, retry_after_max=LONGEST_WAIT
    )
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry))
    return session


def _reason(error: BaseException) -> str:
    """The first cause. The libraries' accounts of it are long, and can quote an address with its password."""
    if isinstance(error, requests.exceptions.InvalidURL | urllib3.exceptions.LocationValueError):
        return "the address is not valid"
    while cause := error.__cause__ or error.__context__:
        error = cause
    return f"the connection failed ({getattr(error, 'strerror', None) or error})"


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
