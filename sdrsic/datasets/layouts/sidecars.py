"""A text file beside each image, `a.txt` or `a.jpg.txt` for `a.jpg`, with a caption on each line."""

import re
from collections.abc import Sequence
from pathlib import Path

from sdrsic.core.errors import SdrsicError
from sdrsic.datasets.reading.entry import Entry, as_name, stem
from sdrsic.datasets.reading.options import ReadOptions
from sdrsic.datasets.reading.problems import Problem, noted
from sdrsic.datasets.reading.source import Source

MAX_BYTES = 1_000_000
ABOUT = re.compile(r"read_?me|licen[cs]e|copying|notes?|classes|labels|requirements|sources?")


def pair(texts: Sequence[str], images: Sequence[str]) -> dict[str, str]:
    """The image of each text file that has one. Where two differ only in suffix, it is the name that they share."""
    beside: dict[tuple[str, str], list[str]] = {}
    for image in images:
        beside.setdefault(_place(image), []).append(image)
    found = {text: beside[_place(text[:-4])] for text in texts if _place(text[:-4]) in beside}
    return {text: matches[0] if len(matches) == 1 else text[:-4] for text, matches in found.items()}


def orphans(texts: Sequence[str], paired: dict[str, str]) -> dict[str, str]:
    """Those of the other text files that lie among captions, so that their image must be missing."""
    folders = {_place(text)[0] for text in paired}
    return {text: text[:-4] for text in texts if _place(text)[0] in folders and not ABOUT.fullmatch(stem(text[:-4]))}


def read(folder: Path, images: dict[str, str], options: ReadOptions) -> tuple[list[Entry], list[Problem]]:
    entries, western = [], []
    for text, image in sorted(images.items()):
        source = Source(folder / text, options)
        if source.path.stat().st_size > MAX_BYTES:
            raise SdrsicError(f"{source} is over 1 MB, the limit for one image's captions. Shorten or move it.")
        captions = [line.strip() for line in source.text.split("\n") if line.strip()]
        entries.append(Entry(as_name(image, str(source)), None, None, captions or [""]))
        western += [text] * len(source.problems)
    return entries, noted("windows_1252", western, "{} [file is|files are] not UTF-8, and read as Windows-1252.")


def _place(path: str) -> tuple[str, str]:
    return path.rpartition("/")[0], stem(path)
