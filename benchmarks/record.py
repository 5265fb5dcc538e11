"""Copy a workspace's results on real data into metrics/recorded.csv, with the commit whose code made them.

The test predictions of `best` go to metrics/predictions/, so that anyone can score them again.
"""

import argparse
import contextlib
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from sdrsic.runtime.dvc import run_dvc
from sdrsic.runtime.errors import SdrsicError, exit_on_error, some
from sdrsic.runtime.files import read_json, write_json, write_text
from sdrsic.runtime.params import param
from sdrsic.workspace.grid import DEMO_CORPUS, DEMO_DATASET, OUTSIDE, Grid, Run
from sdrsic.workspace.paths import METRICS, PREDICTIONS

COLUMNS = ["dataset", "corpus", "encoder", "model", "split", "protocol", "seed", "metric", "value", "commit"]
RESULT = COLUMNS[:7]  # the rows that share these are replaced together
SCORES = METRICS / "recorded.csv"
GUIDANCE = METRICS / "recorded_guidance.csv"  # measured on the training split, so not scores

Row = dict[str, Any]


def _git(*arguments: str) -> str:
    done = subprocess.run(["git", *arguments], capture_output=True, text=True, check=False)
    if done.returncode:
        raise SdrsicError(f"git {arguments[0]} failed: {done.stderr.strip()}")
    return done.stdout.strip()


def verified_commit(workspace: Path, revision: str) -> str:
    """The revision's short name, provided that the workspace runs exactly its code."""
    listing = _git("ls-tree", "-r", "--format=%(objectname) %(path)", revision, "sdrsic", "stages")
    blobs, names = zip(*(line.split(" ", 1) for line in listing.splitlines()), strict=True)
    found = _git("hash-object", "--no-filters", *(str(workspace / name) for name in names)).split()
    if changed := [name for name, blob, other in zip(names, blobs, found, strict=True) if blob != other]:
        raise SdrsicError(f"{workspace} runs code that differs from {revision} in {some(changed)}. Give its --commit.")
    return _git("rev-parse", "--short=10", revision)


def up_to_date(workspace: Path) -> Path:
    with contextlib.chdir(workspace):
        if run_dvc(["status", "--quiet"]):
            raise SdrsicError(f"{workspace} is not up to date. Run `sdrsic repro` there first.")
    return workspace


def _rows(path: Path, split: str, run: Row, block: str | None = None, protocol: str = "standard") -> Iterator[Row]:
    values = read_json(path)
    for metric, value in (values[block] if block else values).items():
        yield run | {"split": split, "protocol": protocol, "metric": metric, "value": value}


def _labelled(run: Run) -> Row:
    if run.encoder == OUTSIDE or param("models", run.model).get("members", 1) == 1:
        return run._asdict()
    if run.seed:
        raise SdrsicError(f"{run.model} is an ensemble, and only one is recorded. Set grid.seeds to [0].")
    return run._asdict() | {"seed": "ensemble"}


def collect(grid: Grid) -> tuple[list[Row], list[Row]]:
    """In the workspace: its scores, and what it measured of the guidance."""
    if DEMO_DATASET in grid.datasets or DEMO_CORPUS in grid.corpora:
        raise SdrsicError("The workspace's grid has demo data, and only results on real data are recorded.")
    scores: list[Row] = []
    guidance: list[Row] = []
    for corpus in grid.corpora:
        summarizer = {"corpus": corpus, "model": "summarizer", "seed": param("summarizer").get("seed", 0)}
        scores += _rows(METRICS / "summarizers" / f"{corpus}.json", "val", summarizer)
    for run in grid.runs():
        about = _labelled(run)
        for split in ("val", "test"):
            scores += _rows(METRICS / "scores" / f"{run.name}.json", split, about, split)
            scores += _rows(METRICS / "by_topic" / f"{run.name}.json", split, about, split, "by_topic")
            if run.model in param("recall"):
                scores += _rows(METRICS / "recall" / f"{run.name}.json", split, about, split)
        if run.corpus:
            guidance += _rows(METRICS / "summaries" / f"{run.dataset}-{run.corpus}.json", "train", run._asdict())
            guidance += _rows(METRICS / "guidance" / f"{run.name}.json", "train", run._asdict())
    return scores, guidance


def merge(path: Path, rows: list[Row], commit: str, columns: list[str] = COLUMNS, keys: list[str] = RESULT) -> None:
    """Add the rows, in place of any earlier results of the same runs."""
    table = pd.DataFrame(rows, columns=columns, dtype=object).assign(commit=commit).fillna("").astype(str)
    if path.exists():
        earlier = pd.read_csv(path, dtype=str, keep_default_na=False)
        replaced = earlier.set_index(keys).index.isin(table.set_index(keys).index)
        table = pd.concat([earlier[~replaced], table])
    write_text(path, table.sort_values(keys, kind="stable").to_csv(index=False, lineterminator="\n"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--commit", default="HEAD")
    args = parser.parse_args()
    commit = verified_commit(args.workspace, args.commit)
    with contextlib.chdir(up_to_date(args.workspace)):
        grid = Grid.of(param("grid"))
        scores, guidance = collect(grid)
        best = {
            run.dataset: read_json(PREDICTIONS / run.name / "test.json") for run in grid.runs() if run.model == "best"
        }
    for dataset, predictions in best.items():
        write_json(METRICS / "predictions" / f"{dataset}.json", predictions, indent=0)
    merge(SCORES, scores, commit)
    if guidance:
        merge(GUIDANCE, guidance, commit)


if __name__ == "__main__":
    with exit_on_error():
        main()
