"""The pipeline's first stages, which make sure of the git-ignored links before DVC deletes any output.

They run from the installed package, since a clone or a queued experiment has no code until they have linked it.
Each leaves a mark that is in neither git nor DVC's cache, so each runs once in every copy of a workspace.
"""

import os
import sys
from pathlib import Path

from sdrsic.formats.workspace import DECODERS, RAW, Grid
from sdrsic.runtime.checkpoints import WORK, require_valid_params
from sdrsic.runtime.errors import SdrsicError, exit_on_error
from sdrsic.runtime.files import write_text
from sdrsic.runtime.params import param
from sdrsic.workspace.links import link, link_code, refresh_copies

CODE_MARK, DATA_MARKS = WORK / "found-code", WORK / "found"


def find_code() -> None:
    """In an experiment's own folder, also link the data and weights of the workspace that DVC started it from."""
    link_code(Path())
    refresh_copies(Path())
    home = Path(os.environ.get("DVC_ROOT", "."))
    weights = [
        Path(part["weights"]) for block in param("encoders").values() for part in (block, *block.get("join", []))
    ]
    for path in [*(RAW / found.name for found in (home / RAW).glob("*") if found.name not in param("demo")), *weights]:
        if not os.path.lexists(path) and (home / path).exists() and not path.is_absolute():
            link(Path(), path, home / path)
    DECODERS.mkdir(exist_ok=True)
    write_text(CODE_MARK, "")


def mark_data(grid: Grid) -> list[str]:
    """Mark the datasets and corpora that are here, and return the others."""
    missing = [name for name in grid.datasets + grid.corpora if name not in param("demo") and not (RAW / name).exists()]
    for name in grid.datasets + grid.corpora:
        if name in missing:
            (DATA_MARKS / name).unlink(missing_ok=True)
        else:
            write_text(DATA_MARKS / name, "")
    return missing


def not_here(name: str, grid: Grid, command: str) -> SdrsicError:
    flag = "--corpus " if name in grid.corpora else ""
    return SdrsicError(
        f"{RAW / name} leads nowhere. Link it with `{command} add {flag}{name} PATH`, "
        f"or work from a remote without it: `{command} repro --pull --allow-missing`."
    )


if __name__ == "__main__":
    with exit_on_error():
        require_valid_params()
        find_code()
        grid = Grid.of(param("grid"))
        for name in set(sys.argv[1:]).intersection(mark_data(grid)):
            raise not_here(name, grid, "sdrsic")
