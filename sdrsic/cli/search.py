"""`sdrsic index` and `sdrsic search`."""

from pathlib import Path
from typing import Annotated

import typer

from sdrsic.api import indexes as api
from sdrsic.cli import options
from sdrsic.cli.caption import Format, format_for, require_plain_file
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.progress import say


def index(
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH...", help="Images, scenes, folders, URLs, STAC items or collections.")
    ],
    output: Annotated[Path, typer.Option(metavar="DIR", help="The index. Run again to resume, or to update it.")],
    model: options.Model = None,
    weights: options.Weights = None,
    tile: options.Tile = None,
    overlap: options.Overlap = None,
    bands: options.Bands = None,
    scale: options.Scale = None,
    nodata: options.Nodata = None,
) -> None:
    """Embed and caption images, or the tiles of scenes, so that they can be searched.

    A second run does only the files that are new or have changed.

    An unreadable file is reported and the rest are still indexed; the exit status is then 1.
    """
    from sdrsic.imagery.pixels import ImagerySettings
    from sdrsic.runtime.devices import keep_freed_memory

    given = ImagerySettings.from_flags(bands, scale, nodata).model_dump()
    keep_freed_memory()
    done = api.index(paths, output, model=model, weights=weights, tile=tile, overlap=overlap, **given)
    counts = {kind: done[kind] for kind in ("indexed", "unchanged", "removed")} | {"failed": len(done["errors"])}
    files = ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count) or "none"
    say(f"Files: {files}. Rows in {output}: {done['rows']:,}, with {done['added']:,} new.")
    if done["errors"]:
        raise typer.Exit(1)


def search(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="An index.")],
    text: Annotated[str | None, typer.Argument(metavar="[TEXT]", help="What to look for.")] = None,
    like: Annotated[str | None, typer.Option(metavar="IMAGE", help="Look for what resembles this image.")] = None,
    bbox: Annotated[str | None, typer.Option(metavar="W,S,E,N", help="Only in this box, in degrees.")] = None,
    top: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="How many results. Default: 10, or all for --bbox alone.")
    ] = None,
    style: Annotated[Format | None, typer.Option("--format", help="By default, --output's suffix, or json.")] = None,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Write here, in place of what is there.")] = None,
    model: Annotated[Path | None, typer.Option(metavar="DIR", help="The index's model, if it has moved.")] = None,
    weights: options.Weights = None,
) -> None:
    """Find the images or tiles of an index that fit some words, resemble an image, or lie in a box.

    The best come first, and tiles that overlap count as one place.
    """
    from sdrsic.inference.output import write_results

    style = format_for(style, output, usual=Format.JSON)
    if style == Format.COCO:
        raise SdrsicError("COCO results hold no score. Use --format json or csv.")
    if output:
        require_plain_file(output)
        if (
            output.resolve() == (folder / "index.json").resolve()
            or output.resolve().parent == (folder / "parts").resolve()
        ):
            raise SdrsicError(f"--output is {output}, which belongs to the index. Give a file elsewhere.")
    box = None
    if bbox is not None:
        from sdrsic.imagery.ground import Box

        box = Box.parse(bbox)
    rows = api.search(folder, text, like=like, bbox=box, top=top, model=model, weights=weights)
    write_results(rows, style, output)
    if output or not rows:
        say(f"Found {len(rows):,}" + (f", now in {output}." if output else "."))
