"""`sdrsic caption`."""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from sdrsic.api import models as api
from sdrsic.cli import options
from sdrsic.runtime.errors import SdrsicError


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


def caption(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Images, scenes, their URLs, or folders.")],
    model: options.Model = None,
    style: Annotated[Format | None, typer.Option("--format", help="By default, --output's suffix, or text.")] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write here. Run again to resume, or add new files.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace --output and start again.")] = False,
    references: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Annotations, whose ids the images get in --format coco.")
    ] = None,
    weights: options.Weights = None,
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
    tile: options.Tile = None,
    overlap: options.Overlap = None,
    bbox: Annotated[str | None, typer.Option(metavar="W,S,E,N", help="Only tiles in this box, in degrees.")] = None,
    bands: options.Bands = None,
    scale: options.Scale = None,
    nodata: options.Nodata = None,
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
    from sdrsic.inference.captioning import Request, caption_files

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
        placed=style in PLACED,
        tile=tile,
        overlap=overlap or 0,
        bbox=bbox,
    )
    if spread(partial(caption_files, request, api.load)):
        raise typer.Exit(1)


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
