"""Splits that are given outside the annotations: by lists of images, or by the names of files and folders."""

import re
from dataclasses import replace
from pathlib import Path

from sdrsic.core.errors import SdrsicError
from sdrsic.datasets.reading.entry import SPLIT_WORDS, Entry, stem
from sdrsic.datasets.reading.options import ReadOptions
from sdrsic.datasets.reading.problems import Problem, noted
from sdrsic.datasets.reading.source import Source

SPLIT_LIST = re.compile(rf"(?:flickr_?\d+k[._])?({'|'.join(SPLIT_WORDS)})(?:images)?\.txt", re.IGNORECASE)


def split_of_file(path: str) -> str | None:
    """As in `captions_val2017.json` or `train/metadata.csv`. The file's own name outranks its folders'."""
    named = {SPLIT_WORDS[word] for word in re.findall("[a-z]+", path.lower().rpartition("/")[2]) if word in SPLIT_WORDS}
    return named.pop() if len(named) == 1 else split_of_folder(path)


def split_of_folder(path: str) -> str | None:
    """Stricter than for files: the scene class `train_station` is no split."""
    folders = (re.sub(r"[\W_]*(\d*|images|imgs|set|data)$", "", name) for name in path.lower().split("/")[-2::-1])
    return next((SPLIT_WORDS[name] for name in folders if name in SPLIT_WORDS), None)


def with_listed_splits(
    entries: list[Entry], lists: list[Path], options: ReadOptions
) -> tuple[list[Entry], list[Problem]]:
    """The entries that the lists name. Flickr30k's lists leave out the images' suffix."""
    known = {stem(entry.name): entry.name for entry in entries} | {entry.name: entry.name for entry in entries}
    splits: dict[str, str] = {}
    for file in lists:
        source, split = Source(file, options), SPLIT_WORDS[SPLIT_LIST.findall(file.name)[0].lower()]
        for listed in filter(None, map(str.strip, source.text.split("\n"))):
            if not (name := known.get(listed.replace("\\", "/")) or known.get(stem(listed))):
                raise SdrsicError(
                    f"{source} lists {listed[:80]!r}, which has no caption. Give the lists of these captions, "
                    "or make another split with --split new."
                )
            if splits.setdefault(name, split) != split:
                raise SdrsicError(f"{source} lists {name}, which is in the {splits[name]} split too. Keep it in one.")
    unlisted = [] if options.split == "fill" else [entry.name for entry in entries if entry.name not in splits]
    kept = [replace(e, split=splits.get(e.name)) for e in entries if e.name in splits or options.split == "fill"]
    return kept, noted("images_in_no_split", unlisted, "{} [image is|images are] in no split's list, and left out.")
