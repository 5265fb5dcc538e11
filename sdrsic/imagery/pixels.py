"""How a file's values become 8-bit RGB: which bands are shown, on what scale, and what counts as no data."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from PIL import Image
from pydantic import BeforeValidator, Field, ValidationError

from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import read_versioned
from sdrsic.runtime.params import Settings

FORMAT = 1
BYTES = "uint8"
PERCENTILES = (2, 98)  # of an automatic stretch
MUCH_CLIPPED = 0.25  # a scale that turns this share of the values black or white earns a warning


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


class Pixels(NamedTuple):
    """The values of the chosen bands, before they are scaled to 8 bits."""

    values: np.ndarray  # (H, W, 3) or (H, W, 1), in the file's own type
    missing: np.ndarray  # (H, W): nodata, which becomes black
    hidden: np.ndarray  # (H, W): nodata, transparent, masked, or 0 in every band, as in an untagged border

    @classmethod
    def of(cls, values: np.ndarray, nodata: Iterable[float | None], masked: np.ndarray | None = None) -> "Pixels":
        absent = ~np.isfinite(values)
        with np.errstate(over="ignore"):
            for value in set(nodata) - {None}:
                absent |= values == value
        # In 8 bits, one band of a real colour is often 0 or 255.
        missing = absent.all(2) if values.dtype == BYTES else absent.any(2)
        hidden = missing | ~values.any(2)
        return cls(values, missing, hidden if masked is None else hidden | masked)

    def sample(self, count: int) -> np.ndarray:
        """The values of about ``count`` evenly spread pixels, of those that hold data."""
        places = np.flatnonzero(~self.hidden)
        places = places[np.linspace(0, len(places) - 1, min(count, len(places))).astype(np.int64)]
        return self.values[np.unravel_index(places, self.hidden.shape)].ravel().astype(np.float64)

    def rgb(self, scale: Sequence[float] | None) -> Image.Image:
        """``scale`` has the values that become 0 and 255. Without one, the values are bytes already."""
        values = np.where(self.missing[..., None], 0, self.values) if self.missing.any() else self.values
        if scale is not None:
            low, high = scale
            values = (np.clip(values, low, high, dtype=np.float64) - low) * (255 / (high - low))
            values = values.round(out=values).astype(np.uint8)
            values[self.missing] = 0
        return Image.fromarray(np.ascontiguousarray(np.broadcast_to(values, (*self.missing.shape, 3))))


def choose_bands(name: str, count: int, colours: Sequence[int] | None, imagery: Imagery) -> list[int]:
    """The bands to show, from 1. ``colours`` are those that the file itself marks as its picture, if it does."""
    if imagery.bands is None:
        if colours is None:
            raise SdrsicError(
                f"{name} has {count} bands and does not say which are red, green and blue. "
                f"Choose them, as with --bands {'3,2,1' if count > 2 else '1'}."
            )
        return list(colours)
    if imagery.band_count not in (None, count):
        raise SdrsicError(
            f"The model was trained on bands {','.join(map(str, imagery.bands))} of {imagery.band_count}, but {name} "
            f"has {count}. Say which of its bands match those, as with --bands {'1,2,3' if count > 2 else '1'}."
        )
    if max(imagery.bands) > count:
        raise SdrsicError(f"{name} has no band {max(imagery.bands)}, only {count}. Choose others with --bands.")
    return imagery.bands


def stretch(sample: np.ndarray) -> list[float]:
    """One scale for all the bands, which keeps the colours' balance."""
    if not len(sample):
        return [0.0, 1.0]
    low, high = np.percentile(sample, PERCENTILES, method="nearest")
    if low == high:
        low, high = sample.min(), sample.max()
    short = [float(f"{end:.6g}") for end in (low, high)]
    return short if short[0] < short[1] else [float(low), float(high if high > low else low + max(1, abs(low)))]


def clipped(scale: Sequence[float], sample: np.ndarray) -> float:
    """The share of the values that lie outside the scale."""
    return float(np.mean((sample < scale[0]) | (sample > scale[1]))) if len(sample) else 0.0


def describe_scale(scale: Sequence[float], dtype: str, sample: np.ndarray) -> str:
    """What a scale does to these values, for the user."""
    (low, high), share = scale, clipped(scale, sample)
    text = f"{dtype} values from {low:g} to {high:g} become 0 to 255, and {share:.0%} lie outside that range."
    if share < MUCH_CLIPPED:
        return text
    return f"{text} Warning: that loses much of the picture. Try --scale {','.join(f'{x:g}' for x in stretch(sample))}."
