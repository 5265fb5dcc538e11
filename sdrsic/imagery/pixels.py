"""How a file's values become 8-bit RGB: which bands are shown, on what scale, and what counts as no data."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from PIL import Image
from pydantic import BeforeValidator, Field, SerializerFunctionWrapHandler, ValidationError, model_serializer

from sdrsic.imagery.tiles import Tile, Tiling
from sdrsic.runtime.errors import SdrsicError, some
from sdrsic.runtime.files import read_versioned
from sdrsic.runtime.params import Settings
from sdrsic.runtime.progress import say, wording

FORMAT = 1
BYTES = "uint8"
PERCENTILES = (2, 98)  # of an automatic stretch
MUCH_CLIPPED = 0.25  # a scale that turns this share of the values black or white earns a warning

# What tools fill a border with, beside 0 and the ends of a float's range. In every band at once, it is no measurement.
FILLS = (65535, 32767, 9999, -999, -9999, -10000, -32767, -32768, -99999, 2**31 - 1, -(2**31), 2**32 - 1)
HUGE = 1e30  # beyond this lie the ends of a float's range, which tags and users write rounded
MUCH_FILL = 0.01  # the share of the pixels from which a fill is named
EMPTY = 0.5  # a picture is blank if more than this share of it holds no data
NOISE = 2  # how far compression moves a black or white border
FLAT = 64**2  # so many pixels of a photograph are never all alike
OPAQUE = (255, 65535)
OTHER_UNIT = 100  # two steps this many times apart measure different things, such as counts and reflectance
WINDOW, PIXELS = 256, 4096  # the side of a window that is sampled, and the pixels taken from a full one
WINDOWS, FEW_WINDOWS, MOST_WINDOWS = 256, 16, 1 << 14  # that set a stretch, that check a scale, and that are searched
LISTED = 5  # the files whose scale is printed

COLOURS = ("red", "green", "blue")
COLOUR_NAMES = (r"r|(?!.*(edge|infra)).*\bred\b.*", r"g|.*\bgreen\b.*", r"b|(?!.*coastal).*\bblue\b.*")
SENSOR_NAMES = (r".*\bb0?4\b.*", r".*\bb0?3\b.*", r".*\bb0?2\b.*")  # Sentinel-2's, and Landsat 8's and 9's

Units = tuple[float, float]  # a band's scale and offset tags: it measures its stored value × scale + offset
UNTAGGED: Units = (1.0, 0.0)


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
    """The settings that a user gives, as flags or in params.yaml under ``datasets.NAME.imagery``."""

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
                reason = wording("it should be a number") if name == "nodata" else error.errors()[0]["ctx"]["error"]
                raise SdrsicError(f"--{name} is {text!r}: {reason}, as in --{name} {example}.") from None
        return cls.model_validate(values)


def _number(text: str) -> int | float | str:
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        return text.lower()


class Imagery(ImagerySettings):
    """How a dataset's images are read, and what they are like. Features and models store it.

    The default takes 8-bit images as they are, and stretches each deeper one by itself, as a scale of ``auto`` does.
    """

    band_count: int | None = None  # of the images that ``bands`` were chosen from; None for any
    dtype: str | None = None  # of the images that ``scale`` is for; None for any
    tile: int | None = Field(default=None, gt=0)  # the images' usual side, in pixels
    resolution: float | None = Field(default=None, gt=0)  # their usual metres per pixel
    # The scale and offset tags of the values that ``scale`` counts in. Without them, it counts each file's stored ones.
    units: list[float] | None = Field(default=None, min_length=2, max_length=2)

    @model_serializer(mode="wrap")
    def _without_unused(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in dump(self).items() if name != "units" or value}

    def overridden(self, given: ImagerySettings) -> Self:
        """Return a copy with the user's settings, which then apply to images of any type and number of bands."""
        changes = given.model_dump(exclude_none=True)
        kinds = (("bands", "band_count"), ("scale", "dtype"), ("scale", "units"))
        changes |= {kind: None for name, kind in kinds if name in changes}
        return self.model_copy(update=changes)

    def scale_for(self, dtype: str) -> list[float] | Literal["auto"] | None:
        return self.scale if self.dtype in (None, dtype) else None

    def units_for(self, dtype: str, own: Units) -> Units | None:
        """Return the units to convert an image to, given its first band's ``own``, or None to leave it as stored."""
        if self.units and self.dtype in (None, dtype):
            return self.units[0], self.units[1]
        scale = self.scale_for(dtype)
        return None if isinstance(scale, list) or (scale is None and dtype == BYTES) else (abs(own[0]), own[1])


