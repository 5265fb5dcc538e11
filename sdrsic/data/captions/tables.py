"""Turning the rows of any table into entries. An image may have one row or several."""

import ast
import json
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from urllib.parse import unquote

from sdrsic.data.captions.entries import (
    NO_PAIRS,
    SPLIT_WORDS,
    AnnotationFile,
    Entry,
    Problem,
    ReadOptions,
    ResultRow,
    are_pair,
    as_name,
    is_image,
    words_in_name,
)
from sdrsic.imagery.tiles import Tile
from sdrsic.results.files import TITLE_ROWS, Numbered, as_text
from sdrsic.results.reading import FORMULA, typed_row
from sdrsic.results.rows import tile_of
from sdrsic.runtime.errors import SdrsicError, some

QUOTED = r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')"""
# Python's, JSON's or NumPy's. NumPy prints no commas, so to `literal_eval` its list is one long caption.
LIST = re.compile(rf"\[\s*+(?:{QUOTED}\s*+,?\s*+)*+\]", re.DOTALL)
NESTED = re.compile(r"""\[\s*[\[{]|\{\s*['"]""")  # the start of JSON that is more than a list of texts
FIELDS = ("raw", "caption", "text", "tokens")
UNSPACED = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{5}")  # a sentence in Thai, Japanese or Chinese
SENTENCE = re.compile(rf"\S\s+\S|\w[.!?\u3002]$|{UNSPACED.pattern}")

# Label Studio's addresses: of a file on its disk, or of an upload, whose name gets a prefix.
SERVED = re.compile(r"(?:.*/)?data/(?:local-files/?\?d=|upload/(?:\d+/)?(?P<prefix>[0-9a-f]{8}-)?)(?P<name>.+)")
QUERY = re.compile(r"^(\w+://[^?]+)\?.*")

IMAGE = (  # by precedence
    *("filename", "imagefilename", "imagefile", "imagename", "imgname", "file", "imagepath", "imgpath", "filepath"),
    *("path", "image", "img", "images", "photo", "picture", "tile", "imageid", "imgid", "tileid", "name", "id"),
)
CAPTIONS = tuple(  # by precedence: beside a column of an earlier line, one of a later line is something else
    re.compile(rf"({names})s?\d*")
    for names in (
        "caption|sentence|description|text|reference",
        "(?:groundtruth|gt|gold|true|target|ref|reference|human)(?:caption|text|sentence)|groundtruth",
        "prediction",
        "comment|raw",
        "textoutput|suffix|response|answer|output|completion|conversation|message|alttext|txt|cap|.+caption",
        "title|token",
    )
)
PLAINLY_CAPTIONS = re.compile(r"(caption|sentence|description|text|reference|prediction|comment|raw)s?\d*")
# Words in the names of columns, in a table of predictions.
GENERATED = re.compile(r"pred(s|ict.*)?|gen(erat.*)?|hyp(s|o|othes.s)?|candidates?|model(output|response|caption)")
TRUTH = re.compile(r"gts?|(ground)?truths?|gold|true|actual|human|original|expected|(ref|reference|target|label)s?")
ASKED = re.compile(r"(prompt|question|instruction|query|input|prefix)s?")
NUMBER = ("imageid", "imgid", "cocoid")
SPLIT = ("split", "subset", "set", "partition")

# A table with an image, a caption and one of these sets of columns is one that sdrsic wrote.
OURS = ({"confidence"}, {"modelcaption"}, {"probability", *Tile._fields})

Cells = Sequence[object]


def find_header(rows: Iterable[Numbered], options: ReadOptions) -> int | None:
    """Return the place of the header among a table's first rows, or None if there is no header."""
    top = [row for _, row in islice(rows, TITLE_ROWS + 1)]
    found = [i for i, row in enumerate(top) if is_header(row, top[i + 1] if i + 1 < len(top) else (), options)]
    # A title such as "Images, captions" may pass for a header too, but the real one is right below it.
    return next((i for i in found if i + 1 not in found or len(top[i + 1]) < len(top[i])), None)


