"""Flags that several commands share. Most set the parameter of their name under ``datasets.NAME``."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sdrsic.results.writing import Format
from sdrsic.runtime.errors import SdrsicError

if TYPE_CHECKING:
    from sdrsic.runtime.params import Settings


def _flag(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help, show_default=False)


Annotations = Annotated[
    list[str] | None, _flag("--annotations", "FILE", "The file or pattern to read, within the folder. May be repeated.")
]
ImageColumn = Annotated[str | None, _flag("--image-column", "NAME", "The column or key that names the images.")]
CaptionColumns = Annotated[
    list[str] | None, _flag("--caption-column", "NAME", "A column or key of captions. May be repeated.")
]
CaptionSeparator = Annotated[
    str | None, _flag("--caption-separator", "TEXT", "What separates captions in one cell; or newline, or none.")
]
Sheet = Annotated[str | None, _flag("--sheet", "NAME", "The sheet to read, in a workbook.")]
Encoding = Annotated[str | None, _flag("--encoding", "NAME", "The text's encoding, if it is guessed wrongly.")]
Split = Annotated[
    str | None,
    _flag("--split", "HOW", "auto: make one if none is given. fill: complete the given one. new: replace it."),
]
GroupBy = Annotated[
    str | None, _flag("--group-by", "COLUMN", "Keep images with one value of it, or in one `folder`, in one split.")
]
SplitSeed = Annotated[int | None, _flag("--split-seed", "N", "The seed of a split that is made.")]
Weigh = Annotated[
    list[str] | None,
    _flag(
        "--weigh", "FILE=N", "Captions that overrule the others, count N times and stay in training. May be repeated."
    ),
]
SkipUnreadable = Annotated[
    bool | None, typer.Option("--skip-unreadable/--no-skip-unreadable", help="Leave out missing and damaged images.")
]
Bands = Annotated[str | None, _flag("--bands", "R,G,B", "The bands for red, green and blue, counted from 1.")]
Scale = Annotated[str | None, _flag("--scale", "LOW,HIGH", "The values that become black and white, or auto.")]
Nodata = Annotated[str | None, _flag("--nodata", "VALUE", "The value of pixels that hold no data.")]

Model = Annotated[Path | None, _flag("--model", "DIR", "A model folder. Default: the ready model.")]
MovedModel = Annotated[Path | None, _flag("--model", "DIR", "The model that made an index of sdrsic 0.1, if it moved.")]
Weights = Annotated[
    list[Path] | None, _flag("--weights", "PATH", "A local copy of the encoder's weights. Give one for each network.")
]
Tile = Annotated[int | None, _flag("--tile", "PIXELS", "The side of a tile. Default: what suits the model.")]
Overlap = Annotated[int | None, typer.Option(metavar="PIXELS", min=0, help="How far neighbouring tiles overlap.")]
Bbox = Annotated[str | None, _flag("--bbox", "W,S,E,N", "Keep only what meets this box, in degrees.")]
TextStyle = Annotated[Format | None, typer.Option("--format", help="By default, --output's suffix, or text.")]
Style = Annotated[Format | None, typer.Option("--format", help="By default, --output's suffix, or json.")]
Output = Annotated[Path | None, _flag("--output", "FILE", "Write the rows here, in place of printing them.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace --output even if you made or edited it.")]

CheckContent = Annotated[
    bool,
    typer.Option("--check-content", help="Read every file again, on a disk that may hide a change, such as exFAT."),
]


def given(settings: "type[Settings]", **flags: Any) -> dict[str, Any]:
    """Check the flags against these settings, and return those that the user gave."""
    from pydantic import ValidationError

    values = {name: value for name, value in flags.items() if value is not None and value != []}
    if "weigh" in values:
        values["weigh"] = dict(map(_weighed, values["weigh"]))
    try:
        settings.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        raise SdrsicError(f"--{str(problem['loc'][0]).replace('_', '-')} is {problem['input']!r}: {reason}.") from None
    return values


def reading(arguments: dict[str, Any]) -> dict[str, Any]:
    """Check and return those of a command's arguments that say how to read a dataset."""
    from sdrsic.data.dataset import DatasetSettings

    known = {name: value for name, value in arguments.items() if name in DatasetSettings.model_fields}
    return given(DatasetSettings, **known)


def imagery(bands: str | None, scale: str | None, nodata: str | None) -> dict[str, Any]:
    """Return the flags that say how to read rasters as keyword arguments."""
    from sdrsic.imagery.pixels import ImagerySettings

    return ImagerySettings.from_flags(bands, scale, nodata).model_dump()


def box(text: str | None) -> tuple[float, ...] | None:
    """Return the four numbers of --bbox, or None if it was not given."""
    if text is None:
        return None
    from sdrsic.imagery.ground import Box

    return Box.parse(text)


def _weighed(text: str) -> tuple[str, float]:
    file, _, weight = text.rpartition("=")
    with suppress(ValueError):
        if file:
            return file, float(weight)
    raise SdrsicError(f"--weigh is {text!r}: it should be a file within the folder and a number, as corrections.csv=5.")
