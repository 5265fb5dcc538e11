"""Turning a cell back into its column's type, however a spreadsheet, a GIS or pandas has spelt it.

Each function raises ValueError with what the cell should be.
"""

import ast
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from typing import Any

from sdrsic.results.files import as_text
from sdrsic.results.rows import Kind, as_geojson

# Spreadsheets write true and false in the user's language.
YES = {"true", "t", "yes", "y", "1", "wahr", "ja", "vrai", "oui", "verdadero", "verdadeiro", "vero", "si", "sí", "waar"}
NO = {"false", "f", "no", "n", "0", "falsch", "nein", "faux", "non", "falso", "onwaar", "nee"}
DEPTHS = {"Point": 0, "MultiPoint": 1, "LineString": 1, "MultiLineString": 2, "Polygon": 2, "MultiPolygon": 3}
THOUSANDS = re.compile(r"[1-9]\d{0,2}([,.'\s]\d{3})+")
TAG = re.compile(r"(.+?)[\s:]+(\d(?:[.,]\d+)?)")
YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[ T]00:00(?::00)?)?")
YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(?: 0?0:00(?::00)?)?")


def _text(cell: Any) -> str:
    if isinstance(cell, Mapping | list | tuple | bytes):
        raise ValueError("it should be text")
    return os.fspath(cell) if isinstance(cell, str | os.PathLike) else as_text(cell)


def _number(cell: Any) -> float:
    text = str(cell).strip().replace(",", ".").replace("\u2212", "-")
    try:
        number = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError("it should be a number")
    return number


def _whole(cell: Any) -> int:
    if isinstance(cell, str) and THOUSANDS.fullmatch(cell.strip()):
        if re.fullmatch(r"\d+[.,]000", cell.strip()):
            raise ValueError("that mark could separate thousands or decimals, so write the number without it")
        cell = re.sub(r"\D", "", cell)
    if not (number := _number(cell)).is_integer() or not 0 <= number < 2**31:
        raise ValueError("it should be a whole number, and not negative")
    return int(number)


def _bool(cell: Any) -> bool:
    if (word := as_text(cell).casefold().removesuffix(".0")) not in YES | NO:
        raise ValueError("it should be yes or no")
    return word in YES


def _date(cell: Any) -> str:
    """Return ISO text. A date with its year last stays as it is, for ``order_dates`` to settle."""
    if isinstance(cell, datetime) and cell.time() == time():
        cell = cell.date()
    text = cell.isoformat() if isinstance(cell, date) else as_text(cell)
    if re.fullmatch(r"[2-6]\d{4}", text):  # a spreadsheet's count of days
        return (date(1899, 12, 30) + timedelta(int(text))).isoformat()
    for form in ("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y") * any(map(str.isalpha, text)):
        with suppress(ValueError):
            return datetime.strptime(text, form).date().isoformat()
    return "{}-{:0>2}-{:0>2}".format(*found.groups()) if (found := YEAR_FIRST.fullmatch(text)) else text


def order_dates(texts: set[str]) -> dict[str, str | None]:
    """Return the ISO form of each date that has its year last, or None if it could be two days.

    One date such as 6/25/2020 tells the order of day and month for the whole column.
    """
    found = {text: match for text in texts if (match := YEAR_LAST.fullmatch(text))}
    readings = []
    for order in ["d_m"] if any(match[2] == "." for match in found.values()) else ["d_m", "m_d"]:
        forms = {
            text: f"%{order[0]}{m[2]}%{order[2]}{m[2]}%{'Y' if len(m[4]) == 4 else 'y'}" for text, m in found.items()
        }
        try:
            readings.append(
                {text: datetime.strptime(text.split()[0], forms[text]).date().isoformat() for text in found}
            )
        except ValueError:
            continue
    return {text: days.pop() if len(days := {reading[text] for reading in readings}) == 1 else None for text in found}


def _tags(cell: Any) -> dict[str, float]:
    """Read ``trees 0.98; road 0.71``, a dict, or a dict that was saved as text. A tag without a number is certain."""
    try:
        if isinstance(cell, str) and cell.lstrip().startswith(("{", "[")):
            cell = ast.literal_eval(cell.strip())
        if isinstance(cell, str):
            parts = filter(None, map(str.strip, cell.split(";")))
            cell = [found.groups() if (found := TAG.fullmatch(part)) else (part, 1) for part in parts]
        return {str(name): _number(probability) for name, probability in dict(cell).items() if probability is not None}
    except (SyntaxError, TypeError, ValueError, RecursionError):
        raise ValueError("it should be tags with their probabilities, such as `trees 0.98; road 0.71`") from None


def _words(cell: Any) -> list[str]:
    return list(map(str, cell)) if isinstance(cell, list | tuple) else as_text(cell).split()


def _geometry(cell: Any) -> dict[str, Any] | None:
    """Read GeoJSON, a shapely geometry, or the WKT that geopandas writes in a CSV file."""
    try:
        if not isinstance(cell, Mapping):
            import shapely

            if not (cell := as_geojson([shapely.from_wkt(cell) if isinstance(cell, str) else cell])[0]):
                return None
        points = list(_points(cell["coordinates"], DEPTHS[cell["type"]]))
        if all(-360 <= x <= 360 and -90 <= y <= 90 for x, y, *_ in points):
            return dict(cell) if points else None
    except Exception:  # shapely's own errors cannot be named without importing it
        pass
    raise ValueError("it should be a point, line or polygon, in degrees of longitude and latitude or with its CRS")


def _points(coordinates: Any, depth: int) -> Iterator[Any]:
    if not depth:
        yield coordinates
        return
    for part in coordinates:
        yield from _points(part, depth - 1)


PARSERS: dict[Kind, Callable[[Any], Any]] = {
    "text": _text,
    "whole": _whole,
    "number": _number,
    "date": _date,
    "bool": _bool,
    "tags": _tags,
    "words": _words,
    "geometry": _geometry,
}
