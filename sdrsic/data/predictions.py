"""Predicted captions, from a file or a dict, matched with the references of their images."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any

from sdrsic.data.captions.annotations import find_annotations, load_annotations
from sdrsic.data.captions.entries import (
    COLOUR,
    MARK,
    AnnotationFile,
    Entry,
    PredictionOptions,
    Problem,
    ReadOptions,
    as_id,
    as_name,
    clean,
    not_utf8,
    noted,
    require_limits,
    stem,
)
from sdrsic.data.captions.tables import captions_in, choose_captions, joined
from sdrsic.data.tokenizer import tokenize
from sdrsic.formats.dataset import HELD_OUT, Splits
from sdrsic.results.files import printable
from sdrsic.runtime.errors import SdrsicError, some
from sdrsic.runtime.progress import say

NAMED = 10  # ids in a message
# Marks whose brackets a tokenizer dropped. Only together are they sure not to be words.
BARE_MARKS = re.compile(r"^\s*(?:start|sos|bos)\s(.*)\s(?:end|eos)(?:\s+(?:end|eos|pad))*\s*$", re.IGNORECASE)

ByImage = str | os.PathLike[str] | Mapping[Any, str | Sequence[str]]  # a path, or captions by name, id or path


@dataclass(frozen=True)
class Matched:
    """The predicted images, in the predictions' order. Captions and references are tokenized."""

    images: list[str]  # by their names in the references
    captions: list[str]
    references: list[list[str]]
    notes: list[str]  # for the user


@dataclass(frozen=True)
class References:
    """The annotated images against which predictions are scored."""

    source: str  # as messages name them
    entries: list[Entry]
    problems: list[Problem]
    folder: Path | None = None  # of the dataset, if they were read from one

    @property
    def tags(self) -> dict[str, tuple[str, ...]]:
        return {entry.name: entry.tags for entry in self.entries if entry.tags}

    def image_finder(self, folder: Path | None = None) -> Callable[[Sequence[str]], list[Path]]:
        """Return a function that gives the files of images by their names, within ``folder`` or the dataset's own."""
        from sdrsic.data.dataset import locate
        from sdrsic.imagery.images import walk

        place, fix = folder or self.folder, "Give the images' folder as --images."
        if not place or not (paths := locate(self.entries, list(walk(place)))[0]):
            raise SdrsicError(f"The references' images are needed, and {place or 'a dict'} has none of them. {fix}")

        def files(names: Sequence[str]) -> list[Path]:
            if absent := [name for name in names if name not in paths]:
                raise SdrsicError(f"{place} should have exactly one file for {printable(some(absent))}. {fix}")
            return [place / paths[name] for name in names]

        return files


def read_references(references: ByImage, options: ReadOptions | None = None, but: Collection[Path] = ()) -> References:
    """Read a file, a folder or a dict of references. ``but`` are files of predictions, which may lie among them."""
    given = _path_or_dict(references, "references")
    if isinstance(given, Path):
        found = load_annotations(given, options or ReadOptions(), but)
        return References(str(given), found.entries, found.problems, found.folder)
    if options and options != ReadOptions():
        raise SdrsicError("The options that say how to read a file do not apply to references in a dict. Drop them.")
    entries, problems = clean(_entries(given, "references"))
    if not entries:
        raise SdrsicError("Every caption in the dict of references is empty. Fill them in.")
    return References(_title(given, "references"), entries, problems)


