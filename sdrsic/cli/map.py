"""`sdrsic map` and `sdrsic explore`."""

from pathlib import Path
from typing import Annotated

import typer

from sdrsic.api import maps as api
from sdrsic.cli import options

Basemap = Annotated[bool, typer.Option("--basemap", help="Add OpenStreetMap, which needs the network.")]
BasemapUrl = Annotated[
    str | None, typer.Option(metavar="URL", help="Add another base map, whose tiles are at {z}, {x} and {y}.")
]


def draw_map(
    results: Annotated[Path, typer.Argument(metavar="RESULTS", help="An index, or any table of results.")],
    output: Annotated[Path, typer.Option(metavar="FILE.html", help="Write the page here.")],
    title: Annotated[str | None, typer.Option(metavar="TEXT", help="By default, the name of RESULTS.")] = None,
    budget: Annotated[float, typer.Option(metavar="MB", help="The most that the imagery may take.")] = api.MAP_BUDGET,
    basemap: Basemap = False,
    basemap_url: BasemapUrl = None,
    overwrite: options.Overwrite = False,
    bands: options.Bands = None,
    scale: options.Scale = None,
    nodata: options.Nodata = None,
) -> None:
    """Draw results over their imagery, in one HTML file that works offline.

    There you can filter them, export them, and correct captions for `sdrsic train`. Results without a place become a
    gallery. An unreadable image is reported, and its results are shown without a picture.
    """
    given = options.imagery(bands, scale, nodata)
    api.draw_map(
        results, output, title=title, budget=budget, basemap=basemap_url or basemap, overwrite=overwrite, **given
    )


def explore(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="An index, or a table such as `sdrsic change` writes.")],
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="By default, any free port.", show_default=False)
    ] = 0,
    browser: Annotated[bool, typer.Option(help="Open the link in your browser.")] = True,
    basemap: Basemap = False,
    basemap_url: BasemapUrl = None,
    model: options.MovedModel = None,
    weights: options.Weights = None,
    bands: options.Bands = None,
    scale: options.Scale = None,
    nodata: options.Nodata = None,
) -> None:
    """Open an index in your browser: find all of something, mark tiles right or wrong, correct captions and export.

    A table, such as the rows of `sdrsic change`, can be browsed and corrected too, but not searched by meaning.

    The server listens only on this machine, and needs the link that it prints. Your work is saved as you go.
    """
    from sdrsic.imagery.pixels import ImagerySettings
    from sdrsic.maps.finding import open_collection
    from sdrsic.maps.page import basemap_of
    from sdrsic.maps.server import serve

    base, given = basemap_of(basemap_url or basemap), ImagerySettings.from_flags(bands, scale, nodata)
    serve(open_collection(path, given, model, weights or []), base, port, browser)
