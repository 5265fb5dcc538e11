"""Read a dataset's folder into an image list, splits, raw captions, its imagery and an audit."""

from sdrsic.core.params import param
from sdrsic.datasets.ingest import ingest
from sdrsic.datasets.settings import DatasetSettings
from sdrsic.paths import DATASETS, RAW
from sdrsic.runtime import say
from stages import run


def main(dataset: str) -> None:
    settings = DatasetSettings.parse(param("datasets", dataset), f"datasets.{dataset}")
    splits = ingest(RAW / dataset, DATASETS / dataset, settings)
    say(f"{dataset}: " + ", ".join(f"{len(images):,} {split}" for split, images in splits.items()) + " images")


if __name__ == "__main__":
    run(main)
