"""The public datasets and corpora: their addresses, checksums and terms of use, and how each is fetched."""

import os
import shutil
import sys
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pooch
import requests
from huggingface_hub import hf_hub_url

from sdrsic.data.unpacking import unpack_flickr8k, unpack_headlines, unpack_rsicd, unpack_sydney, unpack_ucm
from sdrsic.imagery.urls import without_secrets
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import PARTIAL, exclusive
from sdrsic.runtime.progress import say

STORE = "files"  # the published files, laid out as a mirror is
RECEIPT = "SDRSIC_DOWNLOAD"  # holds the terms, and tells a finished folder from one of the user's
TIMEOUT = 30.0  # seconds of silence
RETRIES = 4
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
        """Return why ``copy`` is not this file, or None if it is."""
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
    unpack: Callable[[list[Path], Path], None]  # gets the files in the order above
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
            f"The mirror {without_secrets(text)} is neither a folder nor an http:// or https:// address. "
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
        scratch = folder.with_name(f".{folder.name}{PARTIAL}")
        shutil.rmtree(scratch, ignore_errors=True)  # left by a run that was killed
        scratch.mkdir()
        try:
            download.unpack(files, scratch)
            (scratch / RECEIPT).write_text(f"{download.terms}\n", encoding="utf-8")
            scratch.rename(folder)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    return folder


def _gather(download: Download, store: Path, mirror: Mirror) -> list[Path]:
    """Return a checked copy of each file, in order. The files of a mirror that is a folder are read in place."""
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
            if failure := _fetch(url, remote, path):
                advice = _by_hand(download, store, mirror)
                raise SdrsicError(without_secrets(f"Cannot download {url} because {failure}.\n{advice}"))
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
            *(f"  {url}" for url in missing),
            f"If you have the data unpacked already, use `sdrsic add {add} PATH`.",
        ]
    )


def _fetch(url: str, remote: Remote, target: Path) -> str | None:
    """Download and check a file, which takes its name only once it is whole. Return why that failed, if it did."""
    say(f"Downloading {remote.name}")
    pooch.get_logger().setLevel("WARNING")
    options = {"timeout": TIMEOUT, "headers": {"Accept-Encoding": "identity"}, "hooks": {"response": _keep_encoded}}
    store = pooch.Pooch(target.parent, "", {target.name: remote.checksum}, {target.name: url}, retry_if_failed=RETRIES)
    try:
        store.fetch(target.name, downloader=pooch.HTTPDownloader(sys.stderr.isatty(), CHUNK, **options))
    except requests.HTTPError as error:
        return f"the server answered with status {error.response.status_code}"
    except requests.RequestException as error:  # its own text can quote the address with its password
        return f"the connection failed ({type(error).__name__})"
    except ValueError:
        return f"what the server sent does not have the checksum {remote.checksum}"
    if remote.checksum is None and not zipfile.is_zipfile(target):
        target.unlink()
        return "what the server sent is not a whole ZIP archive"
    return None


def _keep_encoded(response: requests.Response, **_: Any) -> None:
    """Some servers label a .gz file as an encoding, but its checksum is that of the compressed file."""
    response.raw.headers.discard("Content-Encoding")
