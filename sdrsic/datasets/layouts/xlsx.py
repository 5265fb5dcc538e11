"""Excel workbooks: one sheet of captions, or a sheet per split."""

import warnings
import zipfile
import zlib
from contextlib import closing
from dataclasses import replace

from sdrsic.core.errors import SdrsicError, some
from sdrsic.datasets.reading.columns import not_a_header
from sdrsic.datasets.reading.entry import SPLIT_WORDS, Entry, as_text
from sdrsic.datasets.reading.source import Source
from sdrsic.datasets.reading.table import Numbered, filled, find_header, read_table

SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")


def read(source: Source) -> list[Entry] | None:
    if source.path.suffix.lower() in (".xls", ".ods"):
        source.hint = f"Save {source} as .xlsx or CSV."
        return None
    sheets, wanted = _sheets(source), source.options.sheet
    if wanted is not None:
        if wanted not in sheets:
            raise SdrsicError(f"{source} has no sheet {wanted!r}. It has {some(list(map(repr, sheets)), 12)}.")
        sheets = {wanted: sheets[wanted]}
    places = {name: at for name, rows in sheets.items() if (at := find_header(rows, source.options)) is not None}
    if not places:
        widest = (row for rows in sheets.values() for _, row in rows[:3])
        not_a_header(source, max(widest, key=lambda row: sum(map(bool, map(as_text, row))), default=()))
        return None
    splits = {name: SPLIT_WORDS.get(name.strip().lower()) if len(places) > 1 else None for name in places}
    if len(places) > 1 and None in splits.values():
        raise SdrsicError(f"{source} has captions in the sheets {some(list(map(repr, places)))}. Choose with --sheet.")

    entries = []
    for name, place in places.items():
        (_, header), *rows = sheets[name][place:]
        table = read_table(source, header, rows, f"sheet {name!r}, row")
        entries += [replace(entry, split=entry.split or source.split(splits[name], name)) for entry in table]
    return entries


def _sheets(source: Source) -> dict[str, list[Numbered]]:
    """The rows of each sheet that is not hidden. A formula gives the value that was saved with it."""
    import openpyxl

    sheets = {}
    try:
        with zipfile.ZipFile(source.path) as archive:
            source.require_size(sum(part.file_size for part in archive.infolist() if "/media/" not in part.filename))
        with (
            warnings.catch_warnings(action="ignore"),  # of styles and extensions that openpyxl leaves out
            closing(openpyxl.load_workbook(source.path, read_only=True, data_only=True)) as book,
        ):
            for sheet in book.worksheets:
                if sheet.sheet_state == "visible" or sheet.title == source.options.sheet:
                    sheet.reset_dimensions()  # some programs record them wrongly
                    sheets[sheet.title] = list(filled(enumerate(sheet.iter_rows(values_only=True), 1)))
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, SyntaxError, TypeError, ValueError):
        raise SdrsicError(f"{source} is damaged, encrypted or not a workbook. Save it again as .xlsx or CSV.") from None
    return sheets
