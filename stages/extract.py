"""Cache a frozen encoder's features of every image."""

from sdrsic.encoders.encoder import Encoder
from sdrsic.encoders.extract import extract
from sdrsic.encoders.weights import EncoderSettings
from sdrsic.formats.workspace import DATASETS, RAW, feature_file
from sdrsic.imagery.pixels import read_imagery
from sdrsic.runtime.checkpoints import work_folder
from sdrsic.runtime.devices import pick_device
from sdrsic.runtime.params import param
from stages import run


def main(dataset: str, encoder: str) -> None:
    settings = EncoderSettings.parse(param("encoders", encoder), f"encoders.{encoder}")
    network = Encoder(settings, pick_device(), read_imagery(DATASETS / dataset / "imagery.json"))
    images, out = DATASETS / dataset / "images.csv", feature_file(dataset, encoder)
    with work_folder(f"extract-{out.stem}", network.about, [images]) as work:
        extract(network, images, RAW / dataset, out, work)


if __name__ == "__main__":
    run(main, parallel=True)
