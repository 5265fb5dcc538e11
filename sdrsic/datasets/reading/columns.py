"""Which of a table's columns hold the image, the captions, the split and the group."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from sdrsic.core.errors import SdrsicError, some
from sdrsic.datasets.reading.entry import SPLIT_WORDS, as_text, is_image
from sdrsic.datasets.reading.options import ReadOptions
from sdrsic.datasets.reading.source import Source

Row = Sequence[object]

IMAGE = (  # by precedence
    *("filename", "imagefilename", "imagefile", "imagename", "imgname", "file", "imagepath", "imgpath", "filepath"),
    *("path", "image", "img", "images", "photo", "picture", "tile", "imageid", "imgid", "tileid", "name", "id"),
)
CAPTION = re.compile(r"(caption|sentence|description|text|reference|prediction|comment|raw)s?\d*")
LAST_RESORT = ("comment", "raw")  # beside another caption column, these are notes
NUMBER = ("imageid", "imgid", "cocoid")
SPLIT = ("split", "subset", "set", "partition")


@dataclass(frozen=True)
class Columns:
    image: int
    captions: list[int]
    number: int | None
    split: int | None
    group: int | None


def key(name: object) -> str:
    """``File Name``, ``file_name`` and ``FILENAME`` are one name."""
    return re.sub(r"[\W_]+", "", as_text(name).casefold())


def is_header(row: Row, below: Row, options: ReadOptions) -> bool:
    keys = {key(cell) for cell in row} - {""}
    if options.caption_columns:
        captions = not keys.isdisjoint(map(key, options.caption_columns))
    else:
        captions = any(map(CAPTION.fullmatch, keys))
    if options.image_column:
        return captions and key(options.image_column) in keys
    return captions and len(keys) > 1 and (not keys.isdisjoint(IMAGE) or names_image(below) > names_image(row))


def not_a_header(source: Source, row: Row) -> None:
    """Leave a hint, for the case that no other file is annotations either."""
    names = [text[:40] for cell in row if (text := as_text(cell))]
    if len(names) > 1 and names_image(row):
        source.hint = f"{source} has no header. Add a first row such as `image,caption`."
    elif len(names) > 1:
        source.hint = (
            f"{source} has the columns {some([repr(name) for name in names], 12)}. "
            "Choose among them with --image-column and --caption-column."
        )


def choose_columns(source: Source, header: Row, rows: Sequence[Row]) -> Columns:
    options, keys = source.options, [key(name) for name in header]

    def values(column: int) -> set[str]:
        return {as_text(row[column]) for row in rows} - {""}

    def named(names: Sequence[str]) -> list[int]:
        return [column for name in dict.fromkeys(names) for column, found in enumerate(keys) if found == name]

    def asked(name: str) -> list[int]:
        if not named([key(name)]):
            raise SdrsicError(f"{source} has no column {name!r}. It has {_listed(header, range(len(header)))}.")
        return named([key(name)])

    captions = [column for name in options.caption_columns for column in asked(name)] or _captions(source, header)
    others = [column for column in range(len(header)) if column not in captions]
    if options.image_column:
        image = asked(options.image_column)[0]
    else:
        known = [column for column in named(IMAGE) if column in others]
        files = {c: len(values(c)) for c in [*known, *others] if names_image([row[c] for row in rows[:20]])}
        if len(files) > 1 and files.keys().isdisjoint(known):
            raise SdrsicError(f"{source}: {_listed(header, list(files))} all name images. Choose with --image-column.")
        if not files and not known:
            raise SdrsicError(f"{source}: no column names the images. Choose one with --image-column.")
        # File names may repeat from folder to folder, where paths do not.
        image = max([c for c in known if c in files] or files, key=files.__getitem__) if files else known[0]

    others = [column for column in others if column != image]
    splits = named(SPLIT) or [c for c in others if {v.lower() for v in values(c) or {""}} <= SPLIT_WORDS.keys()]
    return Columns(
        image,
        list(dict.fromkeys(captions)),
        next((column for column in named(NUMBER) if column != image), None),
        next(iter(splits), None),
        next(iter(named([key(options.group_by)])), None) if options.group_by else None,
    )


def _captions(source: Source, header: Row) -> list[int]:
    families = defaultdict(list)
    for column, name in enumerate(header):
        if found := CAPTION.fullmatch(key(name)):
            families[found[1]].append(column)
    likely = [columns for name, columns in families.items() if name not in LAST_RESORT] or list(families.values())
    if len(likely) > 1:
        raise SdrsicError(
            f"{source}: the captions could be in {_listed(header, [columns[0] for columns in likely])}. "
            "Choose with --caption-column, once for each column that you want."
        )
    return likely[0]


def names_image(cells: Row) -> bool:
    return any(isinstance(cell, str) and is_image(cell.strip()) for cell in cells)


def _listed(header: Row, columns: Sequence[int]) -> str:
    return some([repr(as_text(header[column])[:40]) for column in columns], 12)
