"""Gather the grid's `scores`, or its scores `by_topic`, over seeds."""

from collections import Counter, defaultdict
from statistics import fmean, stdev
from typing import Any

from sdrsic.metrics.base import DECIMALS
from sdrsic.runtime.dvc import clear_finished
from sdrsic.runtime.files import read_json, write_json
from sdrsic.runtime.params import param
from sdrsic.runtime.release import VERSION
from sdrsic.workspace.grid import Grid
from sdrsic.workspace.paths import METRICS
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
        write_json(METRICS / "release.json", {"sdrsic": VERSION})


def over_seeds(grid: Grid, folder: str, split: str, spread: bool = False) -> dict[str, Any]:
    """Return ``{dataset: {encoder: {model: {metric: mean}}}}`` for a folder of metrics/, or the standard deviations.

    The grid says which runs count, since the folder may also hold removed ones. A metric that some seeds lack is left
    out, and so is the deviation of a single seed.
    """
    seeds, counts = defaultdict(list), Counter((one.dataset, one.encoder, grid.label(one)) for one in grid.runs())
    for one in grid.runs():
        for metric, value in read_json(METRICS / folder / f"{one.name}.json").get(split, {}).items():
            seeds[one.dataset, one.encoder, grid.label(one), metric].append(value)
    nested: dict[str, Any] = {}
    for (dataset, encoder, model, metric), values in seeds.items():
        if len(values) == counts[dataset, encoder, model] and (len(values) > 1 or not spread):
            value = round(stdev(values) if spread else fmean(values), DECIMALS)
            nested.setdefault(dataset, {}).setdefault(encoder, {}).setdefault(model, {})[metric] = value
    return nested


if __name__ == "__main__":
    run(main)
