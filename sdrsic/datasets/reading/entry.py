"""One image of an annotation file, and the ways in which people write its name, id and split."""

import re
import unicodedata
from dataclasses import dataclass

from sdrsic.core.errors import SdrsicError
from sdrsic.imagery.images import SUFFIXES

MAX_NAME = 1000  # characters
SPLIT_WORDS = {
    **dict.fromkeys(["train", "training", "restval"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


@dataclass(frozen=True, slots=True)
class Entry:
    name: str  # its file name, with any folder that the annotations give; its id throughout the pipeline
    number: int | str | None  # its id in the annotations
    split: str | None
    captions: list[str]
    group: str | None = None  # its value under `group_by`; None if the annotations have no such field
    home: str = ""  # the folder of its annotation file, within the dataset's


def as_id(value: object) -> int | str | None:
    """An image's id, if the value can be one. Data frames export 78 as 78.0."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, int | str) else None


def as_text(value: object) -> str:
    """A cell, without the spaces around it. Data frames export a blank as NaN."""
    if isinstance(value, float):
        value = None if value != value else int(value) if value.is_integer() else value
    return "" if value is None else str(value).strip()


def as_name(text: str, where: str) -> str:
    name = unicodedata.normalize("NFC", text.strip()).replace("\\", "/").removeprefix("./")
    if not name or len(name) > MAX_NAME or CONTROL.search(name):
        raise SdrsicError(f"{where} has the image name {name[:80]!r}, which is no file's. Correct it.")
    return name


def as_split(value: object, where: str) -> str | None:
    text = as_text(value)
    if text and text.lower() not in SPLIT_WORDS:
        raise SdrsicError(
            f"{where} has the split {text[:80]!r}. Use train, val or test, or make another split with --split new."
        )
    return SPLIT_WORDS.get(text.lower())


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def stem(name: str) -> str:
    """A file's name less its folders, its letter case and any image suffix."""
    file = unicodedata.normalize("NFC", name.replace("\\", "/").rpartition("/")[2]).casefold()
    return file.rpartition(".")[0] if is_image(file) else file
