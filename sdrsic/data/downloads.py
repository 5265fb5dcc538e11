"""What can be downloaded: addresses, checksums and terms of use."""

import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import hf_hub_url

from sdrsic.data.transfer import Remote, TransferError, transfer
from sdrsic.data.unpacking import Output, unpack_flickr8k, unpack_headlines, unpack_rsicd, unpack_sydney, unpack_ucm
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import exclusive
from sdrsic.runtime.progress import say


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


# A checked copy of each of a download's files: one at hand, or one from the mirror or the publisher.

Mirror = str | Path | None  # an address or a folder, either holding NAME/FILE


def parse_mirror(text: str | None) -> Mirror:
    if not text:
        return None
    if text.lower().startswith(("http://", "https://")):
        return text.rstrip("/")
    if not (folder := Path(text).expanduser()).is_dir():
        raise SdrsicError(
            f"The mirror {_shown(text)} is neither a folder nor an http:// or https:// address. "
            "Correct --mirror or SDRSIC_MIRROR."
        )
    return folder


def gather(download: Download, store: Path, mirror: Mirror) -> list[Path]:
    """The files, in the catalogue's order. Those of a mirror that is a folder are read where they lie."""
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
                transfer(url, remote, path)
            except TransferError as error:
                advice = _by_hand(download, store, mirror)
                raise SdrsicError(f"Cannot download {_shown(url)}: {error}.\n{advice}") from None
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
    return re.sub(r"//[^/]*@", "//", url, count=1)


# From a download to its finished folder, which appears whole or not at all.

STORE = "files"  # the published files, laid out as a mirror is
RECEIPT = "SDRSIC_DOWNLOAD"  # holds the terms, and tells a finished folder from one of the user's


def prepare(download: Download, root: Path, mirror: Mirror) -> Path:
    """Fetch and unpack under ``root``, unless that is done already. Returns the folder."""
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
        files = gather(download, root / STORE, mirror)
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
