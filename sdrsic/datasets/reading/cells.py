"""The captions in one cell of a table: one, or a list in any of the ways that programs and people write one."""

import ast
import json
import re
import warnings
from collections.abc import Mapping, Sequence

from sdrsic.core.errors import SdrsicError
from sdrsic.datasets.reading.entry import as_text

QUOTED = r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')"""
# Python's, JSON's or NumPy's. NumPy prints no commas, so to `literal_eval` its list is one long caption.
LIST = re.compile(rf"\[\s*+(?:{QUOTED}\s*+,?\s*+)*+\]", re.DOTALL)
FIELDS = ("raw", "caption", "text")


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
