"""`sdrsic change`."""

from pathlib import Path
from typing import Annotated

import typer

from sdrsic.api import change as api
from sdrsic.cli import options


def change(
    before: Annotated[str, typer.Argument(metavar="BEFORE", help="The earlier image, folder, URL, STAC or index.")],
    after: Annotated[str, typer.Argument(metavar="AFTER", help="The later one, whose tiles are the rows.")],
    style: options.Style = None,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Write here. Run again to resume.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace --output and start again.")] = False,
    model: options.Model = None,
    weights: options.Weights = None,
    tile: options.Tile = None,
    overlap: options.Overlap = None,
    bbox: options.Bbox = None,
    bands: options.Bands = None,
    scale: options.Scale = None,
    nodata: options.Nodata = None,
) -> None:
    """Say what changed between two dates of imagery, the most changed tile first.

    Files are paired by their place on the map, or by their names if they have none. `sdrsic map` shows the rows with a
    swipe between the two dates.

    An unreadable file is reported and the rest are still compared; the exit status is then 1.
    """
    errors: list[str] = []
    api.change(
        before,
        after,
        output or "-",
        format=style,
        overwrite=overwrite,
        model=model,
        tile=tile,
        overlap=overlap,
        bbox=options.box(bbox),
        weights=weights,
        on_error=errors.append,
        **options.imagery(bands, scale, nodata),
    )
    if errors:
        raise typer.Exit(1)
