from pathlib import Path
from typing import Annotated

import typer

from sdrsic.cli.add import add
from sdrsic.runtime.errors import SdrsicError

DOWNLOADS = Path("data/downloads")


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

    `weights` fetches the grid's encoders instead, for machines without a network.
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
    from sdrsic.runtime.params import param
    from sdrsic.workspace.inputs import fetch_weights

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
