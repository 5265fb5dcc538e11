"""`sdrsic map`."""

from pathlib import Path
from typing import Annotated

import typer

from sdrsic import api


def draw_map(
    results: Annotated[Path, typer.Argument(metavar="RESULTS", help="Captions, search results, or an index.")],
    output: Annotated[Path, typer.Option(metavar="FILE.html", help="Write the page here.")],
    title: Annotated[str | None, typer.Option(metavar="TEXT", help="By default, the name of RESULTS.")] = None,
    budget: Annotated[float, typer.Option(metavar="MB", help="The most that the imagery may take.")] = api.MAP_BUDGET,
    basemap: Annotated[bool, typer.Option("--basemap", help="Add OpenStreetMap, which needs the network.")] = False,
    basemap_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Add another base map, whose tiles are at {z}, {x} and {y}.")
    ] = None,
    bands: Annotated[str | None, typer.Option(metavar="R,G,B", help="The bands to use, counted from 1.")] = None,
    scale: Annotated[str | None, typer.Option(metavar="LOW,HIGH|auto", help="The values of black and white.")] = None,
    nodata: Annotated[str | None, typer.Option(metavar="VALUE", help="The value that stands for no data.")] = None,
) -> None:
    """Draw results over their imagery, in one HTML file that works offline.

    There you can filter them, export them, and correct captions for `sdrsic train`. Results without a place become a
    gallery. An unreadable image is reported, and its results are shown without a picture.
    """
    from sdrsic.imagery.pixels import ImagerySettings

    given = ImagerySettings.from_flags(bands, scale, nodata).model_dump()
    api.draw_map(results, output, title=title, budget=budget, basemap=basemap_url or basemap, **given)
