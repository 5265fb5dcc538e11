from pathlib import Path

import typer

from sdrsic.cli.shell import own_command

# With these DVC may not need the raw data.
WITHOUT_RAW = {"--allow-missing", "--downstream", "--single-item", "-s", "--dry"}


def repro(context: typer.Context) -> None:
    """Run the stages that are out of date.

    Any arguments go to `dvc repro`.
    """
    from sdrsic.core.params import param
    from sdrsic.gate import require_valid_params
    from sdrsic.grid import Grid
    from sdrsic.report.closing import DEFERRED, closing
    from sdrsic.workspace.dvc import run_dvc
    from sdrsic.workspace.inputs import require_inputs
    from sdrsic.workspace.links import link_code
    from sdrsic.workspace.upgrade import upgrade_pipeline

    grid, command = Grid.of(param("grid")), own_command()
    link_code(Path())
    upgrade_pipeline(Path())
    require_valid_params()
    if WITHOUT_RAW.isdisjoint(context.args):
        require_inputs(grid, command)

    if status := run_dvc(["repro", *context.args], environment={} if context.args else {DEFERRED: "1"}):
        raise typer.Exit(status)
    if not context.args:
        print(*closing(grid, param("metrics"), command), sep="\n")
