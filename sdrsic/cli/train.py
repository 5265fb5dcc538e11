import contextlib
from pathlib import Path
from typing import Annotated

import typer

from sdrsic.cli import options
from sdrsic.cli.add import add_dataset
from sdrsic.cli.repro import reproduce
from sdrsic.cli.shell import own_command
from sdrsic.runtime.errors import SdrsicError


def train(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A folder of images with their captions.")],
    workspace: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to work. Default: NAME-captioner, after PATH.")
    ] = None,
    encoder: Annotated[
        str | None, typer.Option(metavar="NAME", help="In place of the recipe's; dinov2_small_grid is 4 times as fast.")
    ] = None,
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
    """Train the recommended model on a folder, in one step.

    Run it again to resume, or to take in changes to the data.
    """
    flags = {name: value for name, value in locals().items() if name not in ("path", "workspace", "encoder")}
    from sdrsic.workspace.recipe import dataset_name, prepare

    if not path.exists():
        raise SdrsicError(f"{path} does not exist. Give the folder that holds the dataset.")
    path = path.resolve()
    folder = path if path.is_dir() else path.parent
    name = dataset_name(folder)
    workspace, command = workspace or Path(f"{name}-captioner"), own_command()
    prepare(workspace, folder, encoder)
    with contextlib.chdir(workspace):
        add_dataset(name, path, corpus=False, **flags)
        reproduce([], command, workspace)
