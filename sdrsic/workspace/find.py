"""The pipeline's first stages, which make sure of the git-ignored links before DVC deletes any output.

They run from the installed package, since a clone or a queued experiment has no code until they have linked it.
"""

import os
import sys
from pathlib import Path

from sdrsic.formats.workspace import CODE_MARK, DECODERS, FOUND, FOUND_MARKS, RAW, Grid
from sdrsic.runtime.errors import SdrsicError, exit_on_error, own_command
from sdrsic.runtime.files import write_text
from sdrsic.runtime.params import param, require_valid_params
from sdrsic.workspace.links import link, link_code, refresh_copies

ABOUT_DECODERS = "A decoder of your own is one file here, `NAME.py`, for a model's `architecture: NAME`.\n"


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
    if not any(DECODERS.glob("*")):  # DVC would warn of an empty folder
        write_text(DECODERS / "README.md", ABOUT_DECODERS)
    write_text(CODE_MARK, FOUND)


def mark_data(grid: Grid) -> list[str]:
    """Mark the datasets and corpora that are here, and return the others."""
    missing = [name for name in grid.datasets + grid.corpora if name not in param("demo") and not (RAW / name).exists()]
    for name in grid.datasets + grid.corpora:
        if name in missing:
            (FOUND_MARKS / name).unlink(missing_ok=True)
        else:
            write_text(FOUND_MARKS / name, FOUND)
    return missing


def not_here(name: str, grid: Grid) -> SdrsicError:
    command, flag = own_command(), "--corpus " if name in grid.corpora else ""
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
            raise not_here(name, grid)
