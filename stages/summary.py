"""Gather the grid's scores over seeds."""

import os

from sdrsic.core.files import write_json
from sdrsic.core.params import param
from sdrsic.core.work import clear_finished
from sdrsic.grid import Grid
from sdrsic.paths import METRICS
from sdrsic.report.closing import DEFERRED, closing
from sdrsic.report.summary import gather, over_seeds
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
