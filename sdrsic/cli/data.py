"""The commands that bring data in, and describe it."""

import json
from pathlib import Path
from typing import Annotated

import typer

from sdrsic.cli import options
from sdrsic.runtime.errors import SdrsicError, own_command

DOWNLOADS = Path("data/downloads")
NOT_READING = ("name", "path", "corpus", "bands", "scale", "nodata")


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
    reading = {name: value for name, value in locals().items() if name not in NOT_READING}
    from sdrsic.data.dataset import DatasetSettings
    from sdrsic.formats.workspace import DEMO_CORPUS
    from sdrsic.imagery.pixels import ImagerySettings
    from sdrsic.runtime.params import param
    from sdrsic.workspace.sources import add_source

    imagery = ImagerySettings.from_flags(bands, scale, nodata).model_dump(exclude_none=True) or None
    flags = options.given(DatasetSettings, **reading, imagery=imagery)
    print(f"Added {name}: {add_source(name, path, corpus, flags).holds}.")
    sdrsic = own_command()
    for_corpus = f"{sdrsic} add --corpus NAME PATH/TO/HEADLINES, or {sdrsic} download headlines"
    print("Next:", for_corpus if DEMO_CORPUS in param("grid", "corpora") else f"{sdrsic} repro")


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
    from sdrsic.data import audit as findings
    from sdrsic.data.annotations import unpacked
    from sdrsic.data.audit import describe
    from sdrsic.data.dataset import DatasetSettings, examine

    flags = options.given(
        DatasetSettings,
        annotations=annotations,
        image_column=image_column,
        caption_columns=caption_columns,
        caption_separator=caption_separator,
        sheet=sheet,
        encoding=encoding,
        split=split,
        group_by=group_by,
        split_seed=split_seed,
        skip_unreadable=skip_unreadable,
    )
    settings = DatasetSettings(**flags)
    with unpacked(path, settings) as place:
        found = findings.audit(examine(place, settings))
    print(json.dumps(found, indent=2) if as_json else "\n".join(describe(found)))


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
        return _weights()

    from sdrsic.data.downloads import find_download, parse_mirror, prepare

    source = find_download(name)
    alias, corpus = alias or source.corpus or name, source.corpus is not None
    _require_addable(alias, to / name, corpus)
    add(name=alias, path=prepare(source, to, parse_mirror(mirror)), corpus=corpus)


def _weights() -> None:
    from sdrsic.formats.workspace import Grid
    from sdrsic.metrics.base import parse_metrics
    from sdrsic.metrics.semantic import find_encoder
    from sdrsic.runtime.params import PARAMS, param
    from sdrsic.workspace.sources import fetch_ready_weights, fetch_weights

    if not PARAMS.exists():
        return print(f"ready: {fetch_ready_weights()}")
    for encoder, file in fetch_weights(Grid.of(param("grid"))).items():
        print(f"{encoder}: {file}")
    if "semantic" in parse_metrics(param("metrics")):
        print(f"semantic: {find_encoder()}")


def _require_addable(name: str, folder: Path, corpus: bool) -> None:
    """Refuse now what would fail after the download, or would take the place of the user's own data."""
    from sdrsic.formats.workspace import RAW
    from sdrsic.workspace.links import is_link, target_of
    from sdrsic.workspace.sources import require_free_name

    require_free_name(name, corpus)
    link = RAW / name
    if any(place.resolve() == RAW.resolve() for place in folder.absolute().parents):
        raise SdrsicError(f"{RAW} is for links to data, not for the data. Give --to another folder.")
    if link.exists() and target_of(Path(), link) != folder.resolve():
        fix = f"remove the link {link}" if is_link(Path(), link) else "move that away"
        raise SdrsicError(
            f"{name} already stands for {target_of(Path(), link)}. Choose another name with --as, or {fix}."
        )