PLAIN = Imagery()


def read_imagery(path: Path) -> Imagery:
    content = read_versioned(path, FORMAT)
    return Imagery.parse({name: value for name, value in content.items() if name != "format"}, "", path)


@dataclass(frozen=True)
class Bands:
    """What a file says of its bands, which are counted from 1."""

    count: int
    colours: tuple[int, ...] | None  # those that make the picture, where the file leaves no doubt
    names: tuple[str, ...] = ()
    units: tuple[Units, ...] = ()

    @classmethod
    def plain(cls, count: int) -> Self:
        return cls(count, (1, 2, 3) if count > 2 else (1,))

    def choose(self, name: str, imagery: Imagery) -> list[int]:
        """Return the bands to show."""
        example = "--bands 1,2,3" if self.count > 2 else "--bands 1"
        if imagery.bands is None:
            if self.colours is None:
                names = f" ({some([f'{text!r:.30}' for text in self.names], 16)})" if any(self.names) else ""
                order = wording(" if red comes first, as in RGB+NIR files, or the reverse if blue does")
                raise SdrsicError(
                    f"{name} has {self.count} bands{names} and does not say which are red, green and blue. "
                    f"Choose them, as with {example}{order * (self.count > 2)}."
                )
            return list(self.colours)
        if imagery.band_count not in (None, self.count):
            raise SdrsicError(
                f"The model was trained on bands {','.join(map(str, imagery.bands))} of {imagery.band_count}, but "
                f"{name} has {self.count}. Say which of its bands match those, as with {example}."
            )
        if max(imagery.bands) > self.count:
            raise SdrsicError(
                f"{name} has no band {max(imagery.bands)}, only {self.count}. Choose others with --bands."
            )
        return imagery.bands

    def units_of(self, chosen: Sequence[int]) -> list[Units]:
        return [self.units[band - 1] if self.units else UNTAGGED for band in chosen]

    def notes_on(self, chosen: Sequence[int]) -> list[str]:
        """Return a note on which bands are shown, or none for an ordinary picture."""
        if not any(self.names) and list(chosen) == list(range(1, self.count + 1)):
            return []
        names = {band: f" ({name!r:.30})" for band, name in enumerate(self.names, 1) if name}
        shown = ", ".join(f"{band}{names.get(band, '')}" for band in chosen)
        roles = (
            wording("bands {} of {} are red, green and blue.")
            if len(chosen) > 1
            else wording("band {} of {} is shown as grey.")
        )
        return [roles.format(shown, self.count)]


def _words(name: str) -> str:
    return re.sub(r"[\W_]+", " ", name).strip().lower()


def colour_named(name: str) -> str | None:
    """Return red, green or blue, if a band's name or description speaks of just that one."""
    found = [colour for colour, form in zip(COLOURS, COLOUR_NAMES, strict=True) if re.fullmatch(form, _words(name))]
    return found[0] if len(found) == 1 else None


def named_colours(names: Sequence[str]) -> tuple[int, ...] | None:
    """Return the red, green and blue bands, if their descriptions name each just once."""
    plain = list(map(_words, names))
    words = set(" ".join(plain).split())
    unclear = "b1" in words and not {"b8a", "b11"} & words  # a mere count, or an earlier Landsat, whose red is B3
    for patterns in [COLOUR_NAMES] if unclear else [COLOUR_NAMES, SENSOR_NAMES]:
        found = [[band for band, name in enumerate(plain, 1) if re.fullmatch(pattern, name)] for pattern in patterns]
        if all(len(bands) == 1 for bands in found):
            return tuple(bands[0] for bands in found)
    return None


def is_transparency(alpha: np.ndarray) -> bool:
    """Tell true alpha, which is mostly opaque where it is not 0, from near infrared that is tagged as alpha."""
    return bool(2 * np.isin(alpha, OPAQUE).sum() >= np.count_nonzero(alpha))


def matches(values: np.ndarray, nodata: float | None) -> np.ndarray:
    if nodata is None:
        return np.zeros(values.shape, bool)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(np.sign(nodata) * values > HUGE if abs(nodata) > HUGE else values == nodata)


