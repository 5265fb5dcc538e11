"""Shrink the images that the report shows."""

from sdrsic.data.thumbnails import make_thumbnails, write_thumbnails
from sdrsic.formats.workspace import DATASETS, RAW, THUMBNAILS
from sdrsic.runtime.progress import say
from stages import run


def main(dataset: str) -> None:
    folder = RAW / dataset if (RAW / dataset).exists() else None
    if folder is None:  # a laptop must still train and score
        say(
            f"{RAW / dataset} is not here, so the report will have no pictures. "
            f"Where the images are, run `sdrsic repro --force --downstream thumbnails@{dataset}`."
        )
    write_thumbnails(THUMBNAILS / f"{dataset}.json", make_thumbnails(DATASETS / dataset, folder))


if __name__ == "__main__":
    run(main)
