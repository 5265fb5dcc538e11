"""`sdrsic index` and `sdrsic search`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from sdrsic.api import indexes as api
from sdrsic.cli import options
from sdrsic.runtime.errors import plural
from sdrsic.runtime.progress import say


def index(
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH...", help="Images, scenes, folders, URLs or STAC files; or an index.")
    ],
    output: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The index. Run again to resume, or to update it.")
    ] = None,
    model: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A model folder. Default: the index's own, or the ready model.")
    ] = None,
    date: Annotated[
        str | None, typer.Option("--date", metavar="DATE", help="When these images were taken, as 2020 or 2020-06-01.")
    ] = None,
    prune: Annotated[bool, typer.Option("--prune", help="Remove the rows of files that are missing here.")] = False,
    weights: options.Weights = None,
    tile: options.Tile = None,
    overlap: options.Overlap = None,
    bands: options.Bands = None,
    scale: options.Scale = None,
    nodata: options.Nodata = None,
) -> None:
    """Encode and describe images, or the tiles of scenes, so that they can be searched.

    A second run does only the files that are new or have changed. With an index as the only path, its rows are
    described again from their stored features, which needs no imagery.

    An unreadable file is reported and the rest are still indexed; the exit status is then 1.
    """
    settings: dict[str, Any] = options.imagery(bands, scale, nodata) | {"tile": tile, "overlap": overlap, "date": date}
    done = api.index(paths, output, model=model, weights=weights, prune=prune, **settings)
    counts = {kind: done[kind] for kind in ("indexed", "unchanged", "moved", "missing", "removed")}
    files = ", ".join(f"{n:,} {kind}" for kind, n in (counts | {"failed": len(done["errors"])}).items() if n)
    anew = f" and {done['described']:,} described again" if done["described"] else ""
    rows = f"Rows in {output or paths[0]}: {done['rows']:,}, with {done['added']:,} new{anew}."
    say(f"Files: {files}. {rows}" if files else rows)
    if done["errors"]:
        raise typer.Exit(1)


def search(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="An index.")],
    text: Annotated[str | None, typer.Argument(metavar="[TEXT]", help="What to look for.")] = None,
    like: Annotated[
        list[str] | None, typer.Option(metavar="IMAGE", help="Look for what resembles this image. May be repeated.")
    ] = None,
    bbox: options.Bbox = None,
    top: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="How many results. Default: 10, or all for --bbox alone.")
    ] = None,
    style: options.Style = None,
    output: options.Output = None,
    overwrite: options.Overwrite = False,
    model: options.MovedModel = None,
    weights: options.Weights = None,
) -> None:
    """Rank the images or tiles of an index by some words or by examples, or list those in a box.

    The best come first, and tiles of one date that overlap count as one place.
    """
    writing: dict[str, Any] = {"output": output or "-", "format": style, "overwrite": overwrite}
    rows = api.search(
        folder, text, like=like or None, bbox=options.box(bbox), top=top, model=model, weights=weights, **writing
    )
    if output or not rows:
        say(f"Wrote {plural(len(rows), 'result')} to {output}." if output else "The search found nothing.")
