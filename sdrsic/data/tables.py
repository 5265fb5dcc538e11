"""From the rows of any table to entries. An image may have one row or several."""

import ast
import json
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from sdrsic.data.reading import SPLIT_WORDS, AnnotationFile, Entry, ReadOptions, as_name, as_text, is_image
from sdrsic.runtime.errors import SdrsicError, some

QUOTED = r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')"""
# Python's, JSON's or NumPy's. NumPy prints no commas, so to `literal_eval` its list is one long caption.
LIST = re.compile(rf"\[\s*+(?:{QUOTED}\s*+,?\s*+)*+\]", re.DOTALL)
FIELDS = ("raw", "caption", "text")

IMAGE = (  # by precedence
    *("filename", "imagefilename", "imagefile", "imagename", "imgname", "file", "imagepath", "imgpath", "filepath"),
    *("path", "image", "img", "images", "photo", "picture", "tile", "imageid", "imgid", "tileid", "name", "id"),
)
CAPTION = re.compile(r"(caption|sentence|description|text|reference|prediction|comment|raw)s?\d*")
LAST_RESORT = ("comment", "raw")  # beside another caption column, these are notes
NUMBER = ("imageid", "imgid", "cocoid")
SPLIT = ("split", "subset", "set", "partition")

TITLE_ROWS = 30  # that may stand above the header

Row = Sequence[object]
Numbered = tuple[int, Row]


def filled(rows: Iterable[Numbered]) -> Iterable[Numbered]:
    return ((number, row) for number, row in rows if any(map(as_text, row)))


def find_header(rows: Iterable[Numbered], options: ReadOptions) -> int | None:
    """Its place among rows that are not empty."""
    top = [row for _, row in islice(rows, TITLE_ROWS + 1)]
    found = [i for i, row in enumerate(top) if is_header(row, top[i + 1] if i + 1 < len(top) else (), options)]
    # A title such as "Images, captions" may pass for a header too, but the real one is right below it.
    return next((i for i in found if i + 1 not in found or len(top[i + 1]) < len(top[i])), None)


def read_records(file: AnnotationFile, records: Sequence[Mapping[str, object]]) -> list[Entry] | None:
    """A table whose rows name their own columns."""
    header = list(dict.fromkeys(name for record in records for name in record))
    rows = list(filled(enumerate(([record.get(name) for name in header] for record in records), 1)))
    if not is_header(header, rows[0][1] if rows else (), file.options):
        not_a_header(file, header)
        return None
    return read_table(file, header, rows, "record")


def read_table(file: AnnotationFile, header: Row, numbered: Iterable[Numbered], unit: str) -> list[Entry]:
    """``unit`` is what the rows' numbers count."""
    names, rows = [as_text(name) for name in header], {}
    while not names[-1]:
        names.pop()
    for number, row in numbered:
        if list(row) != list(header):  # files that were joined repeat it
            rows[number] = [*row[: len(names)], *[None] * (len(names) - len(row))]
        if beyond := [text for cell in row[len(names) :] if (text := as_text(cell))]:
            raise SdrsicError(
                f"{file}: {unit} {number} has {beyond[0][:40]!r} beyond the header's {len(names)} columns. "
                "Put quotes around a caption that holds the separator, or give every column a name."
            )
    columns, separator = choose_columns(file, names, list(rows.values())), file.options.caption_separator
    file.columns = [names[column] for column in (columns.image, *columns.captions)]
    if separator is None:
        for column in columns.captions:
            require_no_lists([row[column] for row in rows.values()], names[column], str(file))

    entries: dict[str, Entry] = {}
    for number, row in rows.items():
        where = f"{file}: {unit} {number}"
        if not as_text(row[columns.image]):
            raise SdrsicError(f"{where} names no image under {names[columns.image]!r}. Fill it in, or delete the row.")
        name = as_name(as_text(row[columns.image]), where)
        split = None if columns.split is None else file.split(row[columns.split], where)
        group = None if columns.group is None else as_text(row[columns.group])
        captions = [text for column in columns.captions for text in captions_in(row[column], separator, where)]
        known = entries.get(name) or Entry(name, _number(row, columns.number), split, [], group)
        for what, before, now in (("split", known.split, split), ("group", known.group, group)):
            if before and now and before != now:
                raise SdrsicError(
                    f"{where} puts {name} in the {what} {now!r}, but it is in {before!r}. Keep it in one."
                )
        entries[name] = Entry(name, known.number, known.split or split, known.captions, known.group or group)
        known.captions.extend(captions)
    return list(entries.values())


def _number(row: Row, column: int | None) -> int | str | None:
    text = "" if column is None else as_text(row[column])
    return int(text) if text.isdecimal() and len(text) < 19 and text == str(int(text)) else text or None


# Which columns hold the image, the captions, the split and the group.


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


