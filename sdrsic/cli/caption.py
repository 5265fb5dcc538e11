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


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    JSONL = "jsonl"
    CSV = "csv"
    COCO = "coco"
    GEOJSON = "geojson"


# The formats that a file with each suffix may hold, the usual one first. Any other suffix may hold any.
FORMATS = {
    ".json": (Format.JSON, Format.COCO, Format.GEOJSON),
    ".geojson": (Format.GEOJSON,),
    ".coco": (Format.COCO,),
    ".csv": (Format.CSV,),
    ".tsv": (Format.TEXT,),
    ".jsonl": (Format.JSONL,),
    ".ndjson": (Format.JSONL,),
}
# Suffixes of formats that are not written.
MAPS = ".gpkg .shp .dbf .kml .kmz .gml .gpx .fgb .gdb .tab .mif .dxf .topojson .geojsonl .geojsons .geoparquet .mbtiles"
OTHERS = (
    ".xlsx .xls .ods .parquet .feather .arrow .sqlite .sqlite3 .db .h5 .hdf5 .nc .npy .npz .pkl .pickle .pt "
    ".xml .html .htm .yaml .yml .toml .pdf .doc .docx .svg .gif .zip .tar .gz .bz2 .xz .zst"
)


def caption(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Images, scenes, their URLs, or folders.")],
    model: Annotated[Path | None, typer.Option(metavar="DIR", help="A model folder. Default: the ready model.")] = None,
    style: Annotated[Format | None, typer.Option("--format", help="By default, --output's suffix, or text.")] = None,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Write here. Run again to resume.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace --output and start again.")] = False,
    references: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Annotations, whose ids the images get in --format coco.")
    ] = None,
    weights: Annotated[
        list[Path] | None, typer.Option(metavar="PATH", help="A local copy of the encoder's weights; one per network.")
    ] = None,
    beam: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=1000, help="Search with a beam this wide.")
    ] = None,
    consensus: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=1000, help="Take the consensus of this many samples.")
    ] = None,
    confidence: Annotated[
        bool, typer.Option("--confidence", help="Add the chance that each caption is right.")
    ] = False,
    min_confidence: Annotated[
        float | None, typer.Option(metavar="P", min=0, max=1, help="Leave a caption empty below this confidence.")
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
    """Caption images, with the ready model or one that you trained.

    With --tile, --overlap, --bbox or --format geojson, each file is a scene of any size, captioned tile by tile.
    In GeoJSON, a photo that has only its camera's position is a point.

    An unreadable image is reported and the rest are still captioned; the exit status is then 1.
    """
    from sdrsic.imagery.pixels import ImagerySettings
    from sdrsic.imagery.sources import is_url

    style = _format(style, output, references)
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
    if by_topic and (confidence or min_confidence is not None):
        raise SdrsicError(
            "A caption by topic has its topic's probability, and no confidence. Leave out one of the two."
        )
    if confidence and style == Format.COCO:
        raise SdrsicError("COCO results hold no confidence. With --confidence, use --format json or csv.")
    given = ImagerySettings.from_flags(bands, scale, nodata)
    images = [image for path in paths for image in _images(path)]
    if attention and (inside := [path for path in paths if attention.resolve().is_relative_to(Path(path).resolve())]):
        raise SdrsicError(
            f"{attention} is in {inside[0]}, so its pictures would be captioned next. Give another --attention."
        )
    if output:
        _require_plain_file(output)
    ids = _ids(images, references, output) if references else None

    from sdrsic.decoding.captioner import say_cut
    from sdrsic.inference.batch import Files, Pictures, counting, run
    from sdrsic.inference.describing import with_confidence, with_topics
    from sdrsic.inference.output import open_output, writer_for
    from sdrsic.runtime.devices import keep_freed_memory
    from sdrsic.runtime.progress import say

    keep_freed_memory()
    loaded = api.load(model, weights=weights, beam=beam, consensus=consensus, **given.model_dump())
    lengths: Counter[int] = Counter()
    encoder, captioner = loaded.encoder, loaded.captioner
    if by_topic:
        describe = counting(with_topics(captioner, loaded.lda, topic), lengths)
    else:
        describe = counting(with_confidence(captioner, min_confidence or 0, bool(attention)), lengths)
        if confidence or min_confidence or (tiled and style != Format.TEXT):
            loaded.say_uncalibrated()
    job: Job = Files(images, encoder)
    if tiled:
        from sdrsic.imagery.ground import Box
        from sdrsic.inference.scenes import Scenes

        box = None if bbox is None else Box.parse(bbox)
        job = Scenes(images, encoder, tile, overlap or 0, box, style == Format.GEOJSON, captioner.tile_metres)
    alone = len(paths) == 1 and (is_url(paths[0]) or Path(paths[0]).is_file())
    writer = writer_for(style, tiled, by_topic, alone, ids, confidence)
    extras: list[object] = [*([] if beam is None and consensus is None else [beam, consensus]), *([ids] if ids else [])]
    extras += [confidence, min_confidence] * bool(confidence or min_confidence)
    identity = _identity(loaded.folder, job, style, topics, topic, given, alone, attention, *extras) if output else ""
    with open_output(output, identity, writer.head, writer.tail, overwrite) as out:
        if out.finished:
            say(f"{output} is already complete. --overwrite would make it again.")
        elif out.tally.steps:
            say(f"{output}: resuming after {out.tally.steps:,} of {len(job):,}")
        tally = run(job, encoder, describe, writer, out, Pictures(attention, images, encoder) if attention else None)
    say_cut(captioner.settings, lengths, loaded.folder)
    if tiled or output:
        counts = {"captioned": tally.steps - tally.empty - tally.failed, "empty": tally.empty, "failed": tally.failed}
        say(("Tiles: " if tiled else "Images: ") + ", ".join(f"{n:,} {kind}" for kind, n in counts.items() if n))
    if min_confidence is not None:
        say(f"Left {tally.unsure:,} of {tally.rows:,} captions empty, with a confidence below {min_confidence:g}.")
    if tally.failed:
        raise typer.Exit(1)


def _format(style: Format | None, output: Path | None, references: Path | None) -> Format:
    """The one asked for, else the one that --references or the suffix of --output stands for."""
    suffix = output.suffix.lower() if output else ""
    if suffix in MAPS.split():
        raise SdrsicError(
            f"--output is {output}, and {suffix} files are not written. Give a .geojson file, which GIS programs "
            f"open and `ogr2ogr captions{suffix} captions.geojson` converts."
        )
    if suffix in OTHERS.split():
        raise SdrsicError(f"--output is {output}, and {suffix} files are not written. Give a .csv or .json file.")
    fitting = FORMATS.get(suffix, tuple(Format))
    style = style or (Format.COCO if references else fitting[0])
    if references and style != Format.COCO:
        raise SdrsicError("--references gives the images their ids in COCO's results. Use it with --format coco.")
    if style not in fitting:
        raise SdrsicError(f"--output is {output}, and a {suffix} file does not hold {style}. Give it another suffix.")
    return style


def _ids(images: list[str], references: Path, output: Path | None) -> dict[str, int | str]:
    """Each image's id in the annotations, among which the output may lie."""
    from sdrsic.data.annotations import load_annotations
    from sdrsic.data.predictions import match_entries
    from sdrsic.data.reading import ReadOptions

    annotated = load_annotations(references, ReadOptions(), [output] if output else []).entries
    matched = zip(images, match_entries(images, annotated, references), strict=True)
    return {image: entry.name if entry.number is None else entry.number for image, entry in matched}


def _images(given: str) -> list[str]:
    from sdrsic.imagery.images import SUFFIXES, walk
    from sdrsic.imagery.sources import is_url

    if is_url(given):
        return [given]
    path = Path(given)
    if not path.exists():
        raise SdrsicError(f"{path} does not exist. Give an image file, a folder of images, or an http(s) URL.")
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
