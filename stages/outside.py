"""Take in another system's COCO results as a run's predictions."""

from pathlib import Path

from sdrsic.data.predictions import by_split
from sdrsic.formats.dataset import read_splits
from sdrsic.runtime.files import write_json
from sdrsic.workspace.paths import DATASETS, PREDICTIONS
from stages import run


def main(dataset: str, file: str, name: str) -> None:
    for split, results in by_split(Path(file), read_splits(DATASETS / dataset / "splits.json"), dataset).items():
        write_json(PREDICTIONS / name / f"{split}.json", results)


if __name__ == "__main__":
    run(main)
