"""`sdrsic find`, `sdrsic layers` and `sdrsic overview`."""

from pathlib import Path
from typing import Annotated

import typer

from sdrsic.api import layers as api
from sdrsic.cli import options

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="An index.")]


def find(
    folder: Folder,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The thing to find, or the name of a saved layer.")],
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Rows with a `label` of yes or no, to add to the layer.")
    ] = None,
    ask: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Give the N tiles that are most worth labelling.")
    ] = None,
    audit: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Give N tiles at random, whose labels measure the layer.")
    ] = None,
    min_probability: Annotated[
        float, typer.Option(metavar="P", min=0, max=1, help="The probability from which a tile is in the layer.")
    ] = 0.5,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="Save the layer under this name, in place of TEXT.")
    ] = None,
    learn_from: Annotated[
        Path | None, typer.Option("--from", metavar="DIR", help="Learn from this other index's layer of the same name.")
    ] = None,
    style: options.Style = None,
    output: options.Output = None,
    overwrite: options.Overwrite = False,
    weights: options.Weights = None,
) -> None:
    """Find every tile that shows a thing, with its probability.

    It starts from the words and learns from your labels, which are kept with the index. To give them by clicking, use
    `sdrsic explore`.
    """
    api.find(
        folder,
        text,
        labels=labels,
        ask=ask,
        audit=audit,
        min_probability=min_probability,
        name=name,
        learn_from=learn_from,
        weights=weights,
        output=output or "-",
        format=style,
        overwrite=overwrite,
    )


def layers(
    folder: Folder,
    forget: Annotated[str | None, typer.Option(metavar="NAME", help="Delete this layer and its labels.")] = None,
    style: options.Style = None,
    output: options.Output = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Export all the tiles of an index, with a column of probabilities for each saved layer."""
    api.layers(folder, forget=forget, output=output or (None if forget else "-"), format=style, overwrite=overwrite)


def overview(
    folder: Folder,
    by: Annotated[Path | None, typer.Option(metavar="ZONES", help="A layer of polygons, to describe each.")] = None,
    style: options.TextStyle = None,
    output: options.Output = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Say what an area holds: the share of its tiles with each tag and layer, and its main themes."""
    api.overview(folder, by=by, output=output or "-", format=style, overwrite=overwrite)
