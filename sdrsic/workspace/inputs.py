"""The encoder weights that the grid starts from."""

from pathlib import Path

from sdrsic.core.errors import SdrsicError
from sdrsic.core.params import PARAMS, param
from sdrsic.features.weights import find_weights, is_downloaded, is_hub_name
from sdrsic.grid import Grid
from sdrsic.paths import feature_file
from sdrsic.runtime import say


def require_weights(grid: Grid) -> None:
    """A missing file would otherwise be found only after the stages before extraction."""
    for name in grid.encoders:
        weights = param("encoders", name, "weights")
        needed = not all(feature_file(dataset, name).exists() for dataset in grid.datasets)
        if needed and not is_downloaded(weights) and not Path(weights).expanduser().is_file():
            raise SdrsicError(f"{PARAMS}: encoders.{name}.weights is {weights!r}: there is no such file.")


def fetch_weights(grid: Grid) -> dict[str, Path]:
    """Each encoder's file, downloaded into a cache if need be, so that later runs need no network."""
    from sdrsic.features.settings import EncoderSettings

    files = {}
    for name in grid.encoders:
        settings = EncoderSettings.parse(param("encoders", name), f"encoders.{name}")
        files[name] = find_weights(settings.weights, settings.revision, settings.architecture)
        settings.require_hash(files[name])
        if is_hub_name(settings.weights) and not settings.revision:
            say(f"encoders.{name} follows the main branch. Pin it with `revision: {files[name].parent.name}`.")
    return files
