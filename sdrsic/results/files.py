"""A file that a person or another program saved: its text, and the cells in it as CSV, JSON or a workbook.

Tables of results and datasets' annotations are both read through this, so they accept the same files.
"""

import codecs
import csv
import errno
import io
import json
import os
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from sdrsic.runtime.errors import SdrsicError

HEAD = 1 << 16  # bytes
DELIMITERS = ",;\t|"
TITLE_ROWS = 30  # that may stand above the header

Numbered = tuple[int, Sequence[object]]  # a row's cells, after the number of its line


class SavedFile:
    """A file that is decoded and parsed at most once, however many readers try it."""

    encoding_advice = "Save the file as UTF-8."

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path, self._given = path, encoding
        self.encoding: str | None = None  # that its text was read in, if that is not UTF-8

    def __str__(self) -> str:
        return printable(str(self.path))

    def require_size(self, size: int) -> None:
        """Refuse a file that is too large. A subclass may set a limit."""

    @cached_property
    def head(self) -> str:
        """The start, decoded leniently. It is enough to tell a table from a read-me or a log of any size."""
        with self.path.open("rb") as file:
            start = file.read(HEAD)
        return _plain(start.decode(self._encoding_of(start), errors="replace"))

    @cached_property
    def text(self) -> str:
        self.require_size(require_path(self.path).st_size)
        content = self.path.read_bytes()
        encoding = self._encoding_of(content)
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise SdrsicError(f"{self}: line {line} is not {encoding.upper()} text. {self.encoding_advice}") from None
        if text.removeprefix("\ufeff").encode(errors="replace") != content.removeprefix(codecs.BOM_UTF8):
            self.encoding = encoding
        return _plain(text)

    def _encoding_of(self, content: bytes) -> str:
        """Return the given encoding, or guess it. Short texts would often pass for those of DOS or an old Mac."""
        from chardet import EncodingEra, detect

        if self._given:
            return self._given
        found = detect(content, encoding_era=EncodingEra.MODERN_WEB, max_bytes=len(content) + 1, prefer_superset=True)
        return found["encoding"] or "utf-8"

    @cached_property
    def json(self) -> Any:
        """The content. That of JSON Lines, whatever the file's suffix, is a list."""
        if self.path.suffix.lower() in (".jsonl", ".ndjson") and self.text.lstrip()[:1] != "[":
            return self._json_lines()
        try:
            return json.loads(self.text, strict=False)
        except (ValueError, RecursionError) as error:
            if isinstance(error, json.JSONDecodeError) and error.msg == "Extra data" and error.colno == 1:
                return self._json_lines()
            raise SdrsicError(f"{self} is not valid JSON: {error}. Mend it, or move it out of the folder.") from None

    def _json_lines(self) -> list[Any]:
        records = []
        for number, line in enumerate(self.text.split("\n"), 1):
            try:
                records += [json.loads(line, strict=False)] if line.strip() else []
            except (ValueError, RecursionError) as error:
                why = getattr(error, "msg", error)
                raise SdrsicError(f"{self}: line {number} is not valid JSON ({why}). Mend that line.") from None
        return records

    @cached_property
    def tops(self) -> dict[str, list[Numbered]]:
        """The first rows that are not empty, as each delimiter would split them."""
        return {mark: list(islice(self._rows(self.head, mark), TITLE_ROWS + 1)) for mark in DELIMITERS}

    def table(self, find_header: Callable[[list[Numbered]], int | None]) -> list[Numbered] | None:
        """Return the rows of a CSV file from its header on, or None if ``find_header`` finds none.

        The delimiter is the one that gives the header the most columns.
        """
        headers = {mark: at for mark, top in self.tops.items() if (at := find_header(top)) is not None}
        if not headers:
            return None
        delimiter = max(headers, key=lambda mark: (len(self.tops[mark][headers[mark]][1]), headers[mark]))
        return self.rows(delimiter)[headers[delimiter] :]

    def rows(self, delimiter: str) -> list[Numbered]:
        """Return all the rows of a CSV file that are not empty."""
        try:
            return list(self._rows(self.text, delimiter, strict=True))
        except SdrsicError:
            # Many programs write tabs with no quoting, so a caption may start with a quotation.
            lines = [(number, line.split("\t")) for number, line in enumerate(self.text.split("\n"), 1)]
            if delimiter != "\t" or any(line[0].startswith('"') for _, line in lines):
                raise
            return list(filled(lines))

    def _rows(self, text: str, delimiter: str, strict: bool = False) -> Iterator[Numbered]:
        csv.field_size_limit(2**31 - 1)  # a column may hold whole images
        reader, line = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict), 1
        try:
            for row in reader:
                yield from filled([(line, row)])
                line = reader.line_num + 1
        except csv.Error:
            raise SdrsicError(
                f"{self}: line {line} opens a quotation mark that does not close at the end of its cell. "
                'Put the whole cell in quotes, and write each " within it as "".'
            ) from None

    def sheets(self, also: str | None = None) -> dict[str, list[Numbered]]:
        """Return the rows of each visible sheet, and of the sheet ``also``. A formula gives its saved value."""
        import openpyxl

        sheets = {}
        try:
            with zipfile.ZipFile(self.path) as archive:
                self.require_size(sum(part.file_size for part in archive.infolist() if "/media/" not in part.filename))
            with (
                warnings.catch_warnings(action="ignore"),  # of styles and extensions that openpyxl leaves out
                closing(openpyxl.load_workbook(self.path, read_only=True, data_only=True)) as book,
            ):
                for sheet in book.worksheets:
                    if sheet.sheet_state == "visible" or sheet.title == also:
                        sheet.reset_dimensions()  # some programs record them wrongly
                        sheets[sheet.title] = list(filled(enumerate(sheet.iter_rows(values_only=True), 1)))
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, SyntaxError, TypeError, ValueError):
            raise SdrsicError(
                f"{self} is damaged, encrypted or not a workbook. Save it again as .xlsx or CSV."
            ) from None
        return sheets

    def below(
        self, header: Sequence[object], rows: Iterable[Numbered], unit: str
    ) -> tuple[list[str], dict[int, list[object]]]:
        """Return the header's names, and the rows by their numbers, each with one cell for each name.

        ``unit`` is what the numbers count, such as "line".
        """
        names, cells = [as_text(name) for name in header], {}
        while not names[-1]:
            names.pop()
        for number, row in rows:
            if list(row) != list(header):  # files that were joined repeat it
                cells[number] = [*row[: len(names)], *[None] * (len(names) - len(row))]
            if beyond := [text for cell in row[len(names) :] if (text := as_text(cell))]:
                raise SdrsicError(
                    f"{self}: {unit} {number} has {beyond[0][:40]!r} beyond the header's {len(names)} columns. "
                    "Put quotes around a caption that holds the separator, or give every column a name."
                )
        return names, cells


def filled(rows: Iterable[Numbered]) -> Iterable[Numbered]:
    """Leave out the empty rows."""
    return ((number, row) for number, row in rows if any(map(as_text, row)))


def as_text(value: object) -> str:
    """Return a cell as text, without the spaces around it. Data frames export a blank as NaN, and 78 as 78.0."""
    if isinstance(value, float):
        value = None if value != value else int(value) if value.is_integer() else value
    return "" if value is None else str(value).strip()


def printable(text: str) -> str:
    """Return text that cannot steer a terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def require_path(path: Path) -> os.stat_result:
    """Refuse a path that leads nowhere, with the reason."""
    try:
        return path.stat()
    except OSError as error:
        if error.errno == errno.ELOOP:
            why = "is a loop of symbolic links, or lies behind one. Point the link at a file or folder, or delete it"
        elif error.errno in (errno.ENOENT, errno.ENOTDIR):
            why = "is a link to something that does not exist" if path.is_symlink() else "does not exist"
        else:
            why = f"cannot be read ({error.strerror})"
        raise SdrsicError(f"{printable(str(path))} {why}.") from None


def _plain(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
