"""Note in git what the report would show of a dataset, so that it reruns when that changes."""

from sdrsic.workspace.paths import DATASETS, THUMBNAILS, write_stamp
from stages import run


def main(dataset: str) -> None:
    ingested = DATASETS / dataset
    write_stamp(dataset, ingested / "captions.json", ingested / "audit.json", THUMBNAILS / f"{dataset}.json")


if __name__ == "__main__":
    run(main)