class Pixels(NamedTuple):
    """The values of the chosen bands, before they are scaled to 8 bits."""

    values: np.ndarray  # (H, W, 3) or (H, W, 1)
    dtype: str  # of the file's own values
    missing: np.ndarray  # (H, W): nodata or masked, which becomes black
    hidden: np.ndarray  # (H, W): that, transparent, or 0 or a fill in every band, as in an untagged border
    notes: list[str]  # what the user should know of how they were read

    @classmethod
    def of(
        cls,
        values: np.ndarray,
        bands: Bands,
        chosen: Sequence[int],
        imagery: Imagery,
        invalid: np.ndarray | bool = False,  # as the file has it, in each band
        transparent: np.ndarray | bool = False,
    ) -> "Pixels":
        dtype, notes, own = values.dtype.name, bands.notes_on(chosen), bands.units_of(chosen)
        absent = ~np.isfinite(values) | matches(values, imagery.nodata) | invalid
        # In 8 bits, one band of a real colour is often 0 or 255.
        missing = _in_all_bands(absent) if dtype == BYTES else ~_in_all_bands(~absent)
        hidden = missing | transparent | _in_all_bands(values == 0)
        if dtype != BYTES:
            first = values[..., 0].astype(np.float64)
            filled = (np.isin(first, FILLS) | (abs(first) > HUGE)) & (values == values[..., :1]).all(2) & ~hidden
            hidden |= filled
            if filled.mean() >= MUCH_FILL:
                notes.append(_describe_fill(first[filled][0]))
        units = imagery.units_for(dtype, own[0])
        if units and set(own) != {units}:
            values = _convert(values, own, units)
            notes.append(
                wording(f"its values, {_describe_units(own)}, are converted to those {_describe_units([units])}.")
            )
        elif not units and dtype != BYTES and (zero := -own[0][1] / own[0][0]):
            notes.append(
                wording(f"by its tags, 0 is stored as {zero:g}. The scale counts stored values, so allow for that.")
            )
        return cls(values, dtype, missing, hidden, notes)

    def share_of_data(self) -> float:
        """Return the share of pixels that are not hidden, nor black or white like a collar. A flat colour has 0."""
        blank, values = self.hidden, self.values
        if self.dtype == BYTES:
            blank = blank | _in_all_bands(values <= NOISE) | _in_all_bands(values >= 255 - NOISE)
        first = values[np.unravel_index(self.hidden.argmin(), self.hidden.shape)]
        is_flat = np.count_nonzero(~self.hidden) >= FLAT and (_in_all_bands(values == first) | self.hidden).all()
        return 0.0 if is_flat else 1 - np.count_nonzero(blank) / blank.size

    def crop(self, tile: Tile) -> "Pixels":
        window = np.s_[tile.y : tile.y + tile.height, tile.x : tile.x + tile.width]
        return self._replace(values=self.values[window], missing=self.missing[window], hidden=self.hidden[window])

    def sample(self, count: int) -> np.ndarray:
        """Return the values of about ``count`` evenly spread pixels that hold data."""
        places = np.flatnonzero(~self.hidden)
        places = places[np.linspace(0, len(places) - 1, min(count, len(places))).astype(np.int64)]
        return self.values[np.unravel_index(places, self.hidden.shape)].ravel().astype(np.float64)

    def rgb(self, scale: Sequence[float] | None) -> Image.Image:
        """Return the picture. ``scale`` has the values that become 0 and 255, or is None if they are bytes."""
        values = np.where(self.missing[..., None], 0, self.values) if self.missing.any() else self.values
        if scale is not None:
            low, high = scale
            values = (np.clip(values, low, high, dtype=np.float64) - low) * (255 / (high - low))
            values = values.round(out=values).astype(np.uint8)
            values[self.missing] = 0
        return Image.fromarray(np.ascontiguousarray(np.broadcast_to(values, (*self.missing.shape, 3))))

    def rgba(self, scale: Sequence[float] | None) -> np.ndarray:
        """Return (H, W, 4) colours and opacity. What holds no data is transparent."""
        return np.dstack([np.asarray(self.rgb(scale)), ~self.hidden * np.uint8(255)])


def _in_all_bands(truths: np.ndarray) -> np.ndarray:
    """Return ``truths.all(2)``, which NumPy is many times slower at for so short an axis."""
    return reduce(np.logical_and, np.moveaxis(truths, 2, 0))


def _convert(values: np.ndarray, own: Sequence[Units], units: Units) -> np.ndarray:
    """Convert values to ``units``. If they measure another quantity, only their zero is moved."""
    (scales, offsets), (scale, offset) = np.transpose(own), units
    step = scale if 1 / OTHER_UNIT < abs(scales[0] / scale) < OTHER_UNIT else abs(scales[0])
    return np.asarray(values * (scales / step) + (offsets / step - offset / scale))


