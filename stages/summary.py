"""Gather the grid's `scores`, or its scores `by_topic`, over seeds."""

from sdrsic.formats.workspace import METRICS, Grid
from sdrsic.metrics.significance import over_seeds
from sdrsic.runtime.dvc import clear_finished
from sdrsic.runtime.files import write_json
from sdrsic.runtime.params import param
from stages import run

# For each folder of metrics/ that is read, the files of means that are written, by split.
MEANS = {
    "scores": {"test": "summary", "val": "validation"},
    "by_topic": {"test": "by_topic", "val": "by_topic_validation"},
}


def main(folder: str) -> None:
    clear_finished()
    grid = Grid.of(param("grid"))
    for split, name in MEANS[folder].items():
        write_json(METRICS / f"{name}.json", over_seeds(grid, folder, split))
    if folder == "scores":
        write_json(METRICS / "spread.json", over_seeds(grid, folder, "test", spread=True))


if __name__ == "__main__":
    run(main)
