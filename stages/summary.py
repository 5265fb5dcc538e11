"""Gather the grid's `scores`, or its scores `by_topic`, over seeds."""

from sdrsic.formats.workspace import METRICS, Grid
from sdrsic.metrics.summary import gather, over_seeds
from sdrsic.runtime.checkpoints import clear_finished
from sdrsic.runtime.files import write_json
from sdrsic.runtime.params import param
from stages import run

# For each folder of metrics/ that is read, the files that are written, each with its split and statistic.
OUTPUTS = {
    "scores": {"summary": ("test", "mean"), "validation": ("val", "mean"), "spread": ("test", "std")},
    "by_topic": {"by_topic": ("test", "mean"), "by_topic_validation": ("val", "mean")},
}


def main(folder: str) -> None:
    clear_finished()
    scores = gather(Grid.of(param("grid")), folder)
    for name, (split, statistic) in OUTPUTS[folder].items():
        write_json(METRICS / f"{name}.json", over_seeds(scores, split, statistic))


if __name__ == "__main__":
    run(main)
