"""When an image was taken, by its tags and its name."""

import datetime
import re
from collections.abc import Mapping
from contextlib import suppress

EARLIEST = 1900
TAKEN = re.compile(r"(exif_)?datetimeoriginal|(acquisition|sensing|capture)_?(date|time|datetime)|date_?acquired")
SAVED = re.compile(r"(tifftag_|exif_)?datetime")  # often the day on which a program wrote the file
DAY = re.compile(r"(?<!\d)(\d{4})([-_.:/]?)(\d\d)\2(\d\d)(?:\d{6})?(?!\d)")
YEAR = re.compile(r"(?:^|([a-z]+)[-_. ]?)(\d{4})(?![\da-z])")
COUNTERS = re.compile(r"[a-z]|img|image|dji|dsc[a-z]?|pict?|photo|frame|tile|patch|chip|crop|row|col|id|no|epsg")


def date_of(stem: str, tags: Mapping[str, object]) -> str | None:
    """Return an ISO date, or only a year. The name is trusted less than a camera's tag, and more than a program's."""
    taken, saved = (
        next(filter(None, (_day(str(tags[key])) for key in tags if kind.fullmatch(key.lower()))), None)
        for kind in (TAKEN, SAVED)
    )
    named = _day(stem) or _year(stem.lower())
    return taken or (saved if saved and saved.startswith(named or "") else named)


def _day(text: str) -> str | None:
    """Return the first date in the text, unless an earlier one follows. Products name their processing day second."""
    days = []
    for year, _, month, day in DAY.findall(text):
        with suppress(ValueError):
            if _is_past(year):
                days.append(datetime.date(int(year), int(month), int(day)).isoformat())
    return days[0] if days and days[0] == min(days) else None


def _year(stem: str) -> str | None:
    """Return the name's only number of four digits, unless it could count files or pixels, as in IMG_2016."""
    found = YEAR.search(stem)
    if not found or len(re.findall(r"(?<!\d)\d{4}(?!\d)", stem)) > 1 or not re.search("[a-z]{2}", stem):
        return None
    return found[2] if _is_past(found[2]) and not COUNTERS.fullmatch(found[1] or "") else None


def _is_past(year: str) -> bool:
    return EARLIEST <= int(year) <= datetime.date.today().year
