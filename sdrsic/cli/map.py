"""`sdrsic map`."""

from pathlib import Path
from typing import Annotated

import typer

from sdrsic.api import maps as api
from sdrsic.cli import options


def draw_map(
    results: Annotated[Path, typer.Argument(metavar="RESULTS", help="An index, or any table of results.")],
    output: Annotated[Path, typer.Option(metavar="FILE.html", help="Write the page here.")],
    title: Annotated[str | None, typer.Option(metavar="TEXT", help="By default, the name of RESULTS.")] = None,
    budget: Annotated[float, typer.Option(metavar="MB", help="The most that the imagery may take.")] = api.MAP_BUDGET,
    basemap: Annotated[bool, typer.Option("--basemap", help="Add OpenStreetMap, which needs the network.")] = False,
    basemap_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Add another base map, whose tiles are at {z}, {x} and {y}.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace --output even if you made or edited it.")
    ] = False,
    bands: options.Bands = None,
    scale: options.Scale = None,
    nodata: options.Nodata = None,
) -> None:
    """Draw results over their imagery, in one HTML file that works offline.

    There you can filter them, export them, and correct captions for `sdrsic train`. Results without a place become a
    gallery. An unreadable image is reported, and its results are shown without a picture.
    """
    from sdrsic.imagery.pixels import ImagerySettings

    given = ImagerySettings.from_flags(bands, scale, nodata).model_dump()
    api.draw_map(
        results, output, title=title, budget=budget, basemap=basemap_url or basemap, overwrite=overwrite, **given
    )
