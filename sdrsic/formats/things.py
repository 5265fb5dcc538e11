"""The things that can be seen from above, as listed in things.csv, and the words by which a text names them.

A tag is a thing's name. A model may also have tags of the user's own, and each of those is named by its own words.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

UNSURE = "?"  # follows a tag whose describer could not tell whether the thing is there
OTHER = "other"  # the aspect of a tag of the user's own
DENIALS = ("no", "without")
WORD = re.compile(r"[^\W_]+(?:-[^\W_]+)*")

Phrase = tuple[str, ...]


class Thing(NamedTuple):
    """One row of the list."""

    name: str
    aspect: str  # the side of a scene that it belongs to, such as "water"
    implies: str  # a more general tag that holds whenever this one does, or ""
    words: tuple[str, ...]  # in the singular
    meaning: str


def _read() -> dict[str, Thing]:
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file))[1:]
    return {
        name: Thing(name, aspect, implies, tuple(words.split(";")), meaning)
        for name, aspect, implies, words, meaning in rows
    }


THINGS = _read()
ASPECTS = tuple(dict.fromkeys(one.aspect for one in THINGS.values()))


def thing(tag: str) -> Thing:
    """Return a tag's row of the list. A tag of the user's own gets the aspect "other"."""
    return THINGS.get(tag) or Thing(tag, OTHER, "", (tag.removesuffix("s"),), "")


def with_implied(tags: Iterable[str]) -> set[str]:
    """Return these tags and all that they imply: "waves" gives "waves", "sea" and "water"."""
    found = set(tags)
    while implied := {thing(tag).implies for tag in found} - found - {""}:
        found |= implied
    return found


def most_specific(tags: Iterable[str]) -> list[str]:
    """Leave out each tag that another of these implies, and keep the order of the rest."""
    given = list(tags)
    implied = with_implied(thing(tag).implies for tag in given)
    return [tag for tag in given if tag not in implied]


def read_marks(marks: Iterable[str]) -> tuple[set[str], set[str]]:
    """Return the tags that an image has and those that it may have, from marks such as "houses" and "pond?"."""
    given = list(marks)
    present = with_implied(mark for mark in given if not mark.endswith(UNSURE))
    return present, with_implied(mark.removesuffix(UNSURE) for mark in given) - present


@lru_cache(maxsize=8)
def phrases(tags: tuple[str, ...] = tuple(THINGS)) -> dict[Phrase, str]:
    """Return the tag that each sequence of words names, in the singular and in the plural."""
    spelt = [(words + ending, tag) for tag in tags for words in thing(tag).words for ending in ("", "s")]
    return {tuple(WORD.findall(words.lower())): tag for words, tag in [*spelt, *zip(tags, tags, strict=True)]}


def tag_called(text: str, tags: Sequence[str] = tuple(THINGS)) -> str | None:
    """Return the one of ``tags`` that the whole text names, as "Car parks" names "parking lot"."""
    return phrases(tuple(tags)).get(tuple(WORD.findall(text.lower())))


def named_in(text: str, tags: Sequence[str] = tuple(THINGS)) -> list[str]:
    """Return those of ``tags`` that a text names, in its order, without what they imply.

    The longest phrase counts, so "a dirt road" does not name "road". "No cars" names nothing.
    """
    known = phrases((*THINGS, *tags))
    return [tag for tag in dict.fromkeys(_mentions(WORD.findall(text.lower()), known)) if tag in tags]


def _mentions(words: list[str], known: dict[Phrase, str]) -> Iterator[str]:
    start, longest = 0, max(map(len, known))
    while start < len(words):
        starting = (tuple(words[start : start + length]) for length in range(longest, 0, -1))
        phrase = next((phrase for phrase in starting if phrase and phrase in known), ())
        if phrase and not (start and words[start - 1] in DENIALS):
            yield known[phrase]
        start += len(phrase) or 1
