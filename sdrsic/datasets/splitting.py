"""A seeded 80/10/10 split.

An image's split follows from the seed and its own content, or its group's name, so adding images moves no other.
Chance would leave a small dataset far from 80/10/10, so the seed is chosen once, as the first that comes close.
"""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from sdrsic.datasets.reading.entry import Entry
from sdrsic.datasets.tables import HELD_OUT

CLOSE = 0.04  # to a tenth of the images, for val and for test
SEEDS = 1000


def draw_split(entries: Sequence[Entry], contents: Mapping[str, str], seed: int | None) -> tuple[list[Entry], int]:
    """Place the entries that have no split, and fill an empty val or test from train. Also returns the seed.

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
    """One key for images that must stay together. Groups that share an image are one, under the first's name."""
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
