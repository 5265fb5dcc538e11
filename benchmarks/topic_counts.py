"""Train a workspace's topic model with each number of topics, as in the topic paper's Fig. 2.

It is measured on validation, and the test split is never decoded. The figures go to metrics/topic_counts.csv, and the
picture to docs/.
"""

import argparse
import contextlib
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.record import Row, verified_commit
from sdrsic.decoding.captioner import Captioner
from sdrsic.decoding.topics import TopicCaptioner
from sdrsic.formats.curves import read_curves
from sdrsic.formats.dataset import read_captions
from sdrsic.formats.features import Features
from sdrsic.runtime.devices import pick_device
from sdrsic.runtime.dvc import run_dvc
from sdrsic.runtime.errors import SdrsicError, exit_on_error
from sdrsic.runtime.files import read_json, write_text
from sdrsic.runtime.params import PARAMS, param
from sdrsic.topics.lda import TopicModel
from sdrsic.topics.presence import f1, one_recall, present
from sdrsic.workspace.grid import Grid, Run
from sdrsic.workspace.params import edit_yaml
from sdrsic.workspace.paths import CURVES, METRICS, MODELS, TOKENS, feature_file

COUNTS = METRICS / "topic_counts.csv"
FIGURE = Path("docs/topic_counts.svg")


def measure(run: Run, count: int) -> Row:
    with edit_yaml(PARAMS) as params:
        params["topics"].setdefault("count_for", {})[run.dataset] = count
    if run_dvc(["repro", f"export_topic@{run.name}"]):
        raise SdrsicError(f"Training with {count} topics failed.")
    device, lda = pick_device(), TopicModel.load(MODELS / run.name)
    val = read_captions(TOKENS / run.dataset / "val.json")
    features = Features(feature_file(run.dataset, run.encoder), list(val), device)[np.arange(len(val))]
    chosen = present(TopicCaptioner(Captioner.load(MODELS / run.name, device), lda).found(features), count)
    truth, topics = present(lda.label_images(val), count), read_json(METRICS / "topics" / f"{run.dataset}.json")
    return {
        "dataset": run.dataset,
        "topics": count,
        "topic_f1": round(f1(chosen, truth), 2),
        "one_recall": round(one_recall(chosen, truth), 2),
        "cider": max(row["val_cider"] for row in read_curves(CURVES / run.name)[0]),
        "coherence": topics["coherence"],
        "tied_captions": topics["tied_captions"],
    }


def draw(table: pd.DataFrame) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    axes = Figure(figsize=(6, 3.2), layout="constrained").subplots()
    for metric, label, marker in (("one_recall", "One-recall", "s"), ("topic_f1", "F1", "o")):
        axes.plot(table["topics"], table[metric], marker=marker, label=label)
    axes.set(xlabel="Number of topics", ylabel="Score on UCM's validation split", xticks=table["topics"], ylim=(0, 100))
    axes.grid(alpha=0.3)
    axes.legend(loc="lower left")
    with matplotlib.rc_context({"svg.hashsalt": "", "svg.fonttype": "none"}):
        axes.figure.savefig(FIGURE, metadata={"Date": None, "Creator": None})  # type: ignore[union-attr]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path, help="its first topic run is used, and its params.yaml is edited")
    parser.add_argument("counts", type=int, nargs="+")
    parser.add_argument("--commit", default="HEAD")
    args = parser.parse_args()
    commit = verified_commit(args.workspace, args.commit)
    for count in args.counts:
        with contextlib.chdir(args.workspace):
            grid = Grid.of(param("grid"))
            if not (runs := [run for run in grid.runs() if run.model in grid.models.topic]):
                raise SdrsicError(f"{args.workspace} lists no model under grid.models.topic.")
            row = measure(runs[0], count) | {"commit": commit}
        earlier = pd.read_csv(COUNTS, dtype={"commit": str}).to_dict("records") if COUNTS.exists() else []
        table = pd.DataFrame([*earlier, row]).drop_duplicates(["dataset", "topics"], keep="last")
        table = table.sort_values(["dataset", "topics"])
        write_text(COUNTS, table.to_csv(index=False, lineterminator="\n"))
        if row["dataset"] == "ucm":
            draw(table.query("dataset == 'ucm'"))


if __name__ == "__main__":
    with exit_on_error():
        main()
