"""The files that the report reads. Those under metrics/ are in git; DVC holds the rest, and they may not be here."""

import csv
from pathlib import Path

from sdrsic.grid import Grid
from sdrsic.paths import DATASETS, STATISTICS, SUMMARIES, THUMBNAILS


def cached_inputs(grid: Grid) -> list[Path]:
    """The outputs of other stages that the report needs, as dvc.yaml names them."""
    runs = grid.runs()
    return [
        *(DATASETS / dataset / name for dataset in grid.datasets for name in ("captions.json", "audit.json")),
        *(THUMBNAILS / f"{dataset}.json" for dataset in grid.datasets),
        *dict.fromkeys(SUMMARIES / f"{run.dataset}-{run.corpus}" for run in runs if run.corpus),
        *(STATISTICS / f"{run.name}.json" for run in runs),
    ]


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
