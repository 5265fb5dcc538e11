"""Annotation layouts. Each is one module, listed here, whose ``read(path)`` gives None for another layout's file."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from sdrsic.core.errors import SdrsicError, some
from sdrsic.imagery.images import walk

LAYOUTS = ("karpathy", "coco")
EXPECTED = "Karpathy-style JSON (`images`, each with `filename`, `split` and `sentences`) or COCO captions"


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
    """The entries of an annotation file, or of the only one under a folder."""
    if not path.exists():
        raise SdrsicError(f"{path} does not exist.")
    files = [path / name for name in walk(path, (".json",))] if path.is_dir() else [path]
    found = {file: entries for file in files if (entries := _read(file)) is not None}
    if len(found) > 1:
        raise SdrsicError(f"{path} holds several annotation files: {some(list(found))}. Keep one of them there.")
    if not found:
        raise SdrsicError(f"{path} holds no annotations. Expected {EXPECTED}.")

    ((file, entries),) = found.items()
    seen = set()
    for entry in entries:
        if entry.name in seen:
            raise SdrsicError(f"{file} lists {entry.name} twice. Put all its captions in one entry.")
        seen.add(entry.name)
    return entries


def _read(file: Path) -> list[Entry] | None:
    for layout in LAYOUTS:
        entries: list[Entry] | None = import_module(f"{__name__}.{layout}").read(file)
        if entries is not None:
            return entries
    return None
