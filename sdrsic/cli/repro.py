from pathlib import Path

import typer

from sdrsic.cli.shell import own_command

# With these DVC may not need the raw data.
WITHOUT_RAW = {"--allow-missing", "--downstream", "--single-item", "-s", "--dry"}


def repro(context: typer.Context) -> None:
    """Run the stages that are out of date.

    Any arguments go to `dvc repro`.
    """
    reproduce(context.args, own_command())


def reproduce(arguments: list[str], command: str, seen_from: Path = Path()) -> None:
    """``seen_from`` is the way to this workspace from where the user stands."""
    from sdrsic.formats.workspace import Grid
    from sdrsic.report.terminal import DEFERRED, closing
    from sdrsic.runtime.checkpoints import WORK, clear_finished, require_valid_params
    from sdrsic.runtime.dvc import run_dvc
    from sdrsic.runtime.files import exclusive
    from sdrsic.runtime.params import param
    from sdrsic.workspace.find import find_code, mark_data, not_here
    from sdrsic.workspace.inputs import require_weights
    from sdrsic.workspace.links import link_code
    from sdrsic.workspace.unpacked import refresh_unpacked
    from sdrsic.workspace.upgrade import upgrade_pipeline

    grid = Grid.of(param("grid"))
    with exclusive(WORK / "locks" / "repro", "Another `sdrsic repro` is running here. Wait for it, or use a clone."):
        link_code(Path())
        upgrade_pipeline(Path())
        require_valid_params()
        find_code()
        refresh_unpacked(grid.datasets)
        missing = mark_data(grid)
        if WITHOUT_RAW.isdisjoint(arguments):
            if missing:
                raise not_here(missing[0], grid, command)
            if "--pull" not in arguments:
                require_weights(grid)
        if status := run_dvc(["repro", *arguments], environment={} if arguments else {DEFERRED: "1"}):
            raise typer.Exit(status)
        if "--dry" not in arguments:
            clear_finished()
        if not arguments:
            print(*closing(grid, param("metrics"), command, seen_from), sep="\n")
