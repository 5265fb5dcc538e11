"""`sdrsic caption`."""

import hashlib
from collections import Counter
from contextlib import nullcontext
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from sdrsic import api
from sdrsic.runtime.errors import SdrsicError

if TYPE_CHECKING:
    from sdrsic.imagery.pixels import ImagerySettings
    from sdrsic.inference.batch import Job


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    JSONL = "jsonl"
    CSV = "csv"
    COCO = "coco"
    GEOJSON = "geojson"
    GPKG = "gpkg"
    GEOPARQUET = "geoparquet"


# The formats that a file with each suffix may hold, the usual one first. Any other suffix may hold any.
FORMATS = {
    ".json": (Format.JSON, Format.COCO, Format.GEOJSON),
    ".geojson": (Format.GEOJSON,),
    ".coco": (Format.COCO,),
    ".csv": (Format.CSV,),
    ".tsv": (Format.TEXT,),
    ".jsonl": (Format.JSONL,),
    ".ndjson": (Format.JSONL,),
    ".gpkg": (Format.GPKG,),
    ".parquet": (Format.GEOPARQUET,),
    ".geoparquet": (Format.GEOPARQUET,),
}
BINARY = {Format.GPKG: ".gpkg", Format.GEOPARQUET: ".parquet"}
PLACED = (Format.GEOJSON, *BINARY)  # the formats that put each row on a map
# Suffixes of formats that are not written.
MAPS = ".shp .dbf .kml .kmz .gml .gpx .fgb .gdb .tab .mif .dxf .topojson .geojsonl .geojsons .mbtiles"
OTHERS = (
    ".xlsx .xls .ods .feather .arrow .sqlite .sqlite3 .db .h5 .hdf5 .nc .npy .npz .pkl .pickle .pt "
    ".xml .html .htm .yaml .yml .toml .pdf .doc .docx .svg .gif .zip .tar .gz .bz2 .xz .zst"
)


class Request(NamedTuple):
    """The command's arguments, once they are checked."""

    images: list[str]
    alone: bool  # a single file was given
    ids: dict[str, int | str] | None
    style: Format
    output: Path | None
    overwrite: bool
    model: Path | None
    weights: list[Path] | None
    imagery: "ImagerySettings"
    beam: int | None
    consensus: int | None
    confidence: bool
    min_confidence: float | None
    attention: Path | None
    topics: bool
    topic: str | None
    tiled: bool
    tile: int | None
    overlap: int
    bbox: str | None


