"""Finding a split in lists or in the names of files and folders, or else drawing one of 80, 10 and 10%.

A drawn split follows from the seed and the image's own content, or its group's name, so adding images moves no other.
Chance would leave a small dataset far from those shares, so the seed is chosen once, as the first that comes close.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from sdrsic.data.captions.entries import SPLIT_WORDS, AnnotationFile, Entry, Problem, ReadOptions, not_utf8, noted, stem
from sdrsic.formats.dataset import HELD_OUT
from sdrsic.runtime.errors import SdrsicError

SPLIT_LIST = re.compile(rf"(?:flickr_?\d+k[._])?({'|'.join(SPLIT_WORDS)})(?:images)?\.txt", re.IGNORECASE)

CLOSE = 0.04  # to a tenth of the images, for val and for test
SEEDS = 1000


def split_of_file(path: str) -> str | None:
    """Return the split in a path such as `captions_val2017.json` or `train/metadata.csv`. The name comes first."""
    named = {SPLIT_WORDS[word] for word in re.findall("[a-z]+", path.lower().rpartition("/")[2]) if word in SPLIT_WORDS}
    return named.pop() if len(named) == 1 else split_of_folder(path)


def split_of_folder(path: str) -> str | None:
    """Return the split that a file's folders name. A folder such as `train_station` names none."""
    folders = (re.sub(r"[\W_]*(\d*|images|imgs|set|data)$", "", name) for name in path.lower().split("/")[-2::-1])
    return next((SPLIT_WORDS[name] for name in folders if name in SPLIT_WORDS), None)


def with_listed_splits(
    entries: list[Entry], lists: list[Path], options: ReadOptions
) -> tuple[list[Entry], list[Problem]]:
    """Return the entries that lists such as train.txt name, with their splits. A list may leave out suffixes."""
    known = {stem(entry.name): entry.name for entry in entries} | {entry.name: entry.name for entry in entries}
    splits, encodings = dict[str, str](), {}
    for path in lists:
        file, split = AnnotationFile(path, options), SPLIT_WORDS[SPLIT_LIST.findall(path.name)[0].lower()]
        for listed in filter(None, map(str.strip, file.text.split("\n"))):
            if not (name := known.get(listed.replace("\\", "/")) or known.get(stem(listed))):
                raise SdrsicError(
                    f"{file} lists {listed[:80]!r}, which has no caption. Give the lists of these captions, "
                    "or make another split with --split new."
                )
            if splits.setdefault(name, split) != split:
                raise SdrsicError(f"{file} lists {name}, which is in the {splits[name]} split too. Keep it in one.")
        encodings[path.name] = file.encoding
    unlisted = [] if options.split == "fill" else [entry.name for entry in entries if entry.name not in splits]
    kept = [replace(e, split=splits.get(e.name)) for e in entries if e.name in splits or options.split == "fill"]
    left_out = noted("images_in_no_split", unlisted, "{} [image is|images are] in no split's list, and left out.")
    return kept, not_utf8(encodings) + left_out


def draw_split(entries: Sequence[Entry], contents: Mapping[str, str], seed: int | None) -> tuple[list[Entry], int]:
    """Place the entries that have no split, and fill an empty val or test from train. Return them and the seed.

    ``contents`` has each image's hash.
    """
    keys = _keys(entries, contents)
    empty = {split for split in HELD_OUT if all(entry.split != split for entry in entries)}
    given = {keys[entry.name]: entry.split for entry in entries if entry.split == "train"}
    given |= {keys[entry.name]: entry.split for entry in entries if entry.split in HELD_OUT}

    def place(key: str, seed: int) -> str:
        tenth = int.from_bytes(hashlib.sha256(f"{seed}:{key}".encode(errors="replace")).digest()[:8]) % 10
        drawn, before = {8: "val", 9: "test"}.get(tenth, "train"), given.get(key)
        return drawn if before is None or (before == "train" and drawn in empty) else before

    sizes = Counter(keys[entry.name] for entry in entries if entry.split not in HELD_OUT)

    def distance(seed: int) -> tuple[bool, float]:
        counts: Counter[str] = Counter()
        for key, size in sizes.items():
            counts[place(key, seed)] += size
        usable = counts["train"] > 0 and all(counts[split] >= 1 + (split == "val") for split in empty)
        return not usable, max((abs(counts[split] / sizes.total() - 0.1) for split in empty), default=0)

    if seed is None:
        tried = {}
        for candidate in range(min(SEEDS, 1 + 500_000 // max(len(sizes), 1)) if sizes else 0):
            tried[candidate] = distance(candidate)
            if tried[candidate] <= (False, CLOSE):
                break
        seed = min(tried, key=tried.__getitem__, default=0)

    def placed(entry: Entry) -> Entry:
        split = place(keys[entry.name], seed)
        return replace(entry, split=split) if not entry.split or (entry.split == "train" and split in empty) else entry

    return list(map(placed, entries)), seed


def _keys(entries: Sequence[Entry], contents: Mapping[str, str]) -> dict[str, str]:
    """Give the same key to images that must stay together. Groups that share an image get the first one's key."""
    parents: dict[str, str] = {}

    def root(key: str) -> str:
        while key in parents:
            parents[key] = parents.get(parents[key], parents[key])
            key = parents[key]
        return key

    images = {entry.name: f"image {contents.get(entry.name, entry.name)}" for entry in entries}
    for entry in entries:
        if entry.group and len(roots := sorted({root(f"group {entry.group}"), root(images[entry.name])})) == 2:
            parents[roots[1]] = roots[0]
    return {name: root(key) for name, key in images.items()}
