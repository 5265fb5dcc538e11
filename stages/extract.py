"""Cache a frozen encoder's features of every image."""

from collections.abc import Iterator
from pathlib import Path

from sdrsic.encoders.encoder import Encoder
from sdrsic.encoders.extract import extract
from sdrsic.encoders.weights import EncoderSettings
from sdrsic.imagery.pixels import read_imagery
from sdrsic.runtime.devices import stage_device
from sdrsic.runtime.dvc import earlier_runs, work_folder
from sdrsic.runtime.params import param
from sdrsic.workspace.paths import CODE, DATASETS, feature_file, image_folder
from stages import run


def main(dataset: str, encoder: str) -> None:
    settings = EncoderSettings.parse(param("encoders", encoder), f"encoders.{encoder}")
    network = Encoder(settings, stage_device(), read_imagery(DATASETS / dataset / "imagery.json"))
    images, out = DATASETS / dataset / "images.csv", feature_file(dataset, encoder)
    with work_folder(f"extract-{out.stem}", network.about, [images]) as work:
        extract(network, images, image_folder(dataset), out, work, earlier_features())


def earlier_features() -> Iterator[tuple[Path, Path]]:
    """Yield the feature files that this code has made, of any dataset and encoder, each with its image list."""
    for files in earlier_runs("extract", [CODE / "extract"]):
        features = [copy for path, copy in files.items() if path.endswith(".h5")]
        image_lists = [copy for path, copy in files.items() if path.endswith("/images.csv")]
        yield from zip(features, image_lists, strict=False)  # either may be gone


if __name__ == "__main__":
    run(main, parallel=True)