def match_predictions(
    predictions: ByImage,
    references: ByImage | References,
    options: ReadOptions | None = None,
    column: str | None = None,
) -> Matched:
    """Pair each predicted caption with its references.

    ``options`` say how to read the references. ``column`` is that of the predictions, in a table that has several.
    """
    given = _path_or_dict(predictions, "predictions")
    predicted, problems = _predicted(given, column)
    if not isinstance(references, References):
        references = read_references(references, options, [given] if isinstance(given, Path) else [])
    annotated, oddities = references.entries, references.problems

    captions = _by_image(predicted, {entry.name for entry in annotated}, _title(given, "predictions"))
    entries = match_entries(list(captions), annotated, references.source)
    notes = [f"In the predictions, {problem}" for problem in problems]
    notes += [f"In the references, {odd}" for odd in oddities if odd.kind != "wordless_captions"]  # these are scored
    notes += map(str, unscored(entries, annotated))
    if len(entries) == 1:
        notes.append("CIDEr weighs words by their rarity among the scored images, so for a single image it is 0.")
    truth = [list(map(tokenize, entry.captions)) for entry in entries]
    return Matched([entry.name for entry in entries], list(map(tokenize, captions.values())), truth, notes)


def by_split(path: Path, splits: Splits, dataset: str) -> dict[str, list[dict[str, int | str]]]:
    """Read and tokenize another system's results. They must cover the test split, and either all of val or none."""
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


def read_results(path: Path, names: Container[str] = ()) -> dict[str, str]:
    """Return each image's caption, by the image's name if that is among ``names``, and otherwise by its id."""
    entries, problems = _predicted(path)
    for problem in problems:
        say(f"In the predictions, {problem}")
    return _by_image(entries, names, str(path))


def match_entries(ids: Sequence[str], entries: Sequence[Entry], source: Path | str) -> list[Entry]:
    """Return the entry that each id stands for. An id is the annotations' own, a name, or a path to the file."""
    by_id, by_stem = defaultdict(list), defaultdict(list)
    for entry in entries:
        for key in {entry.name, str(entry.name if entry.number is None else entry.number)}:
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
    """Note the images that have no prediction, in the splits where others have one."""
    splits, names = {entry.split for entry in scored}, {entry.name for entry in scored}
    missing = [entry.name for entry in annotated if entry.split in splits and entry.name not in names]
    which = " and ".join(sorted(filter(None, splits))) or "annotated"
    return noted("unscored", missing, f"{{}} {which} [image has|images have] no prediction and [was|were] not scored.")


def _closest(image: str, entries: list[Entry]) -> list[Entry]:
    """Return the entries whose path has the longest end in common with the image's."""
    parts = image.replace("\\", "/").casefold().split("/")[::-1]

    def shared(entry: Entry) -> list[bool]:
        same = [a == b for a, b in zip(parts, entry.name.casefold().split("/")[::-1], strict=False)]
        return same if any(same[1:]) else same[:1]

    best = max(map(shared, entries), default=None)
    return [entry for entry in entries if shared(entry) == best]


def _by_image(entries: list[Entry], names: Container[str], where: str) -> dict[str, str]:
    """Return one caption for each image, which several rows may repeat.

    An image goes by its name if possible, since ids mislead: UCM's 1.tif has the id 0.
    """
    captions: dict[str, str] = {}
    for entry in entries:
        image = entry.name if entry.name in names or entry.number is None else str(entry.number)
        first = captions.setdefault(image, "".join(entry.captions[:1]))
        if set(entry.captions or [""]) != {first}:
            raise SdrsicError(f"{where} has two captions for image {printable(image)}. Keep one per image.")
    return captions


def _predicted(given: Path | Mapping[object, object], column: str | None = None) -> tuple[list[Entry], list[Problem]]:
    """Read predictions, and remove the marks that a decoder or a terminal left. ``<unk>`` stays, as a wrong word."""
    if column and not isinstance(given, Path):
        raise SdrsicError("A dict of predictions has no columns. Drop prediction_column.")
    entries, problems = _read(given, column) if isinstance(given, Path) else (_entries(given, "predictions"), [])
    plain = [replace(entry, captions=list(map(_unmarked, entry.captions))) for entry in entries]
    marked = [before.name for before, after in zip(entries, plain, strict=True) if before != after]
    message = "{} [caption has|captions have] start, end or padding marks or terminal colours, which are removed."
    return plain, problems + noted("marked_captions", marked, message)