def read_table(file: AnnotationFile, header: Cells, numbered: Iterable[Numbered], unit: str) -> list[Entry]:
    """Return the entries of a table. ``unit`` is what the rows' numbers count in a message, such as "line"."""
    names, rows = file.below(header, numbered, unit)
    columns, separator = choose_columns(file, names, list(rows.values())), file.options.caption_separator
    file.columns = [names[column] for column in (columns.image, *columns.captions)]
    if separator is None:
        for column in columns.captions:
            require_no_lists([row[column] for row in rows.values()], names[column], str(file))

    table = [(row, f"{file}: {unit} {number}") for number, row in rows.items()]
    images = _as_on_disk([_image_in(row[columns.image], names[columns.image], where) for row, where in table])
    texts = [[captions_in(row[column], separator, where) for row, where in table] for column in columns.captions]

    keys = list(map(key, names))
    is_ours = list(map(key, file.columns[:2])) == ["image", "caption"] and any(marks <= set(keys) for marks in OURS)
    # The tags in a table that sdrsic wrote are a model's, and no labels.
    tagging = [c for c, name in enumerate(keys) if name == "tags" and not is_ours and c not in columns.captions]
    entries: dict[str, Entry] = {}
    for (row, where), image, *cells in zip(table, images, *(texts if separator else map(joined, texts)), strict=True):
        name = as_name(image, where)
        result = _result_row(name, dict(zip(keys + names, row * 2, strict=True)), where) if is_ours else None
        if result and result.tile:
            name = f"{name} at {result.tile.x},{result.tile.y}"
        split = None if columns.split is None else file.split(split_in(row[columns.split], names[columns.split]), where)
        group = None if columns.group is None else as_text(row[columns.group])
        known = entries.get(name) or Entry(name, _number(row, columns.number), split, [], group)
        for what, before, now in (("split", known.split, split), ("group", known.group, group)):
            if before and now and before != now:
                raise SdrsicError(
                    f"{where} puts {name} in the {what} {now!r}, but it is in {before!r}. Keep it in one."
                )
        tags = tuple(dict.fromkeys([*known.tags, *(tag for column in tagging for tag in _tags_in(row[column]))]))
        entries[name] = replace(known, split=known.split or split, group=known.group or group, result=result, tags=tags)
        known.captions.extend(text for cell in cells for text in cell)
    return list(entries.values())


def _result_row(image: str, cells: Mapping[str, object], where: str) -> ResultRow:
    """Read the tile and the file's content as any other command would."""
    place = Tile._fields if cells.keys() >= set(Tile._fields) else ()
    row = typed_row({name: cells.get(name) for name in (*place, "content")}, where)
    with suppress(SdrsicError):  # a column of that name may be the user's own
        row |= typed_row({"confidence": cells.get("confidence")}, where)
    return ResultRow(FORMULA.sub("", image), tile_of(row), row.get("confidence"), row.get("content"))


def _number(row: Cells, column: int | None) -> int | str | None:
    text = "" if column is None else as_text(row[column])
    return int(text) if text.isdecimal() and len(text) < 19 and text == str(int(text)) else text or None


def _items(cell: object) -> list[str]:
    """Return the items of a cell that holds a list, or else the cell as the only item."""
    if isinstance(cell, list):
        return [as_text(item.get("path") if isinstance(item, dict) else item) for item in cell]
    text = as_text(cell)
    return [item[1:-1] for item in re.findall(QUOTED, text)] if LIST.fullmatch(text) else [text]


def _image_in(cell: object, column: str, where: str) -> str:
    name, *others = _items(cell) or [""]
    if others:
        raise SdrsicError(f"{where} has {1 + len(others)} images under {column!r}. {NO_PAIRS}")
    if not name:
        raise SdrsicError(f"{where} names no image under {column!r}. Fill it in, or delete the row.")
    return name


