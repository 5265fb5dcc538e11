"""The docs' tables about the `best` recipe. tables.py writes them into the pages."""

import pandas as pd

from benchmarks.agreement import AGREEMENT
from benchmarks.ingredients import INGREDIENTS
from benchmarks.markdown import markdown
from benchmarks.record import SCORES
from sdrsic.metrics.base import DIAGNOSTIC_TITLES, TITLES

LSTM, ATTENTION = "image_input: every_step", "architecture: attention"
RESNET, DINO, ENSEMBLE = f"{LSTM}, encoder: resnet50", f"{LSTM}, encoder: dinov2_small", f"{ATTENTION}, members: 3"
TRANSFORMER, TUNING = "architecture: transformer, learning_rate: 0.001", "tuning: {epochs: 2}"
STEPS = {  # a row's name: its changes, and those of the row that it is set against
    "An LSTM on ResNet-50": (RESNET, None),
    "**DINOv2-small** in its place": (DINO, RESNET),
    "… with two views": (f"{DINO}_views", DINO),
    "**Joined with SigLIP**": (LSTM, DINO),
    "… with repeated captions counted once": (f"{LSTM}, repeat_power: 0", LSTM),
    "… with label smoothing of 0.1": (f"{LSTM}, label_smoothing: 0.1", LSTM),
    "**`attention`**": (ATTENTION, LSTM),
    "… `transformer` in its place (both with repeats counted once)": (
        f"{TRANSFORMER}, repeat_power: 0",
        f"{ATTENTION}, repeat_power: 0",
    ),
    "… with length normalisation": (f"{ATTENTION}, length_power: 1", ATTENTION),
    "… with self-critical tuning": (f"{ATTENTION}, {TUNING}", ATTENTION),
    "… with a consensus of 256": (f"{ATTENTION}, consensus: 256", ATTENTION),
    "**An ensemble** of three": (ENSEMBLE, ATTENTION),
    "… with self-critical tuning of each": (f"{ATTENTION}, {TUNING}, members: 3", ENSEMBLE),
    "**A consensus** of 256": (f"{ENSEMBLE}, consensus: 256", ENSEMBLE),
}


def ingredients() -> str:
    found = {(row["dataset"], row["changes"]): row for row in pd.read_csv(INGREDIENTS).to_dict("records")}

    def scores(dataset: str, prefix: str, changes: str, against: str | None) -> str:
        if not (row := found.get((dataset, changes))):
            return ""
        base, cider = found.get((dataset, against)), row[f"{prefix}cider"]
        gain = f" ({cider - base[f'{prefix}cider']:+z.1f})" if base else ""
        return f"{row[f'{prefix}bleu4']:.1f} / {cider:.1f}{gain}"

    def costs(column: str, changes: str) -> str:
        return ", ".join(
            f"{row[column]:g}" if (row := found.get((name, changes))) else "-" for name in ("ucm", "rsicd")
        )

    rows = (
        [
            name,
            *(scores(dataset, prefix, *pair) for dataset, prefix in (("ucm", ""), ("rsicd", ""), ("rsicd", "novel_"))),
            *(costs(column, pair[0]) for column in ("train_minutes", "search_ms")),
        ]
        for name, pair in STEPS.items()
        if any(changes == pair[0] for _, changes in found)
    )
    return markdown(["Ingredient", "UCM", "RSICD", "RSICD, novel", "Training, minutes", "Search, ms"], rows)


def best() -> str:
    table = pd.read_csv(SCORES).query("model == 'best' and protocol == 'standard' and split == 'test'")
    titles = {name: TITLES[name] for name in ("bleu4", "meteor", "rouge_l", "cider")} | DIAGNOSTIC_TITLES
    wide = table.pivot_table("value", ["dataset", "seed"], "metric").reset_index().to_dict("records")
    rows = ([row["dataset"], row["seed"], *(f"{row[name]:.1f}" for name in titles)] for row in wide)
    return markdown(["Dataset", "Seed", *titles.values()], rows)


def agreement() -> str:
    table = pd.read_csv(AGREEMENT).query("metric in ['bleu4', 'rouge_l', 'meteor', 'cider', 'semantic']")
    rows = ([TITLES[row["metric"]], f"{row['tau_b']:.1f}", f"{row['tau_c']:.1f}"] for row in table.to_dict("records"))
    return markdown(["Metric", "τ-b", "τ-c"], rows)
