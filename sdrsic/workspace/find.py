"""The pipeline's first stages make sure that the code and the data are linked, before DVC deletes any output.

They run from the installed package, since a clone or a queued experiment has no code until they have linked it.
"""

import os
import sys
from pathlib import Path

from sdrsic.metrics.names import SCORERS
from sdrsic.runtime.errors import SdrsicError, exit_on_error, own_command
from sdrsic.runtime.files import write_text
from sdrsic.runtime.params import DECODERS, param
from sdrsic.workspace.grid import DEMO_CORPUS, DEMO_DATASET, Grid
from sdrsic.workspace.links import link, link_code, refresh_copies
from sdrsic.workspace.params import require_valid_params
from sdrsic.workspace.paths import CODE_MARK, FOUND_MARKS, RAW

FOUND = "found\n"
OWN_CODE = {  # the folders of the user's own code, each with the text of its README.md
    DECODERS: "A decoder of your own is one file here, `NAME.py`, for a model's `architecture: NAME`.\n",
    SCORERS: "A metric of your own is one file here, `NAME.py`, for a `NAME` under `metrics` in params.yaml.\n",
}


def find_code(root: Path, home: Path | None = None) -> None:
    """Link the code. An experiment's own folder also gets the data and weights of the workspace at ``home``."""
    link_code(root)
    refresh_copies(root)
    if home:
        demo, encoders = param("demo", root=root), param("encoders", root=root).values()
        weights = [Path(part["weights"]) for block in encoders for part in (block, *block.get("join", []))]
        for path in [*(RAW / found.name for found in (home / RAW).glob("*") if found.name not in demo), *weights]:
            if not os.path.lexists(root / path) and (home / path).exists() and not path.is_absolute():
                link(root, path, home / path)
    for folder, text in OWN_CODE.items():
        if not any((root / folder).glob("*")):  # DVC would warn of an empty folder
            write_text(root / folder / "README.md", text)
    write_text(root / CODE_MARK, FOUND)


def missing_data(root: Path) -> list[str]:
    """Return the grid's datasets and corpora that are neither generated nor linked here."""
    grid = Grid.read(root)
    real = [name for name in grid.datasets + grid.corpora if name not in (DEMO_DATASET, DEMO_CORPUS)]
    return [name for name in real if not (root / RAW / name).exists()]


def mark_data(root: Path) -> list[str]:
    """Leave a mark for each dataset and corpus that is here, and return the names of the others."""
    grid, missing = Grid.read(root), missing_data(root)
    for name in grid.datasets + grid.corpora:
        if name in missing:
            (root / FOUND_MARKS / name).unlink(missing_ok=True)
        else:
            write_text(root / FOUND_MARKS / name, FOUND)
    return missing


def not_here(root: Path, name: str) -> SdrsicError:
    command, flag = own_command(), "--corpus " if name in Grid.read(root).corpora else ""
    return SdrsicError(
        f"{RAW / name} leads nowhere. Link it with `{command} add {flag}{name} PATH`, "
        f"or work from a remote without it: `{command} repro --pull --allow-missing`."
    )


if __name__ == "__main__":
    with exit_on_error():
        require_valid_params(Path())
        find_code(Path(), Path(os.environ.get("DVC_ROOT", ".")))
        for name in set(sys.argv[1:]).intersection(mark_data(Path())):
            raise not_here(Path(), name)