def _as_on_disk(images: Sequence[str]) -> list[str]:
    """Return the names that files had before Label Studio served them.

    Uploads that would then share a name keep their prefixes.
    """
    served = {image: found for image in images if (found := SERVED.fullmatch(image))}
    uses = Counter(found["name"] for found in served.values())
    names = {
        image: unquote((found["prefix"] or "") * (uses[found["name"]] > 1) + found["name"])
        for image, found in served.items()
        if found["prefix"] or "?" in image
    }
    return [names.get(image) or _without_query(image) for image in images]


def _without_query(image: str) -> str:
    return bare if is_image(bare := QUERY.sub(r"\1", image)) else image


def split_in(cell: object, column: str) -> str:
    """Return the split that a cell names. In a column of tags, the other tags are ignored."""
    items = _items(cell)
    if _are_tags(column):
        tags = (tag.strip().lower() for item in items for tag in re.split("[,;|]", item))
        items = sorted({SPLIT_WORDS[tag] for tag in tags if tag in SPLIT_WORDS})
    return ", ".join(items)


def _tags_in(cell: object) -> list[str]:
    """Return the tags in a list or a text such as "houses; pond?", without splits or a model's "road 0.71"."""
    tags = (" ".join(tag.lower().split()) for item in _items(cell) for tag in re.split(r"[;|]|,(?!\d)", item))
    return [tag for tag in tags if key(tag) and tag not in SPLIT_WORDS and not re.search(r" [01][.,]\d+$", tag)]


def _are_tags(column: str) -> bool:
    return not words_in_name(column).isdisjoint(("tag", "tags"))


# Which columns hold the image, the captions, the split and the group.


@dataclass(frozen=True)
class Columns:
    image: int
    captions: list[int]
    number: int | None
    split: int | None
    group: int | None


def key(name: object) -> str:
    """Return a column's name in a form in which ``File Name``, ``file_name`` and ``FILENAME`` are equal."""
    return re.sub(r"[\W_]+", "", as_text(name).casefold())


def _answers_to(column: object, name: str) -> bool:
    """Tell whether a column has this name. The column ``data.image`` also has the name ``image``."""
    return key(name) in (key(column), key(as_text(column).rpartition(".")[2]))


def is_header(row: Cells, below: Cells, options: ReadOptions) -> bool:
    """Tell whether a row names a column of captions and one of images. ``below`` is the next row."""
    keys = {key(cell) for cell in row} - {""}
    if options.caption_columns:
        plain = captions = any(_answers_to(cell, name) for cell in row for name in options.caption_columns)
    else:
        generated = options.predicted and any(_has_word(cell, GENERATED) for cell in row)
        captions = generated or bool(caption_families(row))
        plain = options.predicted or any(map(PLAINLY_CAPTIONS.fullmatch, keys))
    if options.image_column:
        return captions and any(_answers_to(cell, options.image_column) for cell in row)
    images = keys.intersection(IMAGE) - (set() if plain else {"name", "id"})  # as of a list of classes and titles
    return captions and len(keys) > 1 and not names_image(row) and bool(images or names_image(below))


def not_a_header(file: AnnotationFile, row: Cells, called: str = "columns") -> None:
    """Note why a row is no header. The hint is shown if no other file holds annotations either."""
    names = [text[:40] for cell in row if (text := as_text(cell))]
    flags = "--prediction-column" if file.options.predicted else "--image-column and --caption-column"
    if file.hint:
        return
    if len(names) > 1 and names_image(row):
        file.hint = f"{file} has no header. Add a first row such as `image,caption`."
    elif len(names) > 1:
        file.hint = f"{file} has the {called} {some(list(map(repr, names)), 12)}. Choose among them with {flags}."


