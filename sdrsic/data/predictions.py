"""Predictions: COCO's results, a list of ``{"image_id": ..., "caption": ...}``, or annotations in any layout."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from pathlib import Path

from sdrsic.data.annotations import find_annotations
from sdrsic.data.reading import (
    AnnotationFile,
    Entry,
    Problem,
    ReadOptions,
    as_id,
    as_name,
    noted,
    printable,
    require_limits,
    stem,
)
from sdrsic.data.tokenizer import tokenize
from sdrsic.formats.dataset import HELD_OUT, Splits
from sdrsic.runtime.errors import SdrsicError, some

NAMED = 10  # ids in a message


def read_results(path: Path, names: Container[str] = ()) -> dict[str, str]:
    """Each image's caption, by its file name if that is among ``names``, else by its id as text.

    A name is the safer of the two: UCM's 1.tif has the id 0.
    """
    captions = {}
    for entry in _coco_results(path) or _any_layout(path):
        image = entry.name if entry.name in names or entry.number is None else str(entry.number)
        if image in captions or len(entry.captions) > 1:
            raise SdrsicError(f"{path} has two captions for image {printable(image)}. Keep one per image.")
        captions[image] = "".join(entry.captions)
    return captions


def _any_layout(path: Path) -> Iterator[Entry]:
    for file in find_annotations(path, ReadOptions(split="new"))[1].values():
        yield from file.entries


def _coco_results(path: Path) -> list[Entry]:
    source = AnnotationFile(path, ReadOptions())
    results = source.json if path.is_file() and path.suffix.lower() == ".json" else None
    if not isinstance(results, list) or not any(
        isinstance(r, dict) and {"image_id", "caption"} <= set(r) for r in results
    ):
        return []
    entries = []
    for index, result in enumerate(results):
        match result:
            case {"image_id": given, "caption": str(caption)} if (image := as_id(given)) is not None:
                name = as_name(str(result.get("file_name") or image), f"{source}: entry {index}")
                entries.append(Entry(name, image, None, [caption]))
            case _:
                raise SdrsicError(f"{path}: entry {index} needs an `image_id` and a `caption` that is text.")
    require_limits(entries, str(source))
    return entries


def match_entries(ids: Sequence[str], entries: Sequence[Entry], source: Path) -> list[Entry]:
    """The entry that each id stands for: by the annotations' own id, by name, or by a path to its file."""
    by_id, by_stem = defaultdict(list), defaultdict(list)
    for entry in entries:
        for key in {entry.name, str(entry.number)}:
            by_id[key].append(entry)
        by_stem[stem(entry.name)].append(entry)

    # Where the references have ids, a bare number is one of those, and never a file's name less its suffix.
    numbered = any(isinstance(entry.number, int) for entry in entries)
    loose = {image: [] if numbered and image.isdecimal() else by_stem[stem(image)] for image in ids}
    found = {image: by_id.get(image) or _closest(image, loose[image]) for image in ids}
    if unknown := [image for image, matches in found.items() if not matches]:
        raise SdrsicError(
            f"{source} has no captions for the image_id {printable(some(unknown, NAMED))}. Its own images are "
            f"{some([entry.name for entry in entries])}. Give the matching annotations, or remove those predictions."
        )
    if unclear := [image for image, matches in found.items() if len(matches) > 1]:
        raise SdrsicError(
            f"{source} has several images that match {printable(some(unclear))}. Use their full names as image_id."
        )
    taken: dict[str, str] = {}
    for image, (entry,) in found.items():
        if taken.setdefault(entry.name, image) != image:
            both = printable(f"{taken[entry.name]} and {image}")
            raise SdrsicError(f"The ids {both} both stand for {entry.name}. Keep one of them.")
    return [entry for (entry,) in found.values()]


def unscored(scored: Sequence[Entry], annotated: Sequence[Entry]) -> list[Problem]:
    """The images without a prediction, in the splits that have any."""
    splits, names = {entry.split for entry in scored}, {entry.name for entry in scored}
    missing = [entry.name for entry in annotated if entry.split in splits and entry.name not in names]
    which = " and ".join(sorted(filter(None, splits))) or "annotated"
    return noted("unscored", missing, f"{{}} {which} [image has|images have] no prediction and [was|were] not scored.")


def _closest(image: str, entries: list[Entry]) -> list[Entry]:
    """Those whose path has the longest end in common with the image's."""
    parts = image.replace("\\", "/").casefold().split("/")[::-1]

    def shared(entry: Entry) -> list[bool]:
        same = [a == b for a, b in zip(parts, entry.name.casefold().split("/")[::-1], strict=False)]
        return same if any(same[1:]) else same[:1]

    best = max(map(shared, entries), default=None)
    return [entry for entry in entries if shared(entry) == best]


# Another system's predictions, made fit to stand beside the grid's.


def by_split(path: Path, splits: Splits, dataset: str) -> dict[str, list[dict[str, int | str]]]:
    """Tokenized results for the whole test split, and for the whole validation split if the file has any of it."""
    entries = [
        Entry(name, number, split, [name]) for split, images in splits.items() for name, number in images.items()
    ]
    given = read_results(path, {entry.name for entry in entries})
    matched = match_entries(list(given), entries, Path(dataset))
    captions = {entry.name: tokenize(text) for entry, text in zip(matched, given.values(), strict=True)}
    results = {}
    for split in HELD_OUT:
        missing = [name for name in splits[split] if name not in captions]
        if split == "val" and len(missing) == len(splits[split]):
            continue
        if missing:
            raise SdrsicError(
                f"{path} has no caption for {len(missing):,} of {dataset}'s {len(splits[split]):,} {split} images: "
                f"{some(missing)}. A row of the table needs them all; `sdrsic score` scores a part."
            )
        results[split] = [
            {"image_id": number, "file_name": name, "caption": captions[name]} for name, number in splits[split].items()
        ]
    return results
