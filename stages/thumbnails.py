"""Shrink the images that the report shows."""

from sdrsic.data.thumbnails import make_thumbnails, write_thumbnails
from sdrsic.workspace.paths import DATASETS, THUMBNAILS, image_folder
from stages import run


def main(dataset: str) -> None:
    write_thumbnails(THUMBNAILS / f"{dataset}.json", make_thumbnails(DATASETS / dataset, image_folder(dataset)))


if __name__ == "__main__":
    run(main)