def choose_columns(file: AnnotationFile, header: Cells, rows: Sequence[Cells]) -> Columns:
    options, keys = file.options, [key(name) for name in header]

    def values(column: int) -> set[str]:
        return {as_text(row[column]) for row in rows} - {""}

    def named(names: Sequence[str]) -> list[int]:
        return [column for name in dict.fromkeys(names) for column, found in enumerate(keys) if found == name]

    captions = choose_captions(file, header, rows)
    others = [column for column in range(len(header)) if column not in captions]
    if options.image_column:
        image = _asked(file, header, options.image_column)[0]
    else:
        known = [column for column in named(IMAGE) if column in others]
        files = {c: len(values(c)) for c in [*known, *others] if names_image([row[c] for row in rows[:20]])}
        if are_pair([as_text(header[column]) for column in files]):
            raise SdrsicError(
                f"{file} has images under both {_listed(header, list(files))}. {NO_PAIRS} "
                "If the captions describe one of the two, choose it with --image-column."
            )
        if len(files) > 1 and files.keys().isdisjoint(known):
            raise SdrsicError(f"{file}: {_listed(header, list(files))} all name images. Choose with --image-column.")
        if not files and not known:
            raise SdrsicError(f"{file}: no column names the images. Choose one with --image-column.")
        # File names may repeat from folder to folder, where paths do not.
        image = max([c for c in known if c in files] or files, key=files.__getitem__) if files else known[0]

    others = [column for column in others if column != image]

    def holds_splits(column: int) -> bool:
        name = as_text(header[column])
        found = {split_in(row[column], name).lower() for row in rows} - {""}
        if _are_tags(name):
            return len(found) > 1  # a lone tag `train` may be the vehicle
        return bool(found) and found <= SPLIT_WORDS.keys()

    splits = named(SPLIT) or [column for column in others if holds_splits(column)]
    return Columns(
        image,
        list(dict.fromkeys(captions)),
        next((column for column in named(NUMBER) if column != image), None),
        next(iter(splits), None),
        next(iter(named([key(options.group_by)])), None) if options.group_by else None,
    )


def _asked(file: AnnotationFile, header: Cells, name: str) -> list[int]:
    exact = [column for column, found in enumerate(header) if key(found) == key(name)]
    if columns := exact or [column for column, found in enumerate(header) if _answers_to(found, name)]:
        return columns
    raise SdrsicError(f"{file} has no column {name!r}. It has {_listed(header, range(len(header)))}.")


def choose_captions(file: AnnotationFile, header: Cells, rows: Sequence[Cells]) -> list[int]:
    if file.options.caption_columns:
        return [column for name in file.options.caption_columns for column in _asked(file, header, name)]
    if file.options.predicted:
        return [_generated(file, header, rows)]
    if len(likely := caption_families(header)) > 1:
        raise SdrsicError(
            f"{file}: the captions could be in {_listed(header, [columns[0] for columns in likely])}. "
            "Choose with --caption-column, once for each column that you want."
        )
    return likely[0]


def caption_families(header: Cells) -> list[list[int]]:
    """Return the columns whose names most suggest captions, grouping those that differ only in a number."""
    names = list(map(as_text, header))
    inner, outer = ([name.rpartition(".")[part] for name in names] for part in (2, 0))
    for pattern in CAPTIONS:
        for spelt in (names, inner, outer):
            families = defaultdict(list)
            for column, name in enumerate(spelt):
                if found := pattern.fullmatch(key(name)):
                    families[re.sub(r"s?\d*$", "", key(names[column])), found[1]].append(column)
            if families:
                return list(families.values())
    return []


