"""Annotation layouts.

Each is one module, listed here, with its files' ``SUFFIXES`` and a ``read(path)`` that gives None for another
layout's file.
"""

import re
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType

from sdrsic.core.errors import SdrsicError, some
from sdrsic.imagery.images import walk

LAYOUTS = ("karpathy", "flickr", "coco")  # by precedence: COCO's and Flickr30k's own files name no split
EXPECTED = "Karpathy-style JSON (`images`, each with `filename`, `split` and `sentences`), Flickr's captions or COCO's"
# COCO's other annotations, which would take gigabytes to parse.
NOT_CAPTIONS = re.compile(r"(instances|person_keypoints|stuff|panoptic)_(train|val)\d{4}\.json")


@dataclass(frozen=True, slots=True)
class Entry:
    """One image of an annotation file."""

    name: str  # its file name, with any folder that the annotations give; its id throughout the pipeline
    number: int | str | None  # its id in the annotations
    split: str | None
    captions: list[str]


def as_id(value: object) -> int | str | None:
    """An image's id, if the value can be one. Data frames export 78 as 78.0."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, int | str) else None


def read_annotations(path: Path) -> list[Entry]:
    """The entries of an annotation file, or of the only one under a folder that has the first layout found."""
    if not path.exists():
        raise SdrsicError(f"{path} does not exist.")
    layouts = [import_module(f"{__name__}.{name}") for name in LAYOUTS]
    if path.is_file():
        layouts.sort(key=lambda layout: path.suffix.lower() not in layout.SUFFIXES)
    found = next(filter(None, (_read(layout, path) for layout in layouts)), None)
    if not found:
        raise SdrsicError(f"{path} holds no annotations. Expected {EXPECTED}.")
    if len(found) > 1:
        raise SdrsicError(
            f"{path} holds several annotation files: {some(list(found))}. Keep one of them there. "
            "For COCO, add Karpathy's dataset_coco.json."
        )

    ((file, entries),) = found.items()
    seen = set()
    for entry in entries:
        if entry.name in seen:
            raise SdrsicError(f"{file} lists {entry.name} twice. Put all its captions in one entry.")
        seen.add(entry.name)
    return entries


def _read(layout: ModuleType, path: Path) -> dict[Path, list[Entry]]:
    files = [path / name for name in walk(path, layout.SUFFIXES)] if path.is_dir() else [path]
    files = [file for file in files if not NOT_CAPTIONS.fullmatch(file.name)]
    return {file: entries for file in files if (entries := layout.read(file)) is not None}
