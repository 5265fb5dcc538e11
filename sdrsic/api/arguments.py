"""The kinds of argument that several functions take."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from sdrsic.imagery.pixels import ImagerySettings

Place = str | os.PathLike[str]
Scale = Sequence[float] | Literal["auto"]


def as_paths(given: Place | Sequence[Place] | None) -> list[str]:
    """Return one path, several or none as a list of strings."""
    return [os.fspath(place) for place in ([given] if isinstance(given, str | os.PathLike) else given or [])]


def as_imagery(
    caller: str, bands: Sequence[int] | None, scale: Scale | None, nodata: float | None
) -> "ImagerySettings":
    """Check the arguments that say how to read rasters. ``caller`` is named in any error."""
    from sdrsic.imagery.pixels import ImagerySettings

    return ImagerySettings.parse({"bands": bands, "scale": scale, "nodata": nodata}, "", Path(caller))


def without_none(**arguments: Any) -> dict[str, Any]:
    """Return the arguments that the caller gave a value."""
    return {name: value for name, value in arguments.items() if value is not None}