def _generated(file: AnnotationFile, header: Cells, rows: Sequence[Cells]) -> int:
    """Return the column of a model's captions. If it could be mistaken for the references, ask the user."""
    cells = [[row[column] for row in rows] for column in range(len(header))]
    usual = [column for family in caption_families(header) for column in family]
    prose = [c for c, name in enumerate(header) if is_prose(cells[c]) and not _has_word(name, ASKED)]
    named = [c for c, name in enumerate(header) if _has_word(name, GENERATED) and _may_be_captions(cells[c])]
    candidates = sorted({*usual, *prose, *named})
    rest = [column for column in candidates if not _has_word(header[column], TRUTH)]
    if len(candidates) == 1 and (rest or PLAINLY_CAPTIONS.fullmatch(key(header[candidates[0]]))):
        return candidates[0]
    likely = [column for column in rest if column in named and column in prose] or rest
    if len(likely) == 1 and (likely[0] in named or caption_families([header[likely[0]]])):
        chosen = f"the column {_listed(header, likely)} is scored, and not"
        others = [repr(as_text(header[column])[:40]) for column in candidates if column not in likely]
        file.problems.append(Problem("chosen_column", 1, f"{chosen} {some(others)}.", []))
        return likely[0]
    raise SdrsicError(
        f"{file}: the predictions could be in {_listed(header, candidates or range(len(header)))}. "
        "Choose with --prediction-column, or delete the other columns."
    )


def _has_word(name: object, pattern: re.Pattern[str]) -> bool:
    return any(map(pattern.fullmatch, {key(name), *words_in_name(as_text(name))}))


def _may_be_captions(cells: Cells) -> bool:
    """Tell whether a column could hold captions, and not scores, times or the names of files."""
    texts = [cell for cell in cells if isinstance(cell, str | list) and as_text(cell)]
    blank = not any(map(as_text, cells))
    return blank or (not names_image(texts) and any(letter.isalpha() for text in texts for letter in str(text)))


def is_prose(cells: Cells) -> bool:
    """Tell whether most of the cells that are filled hold three words or more."""
    texts = [text for cell in cells[:200] if isinstance(cell, str | list) and (text := as_text(cell))]
    worded = sum(
        sum(any(map(str.isalpha, word)) for word in text.split()) > 2 or bool(UNSPACED.search(text)) for text in texts
    )
    return 2 * worded > len(texts) and not names_image(texts)


def names_image(cells: Cells) -> bool:
    """Tell whether any cell holds the name of an image file."""
    names = (name for cell in cells if isinstance(cell, str | list) for name in _items(cell)[:1])
    return any(is_image(_without_query(name)) for name in names)


def _listed(header: Cells, columns: Sequence[int]) -> str:
    return some([repr(as_text(header[column])[:40]) for column in columns], 12)


# The captions in one cell: one, or a list in any of the ways that programs and people write one.


def captions_in(cell: object, separator: str | None, where: str) -> list[str]:
    if isinstance(cell, str) and NESTED.match(cell.strip()) and separator is None:
        cell = _parsed(cell.strip())
    if isinstance(cell := _field(cell), list):
        return [text for item in map(_field, cell) for text in _in_item(item, where)] or [""]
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


def joined(cells: list[list[str]]) -> list[list[str]]:
    """Return a column's lists of captions. If they are really lists of words, join each into one caption."""
    inner = [text for cell in cells for text in cell[:-1]]
    if all(len(set(cell)) < 3 for cell in cells) or 10 * sum(bool(SENTENCE.search(t)) for t in inner) > len(inner):
        return cells
    return [[" ".join(cell)] for cell in cells]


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


def _parsed(text: str) -> object:
    """Parse JSON or a Python literal. Any other text is returned as it is."""
    for parse in (json.loads, ast.literal_eval):
        with (
            suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError),
            warnings.catch_warnings(action="ignore"),
        ):
            return parse(text)
    return text


def _field(value: object) -> object:
    return next((value[field] for field in FIELDS if field in value), value) if isinstance(value, Mapping) else value


def _in_item(item: object, where: str) -> list[str]:
    """Return the captions in one item of a list. An inner list holds one caption's words, or more captions."""
    if not isinstance(item, list):
        return [_caption(item, where)]
    texts = [_caption(text, where) for text in item]
    return texts if any(len(text.split()) > 1 for text in texts) else [" ".join(texts)]


def _caption(value: object, where: str) -> str:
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
