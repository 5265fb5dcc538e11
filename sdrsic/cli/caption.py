"""`sdrsic caption`."""

import hashlib
from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sdrsic import api
from sdrsic.runtime.errors import SdrsicError

if TYPE_CHECKING:
    from sdrsic.inference.batch import Job

SMALLEST_TILE, LARGEST_TILE = 16, 8192


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    CSV = "csv"
    COCO = "coco"
    GEOJSON = "geojson"


def caption(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Images, scenes, or folders to search.")],
    model: Annotated[Path, typer.Option(metavar="DIR", help="A model folder, from data/models.")],
    style: Annotated[Format | None, typer.Option("--format", help="By default, --output's suffix, or text.")] = None,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Write here. Run again to resume.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace --output and start again.")] = False,
    weights: Annotated[
        list[Path] | None, typer.Option(metavar="PATH", help="A local copy of the encoder's weights; one per network.")
    ] = None,
    beam: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=1000, help="Search with a beam this wide.")
    ] = None,
    consensus: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=1000, help="Take the consensus of this many samples.")
    ] = None,
    attention: Annotated[Path | None, typer.Option(metavar="DIR", help="Draw here where each word looked.")] = None,
    topics: Annotated[bool, typer.Option("--topics", help="One caption for each topic found.")] = False,
    topic: Annotated[str | None, typer.Option(metavar="NUMBER|WORD", help="The caption under this topic.")] = None,
    tile: Annotated[int | None, typer.Option(metavar="PIXELS", help="A tile's side; by default, as trained.")] = None,
    overlap: Annotated[int | None, typer.Option(metavar="PIXELS", min=0, help="What neighbouring tiles share.")] = None,
    bbox: Annotated[str | None, typer.Option(metavar="W,S,E,N", help="Only tiles in this box, in degrees.")] = None,
    bands: Annotated[str | None, typer.Option(metavar="R,G,B", help="The bands to use, counted from 1.")] = None,
    scale: Annotated[str | None, typer.Option(metavar="LOW,HIGH|auto", help="The values of black and white.")] = None,
    nodata: Annotated[str | None, typer.Option(metavar="VALUE", help="The value that stands for no data.")] = None,
) -> None:
    """Caption images with a trained model.

    With --tile, --overlap, --bbox or --format geojson, each file is a scene of any size, captioned tile by tile.

    An unreadable image is reported and the rest are still captioned; the exit status is then 1.
    """
    from sdrsic.imagery.pixels import ImagerySettings

    style = style or {f".{known}": known for known in Format}.get(output.suffix.lower() if output else "", Format.TEXT)
    by_topic = topics or topic is not None
    tiled = style == Format.GEOJSON or (tile, overlap, bbox) != (None, None, None)
    if topics and topic is not None:
        raise SdrsicError("--topics captions every topic found, and --topic only one. Give one of the two.")
    if (topics or tiled) and style == Format.COCO:
        several = "--topics" if topics else "tiles"
        raise SdrsicError(f"COCO results hold one caption per image. With {several}, use --format json or csv.")
    if attention and (tiled or by_topic):
        raise SdrsicError("--attention draws whole images with one caption each. Leave out the tiles and topics.")
    if attention and attention.exists() and not attention.is_dir():
        raise SdrsicError(f"--attention is {attention}: it should be a folder for the pictures.")
    if tile is not None and not SMALLEST_TILE <= tile <= LARGEST_TILE:
        raise SdrsicError(f"--tile is {tile}: it should be from {SMALLEST_TILE} to {LARGEST_TILE} pixels.")
    given = ImagerySettings.from_flags(bands, scale, nodata)
    images = [image for path in paths for image in _images(path)]
    if attention and (inside := [path for path in paths if attention.resolve().is_relative_to(path.resolve())]):
        raise SdrsicError(
            f"{attention} is in {inside[0]}, so its pictures would be captioned next. Give another --attention."
        )
    if output:
        _require_plain_file(output)

    from sdrsic.decoding.captioner import say_cut
    from sdrsic.inference.batch import Files, Pictures, counting, describer, run
    from sdrsic.inference.output import open_output, writer_for
    from sdrsic.runtime.devices import keep_freed_memory
    from sdrsic.runtime.progress import say

    keep_freed_memory()
    loaded = api.load(model, weights=weights, beam=beam, consensus=consensus, **given.model_dump())
    lengths: Counter[int] = Counter()
    describe, encoder = counting(describer(loaded, by_topic, topic, bool(attention)), lengths), loaded.encoder
    job: Job = Files(images, encoder)
    if tiled:
        from sdrsic.imagery.ground import Box
        from sdrsic.inference.scenes import Scenes

        box = None if bbox is None else Box.parse(bbox)
        job = Scenes(images, encoder, tile, overlap or 0, box, polygons=style == Format.GEOJSON)
    alone = len(paths) == 1 and paths[0].is_file()
    writer = writer_for(style, tiled, by_topic, alone)
    search = [] if beam is None and consensus is None else [beam, consensus]
    identity = _identity(model, job, style, topics, topic, given, alone, attention, *search) if output else ""
    with open_output(output, identity, writer.head, writer.tail, overwrite) as out:
        if out.finished:
            say(f"{output} is already complete. --overwrite would make it again.")
        elif out.tally.steps:
            say(f"{output}: resuming after {out.tally.steps:,} of {len(job):,}")
        tally = run(job, encoder, describe, writer, out, Pictures(attention, images, encoder) if attention else None)
    say_cut(loaded.captioner.settings, lengths, loaded.folder)
    if tiled or output:
        counts = {"captioned": tally.steps - tally.empty - tally.failed, "empty": tally.empty, "failed": tally.failed}
        say(("Tiles: " if tiled else "Images: ") + ", ".join(f"{n:,} {kind}" for kind, n in counts.items() if n))
    if tally.failed:
        raise typer.Exit(1)


def _images(path: Path) -> list[str]:
    from sdrsic.imagery.images import SUFFIXES, walk

    if not path.exists():
        raise SdrsicError(f"{path} does not exist. Give an image file or a folder of images.")
    images = [str(path / name) for name in walk(path)] if path.is_dir() else [str(path)]
    if not images:
        raise SdrsicError(f"{path} holds no image. Give a folder with {', '.join(SUFFIXES)} files.")
    return images


def _require_plain_file(output: Path) -> None:
    from sdrsic.imagery.images import SUFFIXES

    if output.suffix.lower() in SUFFIXES or (output.exists() and not output.is_file()):
        raise SdrsicError(f"--output is {output}: it should be a file for the captions, such as captions.csv.")


def _identity(model: Path, job: "Job", *options: object) -> str:
    """A hash of all that the output depends on."""
    from sdrsic.runtime.files import sha256

    files = [sha256(file) for kind in ("model.json", "*.safetensors", "*.py") for file in sorted(model.glob(kind))]
    return hashlib.sha256(ascii((files, job.identity(), options)).encode()).hexdigest()
