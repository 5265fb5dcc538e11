"""The grid's scores, gathered over seeds."""

from typing import Any

import pandas as pd

from sdrsic.formats.workspace import METRICS, Grid
from sdrsic.runtime.files import read_json

KEYS = ["dataset", "encoder", "model", "metric"]


def gather(grid: Grid, folder: str) -> pd.DataFrame:
    """One row per run, split and metric. The grid says which: a glob would also find runs since removed."""
    return pd.DataFrame(
        run._asdict() | {"model": grid.label(run), "split": split, "metric": metric, "value": value}
        for run in grid.runs()
        for split, scores in read_json(METRICS / folder / f"{run.name}.json").items()
        for metric, value in scores.items()
    )


def over_seeds(scores: pd.DataFrame, split: str, statistic: str) -> dict[str, Any]:
    """``{dataset: {encoder: {model: {metric: statistic}}}}``. One seed has no ``std``, so none is given."""
    nested: dict[str, Any] = {}
    if not scores.empty:
        values = scores[scores["split"] == split].groupby(KEYS, sort=False)["value"].agg(statistic).dropna()
        for dataset, encoder, model, metric, value in values.reset_index().itertuples(index=False):
            nested.setdefault(dataset, {}).setdefault(encoder, {}).setdefault(model, {})[metric] = round(value, 2)
    return nested
