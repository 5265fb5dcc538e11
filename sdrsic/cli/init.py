import shlex
from pathlib import Path
from typing import Annotated

import typer

from sdrsic.cli.shell import own_command


def init(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")]) -> None:
    """Make a workspace: git, DVC and the pipeline."""
    from sdrsic.workspace.create import create_workspace

    create_workspace(folder)
    sdrsic = own_command()
    print(
        f"Made the workspace {folder}. It runs a generated demo until you add data:\n"
        f"  cd {shlex.quote(str(folder))}\n"
        f"  {sdrsic} add NAME PATH/TO/DATASET\n"
        f"  {sdrsic} add --corpus NAME PATH/TO/HEADLINES\n"
        f"  {sdrsic} repro"
    )