def not_a_header(file: AnnotationFile, row: Row) -> None:
    """Leave a hint, for the case that no other file is annotations either."""
    names = [text[:40] for cell in row if (text := as_text(cell))]
    if len(names) > 1 and names_image(row):
        file.hint = f"{file} has no header. Add a first row such as `image,caption`."
    elif len(names) > 1:
        file.hint = (
            f"{file} has the columns {some([repr(name) for name in names], 12)}. "
            "Choose among them with --image-column and --caption-column."
        )


def choose_columns(file: AnnotationFile, header: Row, rows: Sequence[Row]) -> Columns:
    options, keys = file.options, [key(name) for name in header]

    def values(column: int) -> set[str]:
        return {as_text(row[column]) for row in rows} - {""}

    def named(names: Sequence[str]) -> list[int]:
        return [column for name in dict.fromkeys(names) for column, found in enumerate(keys) if found == name]

    def asked(name: str) -> list[int]:
        if not named([key(name)]):
            raise SdrsicError(f"{file} has no column {name!r}. It has {_listed(header, range(len(header)))}.")
        return named([key(name)])

    captions = [column for name in options.caption_columns for column in asked(name)] or _captions(file, header)
    others = [column for column in range(len(header)) if column not in captions]
    if options.image_column:
        image = asked(options.image_column)[0]
    else:
        known = [column for column in named(IMAGE) if column in others]
        files = {c: len(values(c)) for c in [*known, *others] if names_image([row[c] for row in rows[:20]])}
        if len(files) > 1 and files.keys().isdisjoint(known):
            raise SdrsicError(f"{file}: {_listed(header, list(files))} all name images. Choose with --image-column.")
        if not files and not known:
            raise SdrsicError(f"{file}: no column names the images. Choose one with --image-column.")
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


def _captions(file: AnnotationFile, header: Row) -> list[int]:
    families = defaultdict(list)
    for column, name in enumerate(header):
        if found := CAPTION.fullmatch(key(name)):
            families[found[1]].append(column)
    likely = [columns for name, columns in families.items() if name not in LAST_RESORT] or list(families.values())
    if len(likely) > 1:
        raise SdrsicError(
            f"{file}: the captions could be in {_listed(header, [columns[0] for columns in likely])}. "
            "Choose with --caption-column, once for each column that you want."
        )
    return likely[0]


def names_image(cells: Row) -> bool:
    return any(isinstance(cell, str) and is_image(cell.strip()) for cell in cells)


def _listed(header: Row, columns: Sequence[int]) -> str:
    return some([repr(as_text(header[column])[:40]) for column in columns], 12)


# The captions in one cell: one, or a list in any of the ways that programs and people write one.


def captions_in(cell: object, separator: str | None, where: str) -> list[str]:
    if isinstance(cell, list):
        return [_caption(item, where) for item in cell] or [""]
    text = _caption(cell, where)
    if LIST.fullmatch(text):
        return [_unquoted(item, where) for item in re.findall(QUOTED, text, re.DOTALL)] or [""]
    if re.match(r"""\[\s*['"{]""", text) and separator is None:
        raise SdrsicError(
            f'{where} starts like a list of captions, but is not of the form ["One.", "Two."]. Mend it, '
            "or give --caption-separator none if each cell is one caption."
        )
    if separator in (None, "none"):
        return [text]
    return [part.strip() for part in text.split("\n" if separator == "newline" else separator)]


def require_no_lists(cells: Sequence[object], column: str, where: str) -> None:
    """Refuse to guess where most of a column's cells look like several captions with a mark between them."""
    texts = [text for cell in cells if isinstance(cell, str) and (text := cell.strip()) and not LIST.fullmatch(text)]
    marks = {"|": "'|'"} | ({";": "';'", "\n": "newline"} if column.lower().endswith("s") else {})
    for mark, option in marks.items():
        if 2 * sum(mark in text for text in texts) > len(texts):
            raise SdrsicError(
                f"{where}: most cells of {column!r} hold {mark!r}. If that separates captions, give "
                f"--caption-separator {option}; if not, --caption-separator none."
            )


def _caption(value: object, where: str) -> str:
    if isinstance(value, Mapping):
        value = next((value[field] for field in FIELDS if field in value), value)
    if isinstance(value, Mapping | list | bytes):
        raise SdrsicError(f"{where} has a caption that is not text. Give text, or a list of texts.")
    return as_text(value)


def _unquoted(item: str, where: str) -> str:
    try:
        return str(json.loads(item, strict=False)).strip()
    except ValueError:
        pass
    try:
        with warnings.catch_warnings(action="ignore"):  # of a backslash that escapes nothing
            return str(ast.literal_eval(item.replace("\n", " "))).strip()
    except (SyntaxError, ValueError):
        raise SdrsicError(f"{where} has a list with a broken escape in {item[:80]!r}. Mend it.") from None
