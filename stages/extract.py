"""Cache a frozen encoder's features of every image."""

from sdrsic.core.params import param
from sdrsic.features.encoder import Encoder, EncoderSettings
from sdrsic.features.extract import extract
from sdrsic.paths import DATASETS, RAW, feature_file
from sdrsic.runtime import pick_device
from stages import run


def main(dataset: str, encoder: str) -> None:
    settings = EncoderSettings.parse(param("encoders", encoder), f"encoders.{encoder}")
    network = Encoder.from_settings(settings, pick_device())
    extract(network, DATASETS / dataset / "images.csv", RAW / dataset, feature_file(dataset, encoder))


if __name__ == "__main__":
    run(main)
