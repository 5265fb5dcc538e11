"""Record how a workspace's models differ from a baseline, with the intervals of `sdrsic compare`."""

import argparse
import contextlib
from collections.abc import Iterator
from pathlib import Path

from benchmarks.record import Row, merge, up_to_date, verified_commit
from sdrsic.formats.dataset import HELD_OUT
from sdrsic.report.comparison import compare_runs
from sdrsic.report.results import find_pair
from sdrsic.runtime.errors import exit_on_error
from sdrsic.runtime.params import param
from sdrsic.workspace.grid import Grid
from sdrsic.workspace.paths import METRICS

DIFFERENCES = METRICS / "recorded_differences.csv"
KEYS = ["dataset", "encoder", "baseline", "model", "split"]
COLUMNS = [*KEYS, "seeds", "metric", "difference", "low", "high", "p", "commit"]


def differences(grid: Grid, baseline: str, model: str) -> Iterator[Row]:
    a, b = find_pair(grid, baseline, model)
    about = {"dataset": b[0].dataset, "encoder": b[0].encoder, "baseline": a[0].model, "model": b[0].model}
    for split in HELD_OUT:
        for metric, figures in compare_runs(a, b, split=split).as_json()["metrics"].items():
            yield about | {"split": split, "seeds": len(b), "metric": metric} | figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("baseline")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--commit", default="HEAD")
    args = parser.parse_args()
    commit = verified_commit(args.workspace, args.commit)
    with contextlib.chdir(up_to_date(args.workspace)):
        grid = Grid.of(param("grid"))
        rows = [row for model in args.models for row in differences(grid, args.baseline, model)]
    merge(DIFFERENCES, rows, commit, COLUMNS, KEYS)


if __name__ == "__main__":
    with exit_on_error():
        main()
