"""Flickr8k and Flickr30k: a text file of captions, with lists of each split's images beside it."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from sdrsic.core.errors import SdrsicError, some
from sdrsic.datasets.layouts import Entry
from sdrsic.runtime import say

SUFFIXES = (".txt", ".token", ".csv")
TOKEN = re.compile(r"([^\t]+)#\d+\t(.*)")  # 1000268201.jpg#0, a tab, the caption
PIPES = re.compile(r"([^|]+)\|\s*\d+\s*\|?(.*)")  # one row of Flickr30k's results.csv lacks its second bar
SPLIT_LIST = re.compile(r"(?:flickr_?\d+k[._])?(train|dev|val|test)(?:images)?\.txt", re.IGNORECASE)


def read(path: Path) -> list[Entry] | None:
    with path.open("rb") as file:
        first = file.readline(4096).decode("utf-8-sig", errors="replace").strip()
    header = first.replace(" ", "").lower()
    if TOKEN.fullmatch(first) and ".lemma." not in path.name:  # Flickr8k ships its captions lemmatized, too
        rows = _matches(path, TOKEN, 0, "IMAGE#N, a tab and a caption")
    elif header == "image_name|comment_number|comment":
        rows = _matches(path, PIPES, 1, "IMAGE|N|caption")
    elif header == "image,caption":
        rows = ((row[0], ",".join(row[1:])) for row in csv.reader(_lines(path)[1:]) if row)
    else:
        return None

    captions = defaultdict(list)
    for name, caption in rows:
        captions[name.strip()].append(caption.strip())
    splits = _splits(path.parent, list(captions))
    if splits and (unlisted := [name for name in captions if name not in splits]):
        say(f"{path}: leaving out {len(unlisted):,} images that no split lists: {some(unlisted)}")
    return [
        Entry(name, None, splits.get(name), texts) for name, texts in captions.items() if name in splits or not splits
    ]


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise SdrsicError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from None


def _matches(path: Path, pattern: re.Pattern[str], skip: int, form: str) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(_lines(path)[skip:], skip + 1):
        if found := pattern.fullmatch(line):
            yield found[1], found[2]
        elif line.strip():
            raise SdrsicError(f"{path}: line {number} should be {form}.")


def _splits(folder: Path, names: list[str]) -> dict[str, str]:
    """Each listed image's split. Flickr30k's lists leave out the images' suffix."""
    known = {name.removesuffix(".jpg"): name for name in names}
    splits: dict[str, str] = {}
    for file in sorted(folder.iterdir()):
        if not (found := SPLIT_LIST.fullmatch(file.name)):
            continue
        split = found[1].lower().replace("dev", "val")
        for listed in filter(None, map(str.strip, _lines(file))):
            if not (name := known.get(listed.removesuffix(".jpg"))):
                raise SdrsicError(f"{file} lists {listed}, which has no caption. Give the lists of these captions.")
            if splits.setdefault(name, split) != split:
                raise SdrsicError(f"{file} lists {listed}, which is in the {splits[name]} split too. Keep it in one.")
    return splits
