"""Cache a frozen encoder's features of every image."""

from sdrsic.core.params import param
from sdrsic.core.work import work_folder
from sdrsic.features.encoder import Encoder
from sdrsic.features.extract import extract
from sdrsic.features.settings import EncoderSettings
from sdrsic.imagery.settings import read_imagery
from sdrsic.paths import DATASETS, RAW, feature_file
from sdrsic.runtime import pick_device
from stages import run


def main(dataset: str, encoder: str) -> None:
    settings = EncoderSettings.parse(param("encoders", encoder), f"encoders.{encoder}")
    network = Encoder(settings, pick_device(), read_imagery(DATASETS / dataset / "imagery.json"))
    images, out = DATASETS / dataset / "images.csv", feature_file(dataset, encoder)
    with work_folder(f"extract-{out.stem}", network.about, [images]) as work:
        extract(network, images, RAW / dataset, out, work)


if __name__ == "__main__":
    run(main, parallel=True)
