"""The grid's runs, gathered into models: a model is the runs that differ only in their seed."""

from itertools import product

from sdrsic.core.errors import SdrsicError, some
from sdrsic.core.params import PARAMS
from sdrsic.grid import Grid, Run


def model_name(run: Run) -> str:
    """The run's name without its seed."""
    return run.name.removesuffix(f"-{run.seed}")


def models_of(grid: Grid) -> dict[str, list[Run]]:
    models: dict[str, list[Run]] = {}
    for run in grid.runs():
        models.setdefault(model_name(run), []).append(run)
    return models


def find_pair(grid: Grid, a: str, b: str) -> tuple[list[Run], list[Run]]:
    """The runs that two names stand for. A short name takes its dataset, and if need be its encoder, from the other."""
    pairs = [(x, y) for x, y in product(_matches(grid, a), _matches(grid, b)) if x[0].dataset == y[0].dataset]
    if not pairs:
        raise SdrsicError(f"{a} and {b} are models of different datasets. Compare two that caption the same images.")
    pairs = [(x, y) for x, y in pairs if x[0].encoder == y[0].encoder] or pairs
    if len(pairs) > 1:
        choices = "".join(f"\n  {model_name(x[0])} {model_name(y[0])}" for x, y in pairs)
        raise SdrsicError(f"The grid has several pairs called {a} and {b}. Name one in full:{choices}")
    return pairs[0]


def _matches(grid: Grid, name: str) -> list[list[Run]]:
    found, models = [], models_of(grid)
    for full, runs in models.items():
        run = runs[0]
        starts = "", f"{run.encoder}-", f"{run.dataset}-", f"{run.dataset}-{run.encoder}-"
        ends = grid.label(run), full.removeprefix(starts[-1])
        if name in (start + end for start, end in product(starts, ends)):
            found.append(runs)
    if found := found or [[run] for run in grid.runs() if run.name == name]:
        return found
    raise SdrsicError(f"{name} is no file, and no model of the grid in {PARAMS}. That has {some(list(models), 12)}.")
