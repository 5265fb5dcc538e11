"""Gather the grid's scores over seeds."""

import os

from sdrsic.formats.workspace import METRICS, Grid
from sdrsic.metrics.summary import gather, over_seeds
from sdrsic.report.terminal import DEFERRED, closing
from sdrsic.runtime.checkpoints import clear_finished
from sdrsic.runtime.files import write_json
from sdrsic.runtime.params import param
from stages import run


def main() -> None:
    clear_finished()
    grid = Grid.of(param("grid"))
    scores, by_topic = gather(grid, "scores"), gather(grid, "by_topic")
    write_json(METRICS / "summary.json", over_seeds(scores, "test", "mean"))
    write_json(METRICS / "validation.json", over_seeds(scores, "val", "mean"))
    write_json(METRICS / "spread.json", over_seeds(scores, "test", "std"))
    write_json(METRICS / "by_topic.json", over_seeds(by_topic, "test", "mean"))
    write_json(METRICS / "by_topic_validation.json", over_seeds(by_topic, "val", "mean"))
    if DEFERRED not in os.environ:
        print(*closing(grid, param("metrics")), sep="\n", end="\n\n")


if __name__ == "__main__":
    run(main)
