"""These commands make and run a workspace."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sdrsic.api import training as api
from sdrsic.api.workspaces import Workspace
from sdrsic.cli import options
from sdrsic.runtime.errors import own_command, plural

if TYPE_CHECKING:
    from sdrsic.workspace.forecast import Pending


def train(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A folder of captioned images, or its captions.")],
    start: Annotated[
        str | None, typer.Option("--from", metavar="MODEL", help="Start from `ready`, or from a model folder.")
    ] = None,
    workspace: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to work. Default: NAME-captioner, after PATH.")
    ] = None,
    encoder: Annotated[
        str | None, typer.Option(metavar="NAME", help="In place of the recipe's; dinov2_small_grid is faster.")
    ] = None,
    check_content: options.CheckContent = False,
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
    """Train the recommended model on a folder, in one step.

    Run it again to resume, or to take in changes to the data. PATH may be a table that sdrsic wrote and that you have
    corrected: with --from, the model learns each caption that differs from its `model_caption`.
    """
    flags = options.reading(locals()) | options.imagery(bands, scale, nodata)
    model = api.train(path, start=start, workspace=workspace, encoder=encoder, check_content=check_content, **flags)
    print(Workspace(model.folder.parents[2]).results())


def init(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")]) -> None:
    """Make a workspace: git, DVC and the pipeline."""
    Workspace.init(folder)
    sdrsic = own_command()
    print(
        f"Made the workspace {folder}. It runs a generated demo until you add data:\n"
        f"  cd {shlex.quote(str(folder))}\n"
        f"  {sdrsic} add NAME PATH/TO/DATASET\n"
        f"  {sdrsic} add --corpus NAME PATH/TO/HEADLINES\n"
        f"  {sdrsic} repro"
    )


def preset(
    name: Annotated[str, typer.Argument(metavar="NAME", help="encoders, methods, ablations, topics, best or ready.")],
    dataset: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="In place of the preset's; repeat it.")
    ] = None,
    encoder: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="In place of the preset's; repeat it.")
    ] = None,
) -> None:
    """Set the grid to one of the papers' experiments, or to the recommended recipe."""
    from sdrsic.data.downloads import DOWNLOADS

    here, sdrsic = Workspace(), own_command()
    grid = here.preset(name, datasets=dataset or (), encoders=encoder or ())
    public = {source.corpus or source.name: source.name for source in DOWNLOADS}
    runs = plural(len(grid["runs"]), "run")
    print(f"The grid in params.yaml is now `{name}`: {runs} on {', '.join(grid['datasets'])}. Next:")
    for data in here.missing:
        add = f"{sdrsic} add {'--corpus ' * (data in grid['corpora'])}{data} PATH"
        print(f"  {sdrsic} download {public[data]}   # or: {add}" if data in public else f"  {add}")
    print(f"  {sdrsic} repro")


def repro(
    context: typer.Context,
    dry: Annotated[bool, typer.Option("--dry", help="List the stages that would run, and run none.")] = False,
    check_content: options.CheckContent = False,
) -> None:
    """Run the stages that are out of date, after upgrading a workspace from an earlier release.

    Any other arguments go to `dvc repro`.
    """
    from sdrsic.workspace.repro import DvcError

    here = Workspace()
    if dry:
        return _print_pending(here.pending(*context.args, check_content=check_content))
    try:
        here.repro(*context.args, check_content=check_content)
    except DvcError as error:
        raise typer.Exit(error.status) from None
    if not context.args:
        print(here.results())


def _print_pending(pending: list["Pending"]) -> None:
    headings = {
        True: "These stages will run, unless DVC has cached a run with the same inputs:",
        False: "These will run too, unless their inputs come out as they were:",
    }
    for certain, heading in headings.items():
        if lines := [f"  {one['stage']}, because {one['reason']}" for one in pending if one["certain"] == certain]:
            print(heading, *lines, sep="\n")
    if not pending:
        print("Every stage is up to date.")