def caption(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Images, scenes, their URLs, or folders.")],
    model: Annotated[Path | None, typer.Option(metavar="DIR", help="A model folder. Default: the ready model.")] = None,
    style: Annotated[Format | None, typer.Option("--format", help="By default, --output's suffix, or text.")] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write here. Run again to resume, or add new files.")
    ] = None,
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

    With --tile, --overlap, --bbox or a format for maps (geojson, gpkg, geoparquet), each file is a scene of any size,
    captioned tile by tile. On a map, a photo that has only its camera's position is a point.

    An unreadable image is reported and the rest are still captioned; the exit status is then 1.
    """
    from sdrsic.imagery.pixels import ImagerySettings
    from sdrsic.imagery.sources import is_url
    from sdrsic.inference.inputs import images_at
    from sdrsic.inference.output import earlier_first
    from sdrsic.runtime.ranks import spread

    style = format_for(style, output, references)
    by_topic = topics or topic is not None
    tiled = style in PLACED or (tile, overlap, bbox) != (None, None, None)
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
    images = [image for path in paths for image in images_at(path)]
    if attention and (inside := [path for path in paths if attention.resolve().is_relative_to(Path(path).resolve())]):
        raise SdrsicError(
            f"{attention} is in {inside[0]}, so its pictures would be captioned next. Give another --attention."
        )
    if output:
        require_plain_file(output)
        images = images if overwrite else earlier_first(output, images)
    request = Request(
        images=images,
        alone=len(paths) == 1 and (is_url(paths[0]) or Path(paths[0]).is_file()),
        ids=_ids(images, references, output) if references else None,
        style=style,
        output=output,
        overwrite=overwrite,
        model=model,
        weights=weights,
        imagery=given,
        beam=beam,
        consensus=consensus,
        confidence=confidence,
        min_confidence=min_confidence,
        attention=attention,
        topics=topics,
        topic=topic,
        tiled=tiled,
        tile=tile,
        overlap=overlap or 0,
        bbox=bbox,
    )
    if spread(partial(_caption, request)):
        raise typer.Exit(1)


def _caption(asked: Request) -> int:
    """Every rank runs this, and the first writes. Returns how many images or tiles failed."""
    from sdrsic.decoding.captioner import say_cut
    from sdrsic.inference.batch import Files, Pictures, run
    from sdrsic.inference.describing import with_confidence, with_topics
    from sdrsic.inference.output import Inputs, columns_of, open_output, writer_for
    from sdrsic.runtime.devices import keep_freed_memory, rank
    from sdrsic.runtime.progress import say

    keep_freed_memory()
    images, style, output, tiled, least = asked.images, asked.style, asked.output, asked.tiled, asked.min_confidence
    imagery = asked.imagery.model_dump()
    loaded = api.load(asked.model, weights=asked.weights, beam=asked.beam, consensus=asked.consensus, **imagery)
    encoder, captioner = loaded.encoder, loaded.captioner
    if by_topic := asked.topics or asked.topic is not None:
        describe = with_topics(captioner, loaded.lda, asked.topic)
    else:
        describe = with_confidence(captioner, least or 0, bool(asked.attention))
        if asked.confidence or least or (tiled and style != Format.TEXT):
            loaded.say_uncalibrated()
    job: Job = Files(images, encoder)
    if tiled:
        from sdrsic.imagery.ground import Box
        from sdrsic.inference.scenes import Scenes

        box = None if asked.bbox is None else Box.parse(asked.bbox)
        job = Scenes(images, encoder, asked.tile, asked.overlap, box, style in PLACED, captioner.tile_metres)
    writer = writer_for(style, tiled, by_topic, asked.alone, asked.ids, asked.confidence)
    layer = (style, columns_of(tiled, by_topic, asked.confidence)) if style in BINARY else None
    inputs = Inputs(images, partial(_identity, loaded.folder, job, asked))
    pictures = Pictures(asked.attention, images, encoder) if asked.attention else None
    lengths: Counter[int] = Counter()
    with (
        nullcontext()
        if rank()
        else open_output(output, inputs, writer.head, writer.tail, asked.overwrite, layer) as out
    ):
        if out and out.finished:
            say(f"{output} is already complete. --overwrite would make it again.")
        elif out and out.added:
            say(f"{output}: adding {out.added:,} new file{'s' * (out.added > 1)}")
        elif out and out.tally.steps:
            say(f"{output}: resuming after {out.tally.steps:,} of {len(job):,}")
        tally = run(job, encoder, describe, writer, out, lengths, pictures)
    say_cut(captioner.settings, lengths, loaded.folder)
    if tiled or output:
        counts = {"captioned": tally.steps - tally.empty - tally.failed, "empty": tally.empty, "failed": tally.failed}
        say(("Tiles: " if tiled else "Images: ") + ", ".join(f"{n:,} {kind}" for kind, n in counts.items() if n))
    if least is not None:
        say(f"Left {tally.unsure:,} of {tally.rows:,} captions empty, with a confidence below {least:g}.")
    return tally.failed


def format_for(
    style: Format | None, output: Path | None, references: Path | None = None, usual: Format = Format.TEXT
) -> Format:
    """The one asked for, else the one that --references or the suffix of --output stands for, else the usual one."""
    suffix = output.suffix.lower() if output else ""
    if suffix in MAPS.split():
        raise SdrsicError(
            f"--output is {output}, and {suffix} files are not written. Give a .gpkg file, which GIS programs "
            f"open and `ogr2ogr captions{suffix} captions.gpkg` converts."
        )
    if suffix in OTHERS.split():
        raise SdrsicError(f"--output is {output}, and {suffix} files are not written. Give a .csv or .json file.")
    fitting = FORMATS.get(suffix, (usual, *Format))
    style = style or (Format.COCO if references else fitting[0])
    if references and style != Format.COCO:
        raise SdrsicError("--references gives the images their ids in COCO's results. Use it with --format coco.")
    if style in BINARY and not output:
        raise SdrsicError(f"--format {style} is not text, so it needs a file. Add --output FILE{BINARY[style]}.")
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


def require_plain_file(output: Path) -> None:
    from sdrsic.imagery.images import SUFFIXES

    if output.suffix.lower() in SUFFIXES or (output.exists() and not output.is_file()):
        raise SdrsicError(f"--output is {output}: it should be a file for the captions, such as captions.csv.")


def _identity(model: Path, job: "Job", asked: Request, files: int) -> str:
    """A hash of all that the rows of the first so many files depend on."""
    from sdrsic.inference.inputs import model_hashes

    options: list[object] = [asked.style, asked.topics, asked.topic, asked.imagery, asked.alone, asked.attention]
    if (asked.beam, asked.consensus) != (None, None):
        options += [asked.beam, asked.consensus]
    if asked.ids:
        options.append({image: asked.ids[image] for image in asked.images[:files]})
    if asked.confidence or asked.min_confidence:
        options += [asked.confidence, asked.min_confidence]
    return hashlib.sha256(ascii((model_hashes(model), job.identity(files), tuple(options))).encode()).hexdigest()
