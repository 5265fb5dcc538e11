"""The kinds of argument that several functions take."""

import os
from collections.abc import Sequence
from typing import Any, Literal

Place = str | os.PathLike[str]
Scale = Sequence[float] | Literal["auto"]


def as_paths(given: Place | Sequence[Place] | None) -> list[str]:
    """Return one path, several or none as a list of strings."""
    return [os.fspath(place) for place in ([given] if isinstance(given, str | os.PathLike) else given or [])]


def without_none(**arguments: Any) -> dict[str, Any]:
    """Return the arguments that the caller gave a value."""
    return {name: value for name, value in arguments.items() if value is not None}
