"""Whether this machine has the files that the grid starts from."""

from pathlib import Path

from sdrsic.core.errors import SdrsicError
from sdrsic.core.params import PARAMS, param
from sdrsic.features.weights import is_hub_name
from sdrsic.grid import Grid
from sdrsic.paths import RAW, feature_file


def require_inputs(grid: Grid, command: str) -> None:
    """Without raw data DVC would delete a stage's outputs and then fail; without weights, fail late."""
    for name in grid.datasets + grid.corpora:
        if name not in param("demo") and not (RAW / name).exists():
            flag = "--corpus " if name in grid.corpora else ""
            raise SdrsicError(
                f"{RAW / name} leads nowhere. Link it with `{command} add {flag}{name} PATH`, "
                f"or work from a remote without it: `{command} repro --pull --allow-missing`."
            )
    for name in grid.encoders:
        weights = param("encoders", name, "weights")
        needed = not all(feature_file(dataset, name).exists() for dataset in grid.datasets)
        if needed and not is_hub_name(weights) and not Path(weights).expanduser().is_file():
            raise SdrsicError(f"{PARAMS}: encoders.{name}.weights is {weights!r}: there is no such file.")
