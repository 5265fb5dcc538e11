"""The audit's JSON, which docs/audit.md describes."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from sdrsic.datasets.audit.words import near_repeats, typos, words
from sdrsic.datasets.folder import Dataset
from sdrsic.datasets.reading.entry import Entry
from sdrsic.datasets.reading.problems import EXAMPLES, Problem, noted
from sdrsic.datasets.tables import HELD_OUT, SPLITS
from sdrsic.datasets.usable import split_problems

FORMAT = 1
SHOWN = 200  # characters of a caption


def audit(dataset: Dataset) -> dict[str, Any]:
    entries, infos = dataset.entries, dataset.infos.values()
    captions = Counter(text for entry in entries for text in entry.captions)
    vocabulary, lengths = Counter[str](), set[int]()
    for text, count in captions.items():
        vocabulary.update(own := words(text) * count)
        lengths.add(len(own) // count)
    splits = Counter(entry.split for entry in entries)
    distinct = Counter(len(set(entry.captions)) for entry in entries)
    near = [f"{a[:SHOWN]} / {b[:SHOWN]}" for entry in entries for a, b in near_repeats(entry.captions)]
    seen = _seen_in_training(entries)
    problems = [
        *dataset.problems,
        *split_problems(dataset),
        *_image_problems(dataset),
        *_caption_problems(entries, near, seen.get("test", []), vocabulary),
    ]
    return {
        "format": FORMAT,
        "annotations": dataset.annotations.files,
        "images": len(entries),
        "captions": captions.total(),
        "splits": {split: splits[split] for split in SPLITS} if set(splits) != {None} else {},
        "split_seed": dataset.seed,
        "distinct_captions": {str(count): images for count, images in sorted(distinct.items())},
        "unique_captions": len(captions),
        "commonest_captions": [{"caption": t, "count": n} for t, n in captions.most_common(EXAMPLES) if n > 1],
        "near_repeats": len(near),
        "seen_in_training": {split: _share(texts, entries, split) for split, texts in seen.items()},
        "vocabulary": len(vocabulary),
        "words_per_caption": {
            "min": min(lengths),
            "mean": round(vocabulary.total() / captions.total(), 2),
            "max": max(lengths),
        },
        "images_read": len(infos),
        "sizes": _tally(f"{info.width}x{info.height}" for info in infos),
        "bands": _tally(str(info.bands) for info in infos),
        "dtypes": _tally(info.dtype for info in infos),
        "problems": list(map(asdict, problems)),
    }


def _tally(values: Iterable[str]) -> dict[str, int]:
    return dict(Counter(values).most_common())


def _seen_in_training(entries: list[Entry]) -> dict[str, list[str]]:
    train = {text for entry in entries if entry.split == "train" for text in entry.captions}
    present = [split for split in HELD_OUT if train and any(entry.split == split for entry in entries)]
    return {s: [text for e in entries if e.split == s for text in e.captions if text in train] for s in present}


def _share(seen: list[str], entries: list[Entry], split: str) -> dict[str, float]:
    total = sum(len(entry.captions) for entry in entries if entry.split == split)
    return {"captions": total, "seen": len(seen), "percent": round(100 * len(seen) / total, 1)}


def _caption_problems(entries: list[Entry], near: list[str], seen: list[str], counts: Counter[str]) -> list[Problem]:
    same = [entry.name for entry in entries if len(entry.captions) > 1 and len(set(entry.captions)) == 1]
    short = [f"{e.name}: {text}" for e in entries for text in e.captions if sum(map(len, words(text[:SHOWN]))) == 1]
    spaced = [entry.name for entry in entries for text in entry.captions if "  " in text]
    misspelt = [f"{typo} ({word})" for typo, word in typos(counts).items()]
    commonest = [text[:SHOWN] for text, count in Counter(seen).most_common() for _ in range(count)]
    return [
        *noted("repeated_captions", same, "{} [image has|images have] one caption several times, and no other."),
        *noted("near_repeats", near, "{} [caption is|captions are] within a word of another of the same image."),
        *noted(
            "test_captions_in_training", commonest, "{} test [caption also occurs|captions also occur] in training."
        ),
        *noted("likely_typos", misspelt, "{} rare [word looks like a typo|words look like typos]."),
        *noted("one_character_captions", short, "{} [caption is|captions are] one character long."),
        *noted("double_spaces", spaced, "{} [caption has|captions have] double spaces, which tokenizing removes."),
    ]


def _image_problems(dataset: Dataset) -> list[Problem]:
    alike = defaultdict(list)
    for entry in dataset.entries:
        if entry.name in dataset.hashes:
            alike[dataset.hashes[entry.name]].append(entry)
    across, within = list[str](), list[str]()
    for group in (group for group in alike.values() if len(group) > 1):
        first = {entry.split: entry for entry in reversed(group)}
        shown = reversed(first.values()) if len(first) > 1 else group[:3]
        (across if len(first) > 1 else within).append(" = ".join(f"{entry.name} ({entry.split})" for entry in shown))
    return [
        *noted("identical_images_across_splits", across, "{} [image has|images have] a copy in another split."),
        *noted("identical_images", within, "{} [image has|images have] a copy in the same split."),
        *_unusual("unusual_sizes", {name: f"{i.width}x{i.height}" for name, i in dataset.infos.items()}),
        *_unusual("unusual_bands", {name: f"{i.bands}-band {i.dtype}" for name, i in dataset.infos.items()}),
    ]


def _unusual(kind: str, values: dict[str, str]) -> list[Problem]:
    """The images that differ from most. Where none is like most, as among photographs, none is unusual."""
    usual = next((value for value, count in Counter(values.values()).items() if 2 * count > len(values)), None)
    odd = [f"{name} ({value})" for name, value in values.items() if usual and value != usual]
    return noted(kind, odd, f"{{}} [image is|images are] not {usual}, as most are.")
