"""From the rows of any table to entries. An image may have one row or several."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

from sdrsic.core.errors import SdrsicError
from sdrsic.datasets.reading.cells import captions_in, require_no_lists
from sdrsic.datasets.reading.columns import Row, choose_columns, is_header, not_a_header
from sdrsic.datasets.reading.entry import Entry, as_name, as_text
from sdrsic.datasets.reading.options import ReadOptions
from sdrsic.datasets.reading.source import Source

TITLE_ROWS = 30  # that may stand above the header

Numbered = tuple[int, Row]


def filled(rows: Iterable[Numbered]) -> Iterable[Numbered]:
    return ((number, row) for number, row in rows if any(map(as_text, row)))


def find_header(rows: Iterable[Numbered], options: ReadOptions) -> int | None:
    """Its place among rows that are not empty."""
    top = [row for _, row in islice(rows, TITLE_ROWS + 1)]
    found = [i for i, row in enumerate(top) if is_header(row, top[i + 1] if i + 1 < len(top) else (), options)]
    # A title such as "Images, captions" may pass for a header too, but the real one is right below it.
    return next((i for i in found if i + 1 not in found or len(top[i + 1]) < len(top[i])), None)


def read_records(source: Source, records: Sequence[Mapping[str, object]]) -> list[Entry] | None:
    """A table whose rows name their own columns."""
    header = list(dict.fromkeys(name for record in records for name in record))
    rows = list(filled(enumerate(([record.get(name) for name in header] for record in records), 1)))
    if not is_header(header, rows[0][1] if rows else (), source.options):
        not_a_header(source, header)
        return None
    return read_table(source, header, rows, "record")


def read_table(source: Source, header: Row, numbered: Iterable[Numbered], unit: str) -> list[Entry]:
    """``unit`` is what the rows' numbers count."""
    names, rows = [as_text(name) for name in header], {}
    while not names[-1]:
        names.pop()
    for number, row in numbered:
        if list(row) != list(header):  # files that were joined repeat it
            rows[number] = [*row[: len(names)], *[None] * (len(names) - len(row))]
        if beyond := [text for cell in row[len(names) :] if (text := as_text(cell))]:
            raise SdrsicError(
                f"{source}: {unit} {number} has {beyond[0][:40]!r} beyond the header's {len(names)} columns. "
                "Put quotes around a caption that holds the separator, or give every column a name."
            )
    columns, separator = choose_columns(source, names, list(rows.values())), source.options.caption_separator
    source.columns = [names[column] for column in (columns.image, *columns.captions)]
    if separator is None:
        for column in columns.captions:
            require_no_lists([row[column] for row in rows.values()], names[column], str(source))

    entries: dict[str, Entry] = {}
    for number, row in rows.items():
        where = f"{source}: {unit} {number}"
        if not as_text(row[columns.image]):
            raise SdrsicError(f"{where} names no image under {names[columns.image]!r}. Fill it in, or delete the row.")
        name = as_name(as_text(row[columns.image]), where)
        split = None if columns.split is None else source.split(row[columns.split], where)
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
