"""Read a dataset's folder into an image list, splits, raw captions, its imagery and an audit."""

from sdrsic.data.dataset import DatasetSettings
from sdrsic.data.ingest import ingest
from sdrsic.formats.workspace import DATASETS, RAW
from sdrsic.runtime.params import param
from sdrsic.runtime.progress import say
from stages import run


def main(dataset: str) -> None:
    settings = DatasetSettings.parse(param("datasets", dataset), f"datasets.{dataset}")
    splits = ingest(RAW / dataset, DATASETS / dataset, settings)
    say(f"{dataset}: " + ", ".join(f"{len(images):,} {split}" for split, images in splits.items()) + " images")


if __name__ == "__main__":
    run(main)
