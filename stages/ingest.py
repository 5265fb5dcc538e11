"""Read a dataset's folder into an image list, splits and raw captions."""

from sdrsic.datasets.ingest import ingest
from sdrsic.paths import DATASETS, RAW
from sdrsic.runtime import say
from stages import run


def main(dataset: str) -> None:
    splits = ingest(RAW / dataset, DATASETS / dataset)
    say(f"{dataset}: " + ", ".join(f"{len(images):,} {split}" for split, images in splits.items()) + " images")


if __name__ == "__main__":
    run(main)
