"""How pixels become 8-bit RGB: what the user asks for, and what that comes to for a dataset."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError

from sdrsic.core.errors import SdrsicError
from sdrsic.core.files import read_versioned
from sdrsic.core.params import Settings

FORMAT = 1
BYTES = "uint8"


def _bands(value: Any) -> Any:
    if isinstance(value, list | tuple) and len(value) in (1, 3) and all(type(n) is int and n > 0 for n in value):
        return list(value)
    if value is not None:
        raise ValueError("it should be three band numbers for red, green and blue, or one for grey, counted from 1")


def _scale(value: Any) -> Any:
    if isinstance(value, list | tuple) and len(value) == 2:
        if all(type(end) in (int, float) and math.isfinite(end) for end in value) and value[0] < value[1]:
            return list(value)
    elif value in (None, "auto"):
        return value
    raise ValueError("it should be `auto`, or the value that becomes black and a higher one that becomes white")


class ImagerySettings(Settings):
    """params.yaml's ``datasets.NAME.imagery``, and the flags of the same names."""

    bands: Annotated[list[int] | None, BeforeValidator(_bands)] = None
    scale: Annotated[list[float] | Literal["auto"] | None, BeforeValidator(_scale)] = None
    nodata: float | None = None

    @classmethod
    def from_flags(cls, bands: str | None = None, scale: str | None = None, nodata: str | None = None) -> Self:
        """Read the text of ``--bands 4,3,2``, ``--scale 0,3000`` and ``--nodata 0``."""
        values = {}
        for name, text, example in (("bands", bands, "4,3,2"), ("scale", scale, "0,3000"), ("nodata", nodata, "0")):
            if text is None or (name, text.lower()) == ("nodata", "nan"):  # NaN is always nodata
                continue
            parts = [_number(part) for part in text.replace(",", " ").split()]
            values[name] = parts[0] if len(parts) == 1 and name != "bands" else parts
            try:
                cls.model_validate(values)
            except ValidationError as error:
                reason = "it should be a number" if name == "nodata" else error.errors()[0]["ctx"]["error"]
                raise SdrsicError(f"--{name} is {text!r}: {reason}, as in --{name} {example}.") from None
        return cls.model_validate(values)


def _number(text: str) -> int | float | str:
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        return text.lower()


class Imagery(ImagerySettings):
    """A dataset's settings with its scale measured, and what its images are like. Features and models store it.

    The default takes 8-bit images as they are, and refuses others. A scale of ``auto`` stretches each image by itself.
    """

    band_count: int | None = None  # of the images that ``bands`` were chosen from; None for any
    dtype: str | None = None  # of the images that ``scale`` is for; None for any
    tile: int | None = Field(default=None, gt=0)  # the images' usual side, in pixels
    resolution: float | None = Field(default=None, gt=0)  # their usual metres per pixel

    def overridden(self, given: ImagerySettings) -> Self:
        """What is given holds for every image, whatever it is like."""
        changes = given.model_dump(exclude_none=True)
        changes |= {kind: None for name, kind in (("bands", "band_count"), ("scale", "dtype")) if name in changes}
        return self.model_copy(update=changes)

    def scale_for(self, dtype: str) -> list[float] | Literal["auto"] | None:
        return self.scale if self.dtype in (None, dtype) else None


PLAIN = Imagery()


def read_imagery(path: Path) -> Imagery:
    content = read_versioned(path, FORMAT)
    return Imagery.parse({name: value for name, value in content.items() if name != "format"}, "", path)
