"""Write the report: one page, and its tables as Markdown, LaTeX and CSV. Then print the results."""

import os
from pathlib import Path

os.environ["MPLBACKEND"] = "svg"  # a notebook hands down its own, and Matplotlib cannot be imported if it lacks that

from sdrsic.metrics.names import parse_metrics
from sdrsic.report.page import write_report
from sdrsic.report.terminal import print_closing
from sdrsic.runtime.params import param
from sdrsic.workspace.grid import Grid
from stages import run


def main() -> None:
    grid, metrics = Grid.of(param("grid")), parse_metrics(param("metrics"))
    write_report(grid, metrics, param("recall"), Path())
    print_closing(grid, metrics)


if __name__ == "__main__":
    run(main)
