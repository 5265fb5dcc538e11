from pathlib import Path

import typer

from sdrsic.cli.shell import own_command
from sdrsic.core.errors import SdrsicError

PIPELINE_FORMAT = 1
# With these DVC may not need the raw data.
WITHOUT_RAW = {"--allow-missing", "--downstream", "--single-item", "-s", "--dry"}


def repro(context: typer.Context) -> None:
    """Run the stages that are out of date.

    Any arguments go to `dvc repro`.
    """
    from sdrsic.core.files import require_format
    from sdrsic.core.params import param, read_yaml
    from sdrsic.gate import require_valid_params
    from sdrsic.grid import Grid
    from sdrsic.paths import RAW
    from sdrsic.report.closing import DEFERRED, closing
    from sdrsic.workspace.dvc import run_dvc
    from sdrsic.workspace.links import link_code

    pipeline = Path("dvc.yaml")
    formats = [block.get("sdrsic_format") for block in read_yaml(pipeline).get("vars", []) if isinstance(block, dict)]
    require_format(pipeline, next(filter(None, formats), None), PIPELINE_FORMAT)
    link_code(Path())
    require_valid_params()

    grid, sdrsic = Grid.of(param("grid")), own_command()
    missing = [name for name in grid.datasets + grid.corpora if name not in param("demo") and not (RAW / name).exists()]
    if missing and WITHOUT_RAW.isdisjoint(context.args):  # DVC would delete the stage's outputs and then fail
        flag = "--corpus " if missing[0] in grid.corpora else ""
        raise SdrsicError(
            f"{RAW / missing[0]} leads nowhere. Link it with `{sdrsic} add {flag}{missing[0]} PATH`, "
            f"or work from a remote without it: `{sdrsic} repro --pull --allow-missing`."
        )

    if status := run_dvc(["repro", *context.args], environment={} if context.args else {DEFERRED: "1"}):
        raise typer.Exit(status)
    if not context.args:
        print(*closing(grid, param("metrics"), sdrsic), sep="\n")
