"""CSV and TSV, which include Hugging Face's metadata.csv."""

import csv
import io
from collections.abc import Iterator
from itertools import islice

from sdrsic.core.errors import SdrsicError
from sdrsic.datasets.reading.columns import names_image, not_a_header
from sdrsic.datasets.reading.entry import Entry, as_text, is_image
from sdrsic.datasets.reading.source import MAX_BYTES, Source
from sdrsic.datasets.reading.table import TITLE_ROWS, Numbered, filled, find_header, read_table

SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
DELIMITERS = ",;\t|"


def read(source: Source) -> list[Entry] | None:
    csv.field_size_limit(MAX_BYTES)  # a column may hold whole images; captions have a limit of their own
    tops = {mark: list(islice(filled(_rows(source, source.head, mark)), TITLE_ROWS + 1)) for mark in DELIMITERS}
    headers = {mark: place for mark, top in tops.items() if (place := find_header(top, source.options)) is not None}
    plain = source.path.suffix.lower() == ".txt"
    if plain:  # a line of a read-me may pass for a header
        headers = {m: at for m, at in headers.items() if any(names_image(row) for _, row in tops[m][at + 1 :])}
    if headers:
        delimiter = max(headers, key=lambda mark: (len(tops[mark][headers[mark]][1]), headers[mark]))
        (_, header), *rows = _all_rows(source, delimiter)[headers[delimiter] :]
        return read_table(source, header, rows, "line")
    for delimiter, top in tops.items():
        if _is_bare(top):
            return read_table(source, ["image", "caption"], _all_rows(source, delimiter), "line")
    if not plain:
        not_a_header(source, max((row for top in tops.values() for _, row in top[:3]), key=len, default=()))
    return None


def _is_bare(top: list[Numbered]) -> bool:
    """Whether it is images and sentences without a header, as `sdrsic caption` prints. Class labels are shorter."""
    rows = [row for _, row in top[:TITLE_ROWS]]
    if not all(len(row) == 2 and is_image(as_text(row[0])) for row in rows[:-1] or rows):
        return False
    return 2 * sum(len(as_text(row[-1]).split()) > 2 for row in rows) > len(rows)


def _all_rows(source: Source, delimiter: str) -> list[Numbered]:
    try:
        return list(filled(_rows(source, source.text, delimiter, strict=True)))
    except SdrsicError:
        # Many programs write tabs with no quoting, so a caption may start with a quotation.
        lines = [(number, line.split("\t")) for number, line in enumerate(source.text.split("\n"), 1)]
        if delimiter != "\t" or any(line[0].startswith('"') for _, line in lines):
            raise
        return list(filled(lines))


def _rows(source: Source, text: str, delimiter: str, strict: bool = False) -> Iterator[Numbered]:
    reader, line = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict), 1
    try:
        for row in reader:
            yield line, row
            line = reader.line_num + 1
    except csv.Error:
        raise SdrsicError(
            f"{source}: line {line} opens a quotation mark that does not close at the end of its cell. "
            'Put the whole cell in quotes, and write each " within it as "".'
        ) from None
