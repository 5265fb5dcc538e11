"""`sdrsic caption`."""

from pathlib import Path
from typing import Annotated

import typer

from sdrsic.api import models as api
from sdrsic.cli import options


def caption(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Images, scenes, their URLs, or folders.")],
    model: options.Model = None,
    style: options.TextStyle = None,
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
    tags: Annotated[
        bool, typer.Option("--tags", help="Add the things in each image, with their probabilities.")
    ] = False,
    attention: Annotated[Path | None, typer.Option(metavar="DIR", help="Draw here where each word looked.")] = None,
    topics: Annotated[bool, typer.Option("--topics", help="Write a caption for each topic found.")] = False,
    topic: Annotated[str | None, typer.Option(metavar="NUMBER|WORD", help="Write the caption for this topic.")] = None,
    tile: options.Tile = None,
    overlap: options.Overlap = None,
    bbox: options.Bbox = None,
    bands: options.Bands = None,
    scale: options.Scale = None,
    nodata: options.Nodata = None,
) -> None:
    """Caption images, with the ready model or one that you trained.

    With --tile, --overlap, --bbox or a format for maps (geojson, gpkg, geoparquet), each file is a scene of any size,
    captioned tile by tile. On a map, a photo that has only its camera's position is a point.

    An unreadable image is reported and the rest are still captioned; the exit status is then 1.
    """
    errors: list[str] = []
    api.caption(
        paths,
        output or "-",
        format=style,
        overwrite=overwrite,
        model=model,
        confidence=confidence,
        min_confidence=min_confidence,
        tags=tags,
        topics=topics,
        topic=topic,
        attention=attention,
        references=references,
        tile=tile,
        overlap=overlap,
        bbox=options.box(bbox),
        weights=weights,
        beam=beam,
        consensus=consensus,
        on_error=errors.append,
        **options.imagery(bands, scale, nodata),
    )
    if errors:
        raise typer.Exit(1)