def _describe_units(units: Sequence[Units]) -> str:
    tags = (wording(f"scale {scale:g} and offset {offset:g}") for scale, offset in dict.fromkeys(units))
    return wording("without scale or offset tags") if set(units) == {UNTAGGED} else wording(f"with {' or '.join(tags)}")


def _describe_fill(value: float) -> str:
    text = f"{value:g}" if abs(value) > HUGE else f"{value:.0f}"
    return wording(
        f"Warning: {text} looks like a fill, but is not tagged as nodata. If it is one, give --nodata {text}."
    )


class Notes:
    """What the user has been told about the files, so that nothing is said twice. Threads may share it."""

    def __init__(self) -> None:
        self._told: dict[str, object] = {}
        self._scaled: set[str] = set()

    def tell(self, name: str, notes: Iterable[str]) -> None:
        """Say each note for the first file that has it."""
        for note in notes:
            if self._is_new(note):
                say(f"{name}: {note}")

    def warn(self, message: str) -> None:
        if self._is_new(message):
            say(message)

    def tell_scale(self, name: str, description: str) -> None:
        """Say how the first few files are scaled, and every later one that earns a warning."""
        self._scaled.add(name)
        if len(self._scaled) <= LISTED or "Warning" in description:
            self.warn(f"{name}: {description}")
        else:
            self.warn(wording("Further files are scaled by the same rule. --scale LOW,HIGH gives them all one scale."))

    def _is_new(self, text: str) -> bool:
        return self._told.setdefault(text, first := object()) is first  # in one step, as threads share it


def choose_scale(
    name: str, imagery: Imagery, dtype: str, sample: Callable[[int], np.ndarray], notes: Notes | None
) -> list[float] | None:
    """Return the values that become black and white, or None for bytes that stay as they are.

    This is the one rule for every file, tile and array. A given scale comes first, then the model's if it is for this
    type of values, and then a stretch of the whole image. All tiles share it, so that water stays darker than sand.
    ``sample`` returns the values in so many windows of the image.
    """
    scale = imagery.scale_for(dtype)
    if scale is None and dtype == BYTES:
        return None
    if isinstance(scale, list) and not notes:
        return scale
    values = sample(FEW_WINDOWS if isinstance(scale, list) else WINDOWS)
    scale = scale if isinstance(scale, list) else stretch(values)
    if notes:
        notes.tell_scale(name, describe_scale(scale, dtype, values))
    return scale


def sample_windows(read: Callable[[Tile], Pixels | None], tiling: Tiling, windows: int) -> np.ndarray:
    """Return values from about so many windows all over an image. Where few hold data, it searches further."""
    found: list[np.ndarray] = []
    for batch in tiling.scattered(windows):
        for pixels in filter(None, map(read, batch)):
            if share := 1 - pixels.hidden.mean():
                found.append(pixels.sample(math.ceil(PIXELS * share)))
        if len(found) >= windows // 2 or 2 * len(batch) >= MOST_WINDOWS:
            break
    return np.concatenate([np.empty(0), *found])


def stretch(sample: np.ndarray) -> list[float]:
    """Return one scale for all the bands, which keeps the colours' balance."""
    if not len(sample):
        return [0.0, 1.0]
    low, high = np.percentile(sample, PERCENTILES, method="nearest")
    if low == high:
        low, high = sample.min(), sample.max()
    short = [float(f"{end:.6g}") for end in (low, high)]
    return short if short[0] < short[1] else [float(low), float(high if high > low else low + max(1, abs(low)))]


def clipped(scale: Sequence[float], sample: np.ndarray) -> float:
    """Return the share of the values that lie outside the scale."""
    return float(np.mean((sample < scale[0]) | (sample > scale[1]))) if len(sample) else 0.0


def describe_scale(scale: Sequence[float], dtype: str, sample: np.ndarray) -> str:
    """Tell the user what a scale does to these values."""
    (low, high), share = scale, clipped(scale, sample)
    text = wording(f"{dtype} values from {low:g} to {high:g} become 0 to 255, and {share:.0%} lie outside that range.")
    if share < MUCH_CLIPPED:
        return text
    return wording(
        f"{text} Warning: that loses much of the picture. Try --scale {','.join(f'{x:g}' for x in stretch(sample))}."
    )
