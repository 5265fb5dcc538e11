"""Write the report: one page, and its tables as Markdown and LaTeX."""

from sdrsic.formats.workspace import REPORT, Grid
from sdrsic.metrics.base import parse_metrics
from sdrsic.report.page import write_report
from sdrsic.report.results import cached_inputs
from sdrsic.runtime.dvc import run_dvc
from sdrsic.runtime.errors import SdrsicError, some
from sdrsic.runtime.params import param
from sdrsic.runtime.progress import say
from stages import run


def main() -> None:
    grid = Grid.of(param("grid"))
    # DVC pulls only a stage's declared dependencies, and these cannot be declared: see sdrsic/report/stamps.py.
    if absent := [path for path in cached_inputs(grid) if not path.exists()]:
        say(f"Pulling what the report needs: {some(absent)}.")
        run_dvc(["pull", *map(str, absent)])
        if absent := [path for path in absent if not path.exists()]:
            raise SdrsicError(
                f"The report needs {some(absent)}, which is neither here nor in the remote. "
                "Run `dvc push` where it was made, or `sdrsic repro --pull` to make it here."
            )
    write_report(grid, parse_metrics(param("metrics")), REPORT)
    say(f"Wrote {REPORT / 'index.html'}, and its tables as Markdown and LaTeX.")


if __name__ == "__main__":
    run(main)
