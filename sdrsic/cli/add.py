from pathlib import Path
from typing import Annotated

import typer

from sdrsic.cli import options
from sdrsic.cli.shell import own_command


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
    bands: options.Bands = None,
    scale: options.Scale = None,
    nodata: options.Nodata = None,
) -> None:
    """Add a dataset or a headline corpus to the grid.

    The layout is detected. Options are kept in params.yaml, under datasets.NAME, and hold if NAME is added again.
    """
    add_dataset(**locals())
    from sdrsic.formats.workspace import DEMO_CORPUS
    from sdrsic.runtime.params import param

    sdrsic = own_command()
    for_corpus = f"{sdrsic} add --corpus NAME PATH/TO/HEADLINES, or {sdrsic} download headlines"
    print("Next:", for_corpus if DEMO_CORPUS in param("grid", "corpora") else f"{sdrsic} repro")


def add_dataset(
    name: str, path: Path, corpus: bool, bands: str | None, scale: str | None, nodata: str | None, **reading: object
) -> None:
    from sdrsic.data.dataset import DatasetSettings
    from sdrsic.imagery.pixels import ImagerySettings
    from sdrsic.workspace.sources import add_source

    imagery = ImagerySettings.from_flags(bands, scale, nodata).model_dump(exclude_none=True) or None
    flags = options.given(DatasetSettings, **reading, imagery=imagery)
    print(f"Added {name}: {add_source(name, path, corpus, flags)}.")
