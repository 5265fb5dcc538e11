"""Oddities of a dataset. The audit lists them, and some stop it from being added."""

from collections.abc import Sequence
from dataclasses import dataclass

from sdrsic.core.errors import some

EXAMPLES = 10


@dataclass(frozen=True)
class Problem:
    kind: str
    count: int
    message: str
    examples: list[str]

    def __str__(self) -> str:
        if not self.examples:
            return printable(self.message)
        more = f" and {self.count - 3:,} more" if self.count > 3 and len(self.examples) > 3 else ""
        return printable(f"{self.message.removesuffix('.')}: {some(self.examples[:3])}{more}")


def noted(kind: str, cases: Sequence[str], message: str, limit: int | None = EXAMPLES) -> list[Problem]:
    """One problem for all the cases, or none. ``message`` gets their number at ``{}``, and agrees with it at
    ``[one|several]``."""
    if not cases:
        return []
    head, *choices = message.format(f"{len(cases):,}").split("[")
    for choice in choices:
        forms, rest = choice.split("]")
        head += forms.split("|")[len(cases) > 1] + rest
    return [Problem(kind, len(cases), head, list(dict.fromkeys(cases))[:limit])]


def printable(text: str) -> str:
    """Text that cannot steer a terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
