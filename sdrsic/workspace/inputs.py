"""The encoder weights that the grid starts from."""

from pathlib import Path

from sdrsic.encoders.weights import find_weights, is_downloaded, is_hub_name
from sdrsic.formats.workspace import Grid, feature_file
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.params import PARAMS, param
from sdrsic.runtime.progress import say


def require_weights(grid: Grid) -> None:
    """A missing file would otherwise be found only after the stages before extraction."""
    for name in grid.encoders:
        block = param("encoders", name)
        needed = not all(feature_file(dataset, name).exists() for dataset in grid.datasets)
        for weights in (network["weights"] for network in (block, *block.get("join", []))):
            if needed and not is_downloaded(weights) and not Path(weights).expanduser().exists():
                raise SdrsicError(f"{PARAMS}: encoders.{name}.weights is {weights!r}: there is no such file.")


def fetch_weights(grid: Grid) -> dict[str, Path]:
    """Each encoder's file, downloaded into a cache if need be, so that later runs need no network."""
    from sdrsic.encoders.weights import EncoderSettings

    files = {}
    for name in grid.encoders:
        for place, network in enumerate(EncoderSettings.parse(param("encoders", name), f"encoders.{name}").networks()):
            block = f"{name}.join.{place - 1}" if place else name
            files[block] = find_weights(network.weights, network.revision, network.architecture)
            network.require_hash(files[block])
            if is_hub_name(network.weights) and not network.revision:
                say(f"encoders.{block} follows the main branch. Pin it with `revision: {files[block].parent.name}`.")
    return files