def _unmarked(caption: str) -> str:
    return BARE_MARKS.sub(r"\1", MARK.sub(" ", COLOUR.sub("", caption)))


def _read(path: Path, column: str | None) -> tuple[list[Entry], list[Problem]]:
    """Read COCO's results, which are a list of ``{"image_id": ..., "caption": ...}``, or annotations in any layout."""
    options = PredictionOptions(split="new", caption_columns=[column] if column else [])
    file = AnnotationFile(path, options)
    results = file.json if path.suffix.lower() == ".json" and path.is_file() else None
    if isinstance(results, list) and any(isinstance(r, dict) and {"image_id", "caption"} <= set(r) for r in results):
        records = [result for result in results if isinstance(result, dict)]
        header = list(dict.fromkeys(name for record in records for name in record))
        field = header[choose_captions(file, header, [list(map(record.get, header)) for record in records])[0]]
        entries = [_coco_result(result, field, f"{file}: entry {index}") for index, result in enumerate(results)]
        require_limits(entries, str(file))
        return _spelt_out(entries), not_utf8({path.name: file.encoding}) + file.problems
    found = find_annotations(path, options)[1].values()
    if column and not all(content.columns for content in found):
        raise SdrsicError(f"{path} is not a table, so it has no column {column!r}. Drop --prediction-column.")
    entries = [entry for content in found for entry in content.entries]
    return entries, [problem for content in found for problem in content.problems]


def _coco_result(result: object, field: str, where: str) -> Entry:
    match result:
        case {"image_id": given, **rest} if (image := as_id(given)) is not None:
            if isinstance(caption := rest.get(field), str | list):
                captions = [caption] if isinstance(caption, str) else captions_in(caption, None, where)
                return Entry(as_name(str(rest.get("file_name") or image), where), image, None, captions)
    raise SdrsicError(f"{where} needs an `image_id` and a `{field}` that is text.")


def _spelt_out(entries: list[Entry]) -> list[Entry]:
    """Join each caption that is given as a list of words."""
    captions = joined([entry.captions for entry in entries])
    return [replace(entry, captions=texts) for entry, texts in zip(entries, captions, strict=True)]


def _path_or_dict(given: object, side: str) -> Path | Mapping[object, object]:
    if isinstance(given, str | os.PathLike):
        return Path(given)
    if not isinstance(given, Mapping):
        raise SdrsicError(f"The {side} should be a path or a dict by image, not {type(given).__name__}.")
    return given


def _title(given: object, side: str) -> str:
    return str(given) if isinstance(given, Path) else f"The dict of {side}"


def _entries(given: Mapping[object, object], side: str) -> list[Entry]:
    """Read a dict whose keys are images' names, ids or paths, and whose values are captions or lists of them."""
    where, entries = _title(given, side), dict[str, Entry]()
    for key, value in given.items():
        if isinstance(key, bool) or not isinstance(key, str | Integral | os.PathLike):
            raise SdrsicError(f"{where} has the key {key!r:.80}. Give each image's name, id or path.")
        name = as_name(str(os.fspath(key) if isinstance(key, os.PathLike) else key), where)
        captions = list(value) if isinstance(value, list | tuple) else [value]
        if not captions or not all(isinstance(caption, str | list | dict) for caption in captions):
            raise SdrsicError(f"{where} has {printable(f'{value!r:.80}')} for {name}. Give text, or a list of texts.")
        if name in entries:
            raise SdrsicError(f"{where} lists {name} twice. Keep one of them.")
        entries[name] = Entry(
            name, int(key) if isinstance(key, Integral) else None, None, captions_in(captions, None, where)
        )
    if not entries:
        raise SdrsicError(f"{where} is empty. Give it at least one image.")
    require_limits(whole := _spelt_out(list(entries.values())), where)
    return whole
