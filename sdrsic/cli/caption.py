import csv
import json
import sys
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sdrsic.core.errors import SdrsicError

if TYPE_CHECKING:
    from sdrsic import TopicCaption

TOPIC_COLUMNS = ("caption", "topic", "words", "probability")

Row = dict[str, Any]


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
    topics: Annotated[bool, typer.Option("--topics", help="One caption for each topic found.")] = False,
    topic: Annotated[str | None, typer.Option(metavar="NUMBER|WORD", help="The caption under this topic.")] = None,
) -> None:
    """Caption images with a trained model.

    An unreadable image is reported and the rest are still captioned; the exit status is then 1.
    """
    if topics and topic is not None:
        raise SdrsicError("--topics captions every topic found, and --topic only one. Give one of the two.")
    if topics and output == Format.COCO:
        raise SdrsicError("COCO results hold one caption per image. With --topics, use --format json or csv.")
    images = [image for path in paths for image in _images(path)]

    from sdrsic.api import load
    from sdrsic.runtime import keep_freed_memory, progress, say

    keep_freed_memory()
    failures: dict[object, SdrsicError] = {}
    loaded, by_topic = load(model, weights=weights), topics or topic is not None
    stream: Iterable[list[Row]]
    if by_topic:
        stream = (list(map(_row, found)) for found in loaded._stream_topics(images, topic, failures.__setitem__))
    else:
        stream = ([{"caption": text}] for text in loaded._stream(images, failures.__setitem__))
    captions = []
    with progress("Captioning", len(images)) as advance:
        for found in stream:
            captions.append(found)
            advance(1)

    read = zip((image for image in images if image not in failures), captions, strict=True)
    rows = [{"image": image} | row for image, found in read for row in found]
    _print(rows, output, by_topic, alone=len(paths) == 1 and paths[0].is_file())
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


def _row(found: "TopicCaption") -> Row:
    return dict(zip(TOPIC_COLUMNS, (found.caption, found.topic, found.words, round(found.probability, 4)), strict=True))


def _print(rows: list[Row], output: Format, by_topic: bool, alone: bool) -> None:
    if output == Format.TEXT:
        for row in rows:
            cells = [] if alone else [row["image"] if row["image"].isprintable() else ascii(row["image"])]
            if by_topic:
                cells.append(f"topic {row['topic']} ({', '.join(row['words'][:3])}) {row['probability']:.2f}")
            print(*cells, row["caption"], sep="\t")
    elif output == Format.CSV:
        header = ["image", *(TOPIC_COLUMNS if by_topic else ["caption"])]
        csv.writer(sys.stdout).writerows([header, *([_as_text(row[name]) for name in header] for row in rows)])
    elif output == Format.COCO:
        print(json.dumps([{"image_id": row["image"], "caption": row["caption"]} for row in rows], indent=2))
    else:
        print(json.dumps(rows, indent=2))


def _as_text(value: object) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    cell = " ".join(value) if isinstance(value, tuple) else str(value)
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
