import csv
import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from sdrsic.core.errors import SdrsicError


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    CSV = "csv"
    COCO = "coco"


def caption(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Image files, or folders to search.")],
    model: Annotated[Path, typer.Option(metavar="DIR", help="A model folder, from data/models.")],
    output: Annotated[Format, typer.Option("--format", help="How to print the captions.")] = Format.TEXT,
    weights: Annotated[Path | None, typer.Option(metavar="FILE", help="A local copy of the encoder's weights.")] = None,
) -> None:
    """Caption images with a trained model.

    An unreadable image is reported and the rest are still captioned; the exit status is then 1.
    """
    images = [image for path in paths for image in _images(path)]

    from sdrsic.api import load
    from sdrsic.runtime import keep_freed_memory, progress, say

    keep_freed_memory()
    failures: dict[object, SdrsicError] = {}
    captions = []
    stream = load(model, weights=weights)._stream(images, skip=failures.__setitem__)
    with progress("Captioning", len(images)) as advance:
        for text in stream:
            captions.append(text)
            advance(1)

    rows = list(zip((image for image in images if image not in failures), captions, strict=True))
    _print(rows, output, alone=len(paths) == 1 and paths[0].is_file())
    for image in filter(failures.__contains__, images):
        say(f"Error: {failures[image]}")
    if failures:
        raise typer.Exit(1)


def _images(path: Path) -> list[str]:
    from sdrsic.imagery.images import SUFFIXES, walk

    if not path.exists():
        raise SdrsicError(f"{path} does not exist. Give an image file or a folder of images.")
    images = [str(path / name) for name in walk(path)] if path.is_dir() else [str(path)]
    if not images:
        raise SdrsicError(f"{path} holds no image. Give a folder with {', '.join(SUFFIXES)} files.")
    return images


def _print(rows: list[tuple[str, str]], output: Format, alone: bool) -> None:
    if output == Format.TEXT:
        for image, text in rows:
            print(text if alone else f"{image if image.isprintable() else ascii(image)}\t{text}")
    elif output == Format.CSV:
        cells = [[_as_text(cell) for cell in row] for row in rows]
        csv.writer(sys.stdout).writerows([["image", "caption"], *cells])
    else:
        key = "image_id" if output == Format.COCO else "image"
        print(json.dumps([{key: image, "caption": text} for image, text in rows], indent=2))


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
