"""The commands that bring data in, and describe it."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from sdrsic.api import datasets
from sdrsic.api.workspaces import Workspace
from sdrsic.cli import options
from sdrsic.runtime.errors import own_command

DOWNLOADS = Path("data/downloads")


def add(
    name: Annotated[str, typer.Argument(metavar="NAME", help="What to call it in the grid, such as ucm.")],
    path: Annotated[Path, typer.Argument(metavar="PATH", help="Its folder, which is linked and never changed.")],
    corpus: Annotated[bool, typer.Option("--corpus", help="PATH is a headline corpus, for the summarizer.")] = False,
    annotations: options.Annotations = None,
    image_column: options.ImageColumn = None,
    caption_columns: options.CaptionColumns = None,
    caption_separator: options.CaptionSeparator = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    split: options.Split = None,
    group_by: options.GroupBy = None,
    split_seed: options.SplitSeed = None,
    skip_unreadable: options.SkipUnreadable = None,
    weigh: options.Weigh = None,
    bands: options.Bands = None,
    scale: options.Scale = None,
    nodata: options.Nodata = None,
) -> None:
    """Add a dataset or a headline corpus to the grid.

    The layout is detected. Options are kept in params.yaml, under datasets.NAME, and hold if NAME is added again.
    """
    reading = options.reading(locals())
    _print_added(Workspace().add(name, path, corpus=corpus, **options.imagery(bands, scale, nodata), **reading))


def _print_added(added: dict[str, Any]) -> None:
    from sdrsic.workspace.grid import DEMO_CORPUS

    sdrsic = own_command()
    for_corpus = f"{sdrsic} add --corpus NAME PATH/TO/HEADLINES, or {sdrsic} download headlines"
    print(f"Added {added['name']}: {added['holds']}.")
    print("Next:", for_corpus if DEMO_CORPUS in Workspace().grid["corpora"] else f"{sdrsic} repro")


def audit(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A dataset's folder, or its annotation file.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")] = False,
    annotations: options.Annotations = None,
    image_column: options.ImageColumn = None,
    caption_columns: options.CaptionColumns = None,
    caption_separator: options.CaptionSeparator = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    split: options.Split = None,
    group_by: options.GroupBy = None,
    split_seed: options.SplitSeed = None,
    skip_unreadable: options.SkipUnreadable = None,
) -> None:
    """Say what a dataset holds, and what is odd about it.

    It finds repeated captions, test captions and images that training has too, likely typos and bad files.
    """
    from sdrsic.data.audit import printed

    found = datasets.audit(path, **options.reading(locals()))
    print(json.dumps(found, indent=2) if as_json else "\n".join(printed(found)))


def download(
    name: Annotated[str, typer.Argument(metavar="NAME", help="ucm, rsicd, sydney, flickr8k, headlines or weights.")],
    to: Annotated[Path, typer.Option(metavar="DIR", help="Where to keep downloads.")] = DOWNLOADS,
    mirror: Annotated[
        str | None,
        typer.Option(metavar="URL|DIR", envvar="SDRSIC_MIRROR", help="Take the files from NAME/FILE under this."),
    ] = None,
    alias: Annotated[
        str | None, typer.Option("--as", metavar="OTHER", help="Its name in the grid, if not NAME (headlines: news).")
    ] = None,
) -> None:
    """Fetch a public dataset or corpus, then add it.

    `weights` fetches the grid's encoders instead, or outside a workspace the ready model's, for use without a network.
    """
    if name == "weights":
        print(*(f"{network}: {file}" for network, file in Workspace().download_weights().items()), sep="\n")
    else:
        _print_added(Workspace().download(name, to=to, mirror=mirror, alias=alias))
