"""Rewrite the docs' tables from the files in metrics/, so that no figure in them is typed.

A table stands between ``<!-- table: NAME -->`` and ``<!-- end -->``.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import pandas as pd

from benchmarks.differences import DIFFERENCES
from benchmarks.ingredients import INGREDIENTS
from benchmarks.record import SCORES
from sdrsic.formats.workspace import METRICS
from sdrsic.metrics.base import DIAGNOSTIC_TITLES, TITLES
from sdrsic.report.tables import published, same_encoder
from sdrsic.runtime.files import read_json, write_text

MARKED = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
RUN = ["dataset", "model"]
MAIN = {name: TITLES[name] for name in ("bleu4", "cider")}
SEARCHES = {"": "topic", "plain_": "topic, no aids", "predicted_": "topic, not told"}
IN_THE_PAPER = {"BoW+CNN": "bow", "DeViSE+CNN": "devise", "CSMLF": "csmlf", "NIC": "nic"}
JOBS = {
    "train_speedup": "An epoch of `nic`",
    "train_speedup_rsicd": "The same on RSICD",
    "beam_speedup": "Beam 4 over the test split",
    "extract_speedup": "An image, from its file to HDF5",
    "cider_speedup": "Validation CIDEr",
    "sdrsic_overhead": "An epoch of `sdrsic`, over `nic`'s",
    "summarizer_speedup": "Pretraining on one pair",
}

LSTM, ATTENTION = "image_input: every_step", "architecture: attention"
RESNET, DINO, ENSEMBLE = f"{LSTM}, encoder: resnet50", f"{LSTM}, encoder: dinov2_small", f"{ATTENTION}, members: 3"
TRANSFORMER, TUNING = "architecture: transformer, learning_rate: 0.001", "tuning: {epochs: 2}"
STEPS = {  # a row's name: its changes, and those of the row that it is set against
    "An LSTM on ResNet-50": (RESNET, None),
    "**DINOv2-small**": (DINO, RESNET),
    "Two views": (f"{DINO}_views", DINO),
    "**Joined with SigLIP**": (LSTM, DINO),
    "**`attention`**": (ATTENTION, LSTM),
    "`transformer` (repeats counted once in both)": (
        f"{TRANSFORMER}, repeat_power: 0",
        f"{ATTENTION}, repeat_power: 0",
    ),
    "Length normalisation": (f"{ATTENTION}, length_power: 1", ATTENTION),
    "Self-critical tuning": (f"{ATTENTION}, {TUNING}", ATTENTION),
    "A consensus of 256": (f"{ATTENTION}, consensus: 256", ATTENTION),
    "**An ensemble** of three": (ENSEMBLE, ATTENTION),
    "Tuning each member": (f"{ATTENTION}, {TUNING}, members: 3", ENSEMBLE),
    "**A consensus** of 256": (f"{ENSEMBLE}, consensus: 256", ENSEMBLE),
}


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    head, *body = (f"| {' | '.join(map(str, row))} |\n" for row in (header, *rows))
    return "".join([head, "|---" * len(header), "|\n", *body])


def _test_scores(keys: list[str], protocol: str = "standard") -> pd.DataFrame:
    """A row for each value of the keys, with each metric's mean."""
    table = pd.read_csv(SCORES)
    table = table[(table["split"] == "test") & (table["protocol"] == protocol)]
    return table.pivot_table("value", keys, "metric").reset_index()


def headline() -> str:
    means, datasets = _test_scores(RUN).set_index(RUN), ("ucm", "rsicd")
    rows = (
        [model, *(f"{means.xs((dataset, model))[name]:.1f}" for dataset in datasets for name in MAIN)]
        for model in ("nic", "sdrsic", "topic", "best")
    )
    return markdown(["Model", *(f"{dataset.upper()} {title}" for dataset in datasets for title in MAIN.values())], rows)


def _papers_cider(dataset: str) -> dict[str, float]:
    """By our name for each model. The SD-RSIC paper gives only its own model's score with ResNet-50."""
    if dataset not in ("ucm", "sydney", "rsicd"):
        return {}
    theirs = published(dataset)
    baselines = (row for row in theirs if row.source == "methods" and row.model in IN_THE_PAPER)
    own = next(row for row in theirs if same_encoder(row.encoder, "resnet50"))
    return {IN_THE_PAPER[row.model]: row.scores["cider"] for row in baselines} | {"sdrsic": own.scores["cider"]}


def runs() -> str:
    rows = []
    for (dataset, model), seeds in _test_scores([*RUN, "seed"]).groupby(RUN):
        each = ", ".join(f"{cider:.1f}" for cider in seeds["cider"])
        rows.append(
            [dataset, model, f"{seeds['bleu4'].mean():.1f}", each, _papers_cider(str(dataset)).get(str(model), "")]
        )
    return markdown(["Dataset", "Model", "Mean BLEU-4", "CIDEr of each seed", "SD-RSIC paper's CIDEr"], rows)


def best() -> str:
    found = _test_scores(RUN).query("model == 'best'").to_dict("records")
    rows = ([row["dataset"], *(f"{row[name]:.0f}%" for name in DIAGNOSTIC_TITLES)] for row in found)
    return markdown(["Dataset", *DIAGNOSTIC_TITLES.values()], rows)


def ingredients() -> str:
    found = {(row["dataset"], row["changes"]): row for row in pd.read_csv(INGREDIENTS).to_dict("records")}

    def cell(dataset: str, column: str, changes: str, against: str | None) -> str:
        if not (row := found.get((dataset, changes))):
            return ""
        base = found.get((dataset, against))
        return f"{row[column]:.1f}" + (f" ({row[column] - base[column]:+z.1f})" if base else "")

    columns = {"UCM": ("ucm", "cider"), "RSICD": ("rsicd", "cider"), "RSICD, novel": ("rsicd", "novel_cider")}
    rows = ([name, *(cell(*column, *pair) for column in columns.values())] for name, pair in STEPS.items())
    return markdown(["Ingredient", *columns], rows)


def differences() -> str:
    table, rows = pd.read_csv(DIFFERENCES).query("dataset == 'ucm' and metric == 'cider'"), []
    for (baseline, model, seeds), found in table.groupby(["baseline", "model", "seeds"]):
        cells = {row.split: f"{row.difference:+z.0f} ({row.low:+z.0f}, {row.high:+z.0f})" for row in found.itertuples()}
        rows.append([model, baseline, seeds, cells["test"], cells["val"]])
    return markdown(["On UCM", "Against", "Seeds", "Test", "Validation"], rows)


def by_topic() -> str:
    titles, rows = MAIN | {"topic_consistency": "Consistency"}, []
    for _, run in _test_scores(RUN, "by_topic").query("model in ['nic', 'glstm', 'topic']").iterrows():
        for prefix, model in (SEARCHES if run["model"] == "topic" else {"": run["model"]}).items():
            rows.append([run["dataset"], model, *(f"{run[prefix + name]:.1f}" for name in titles)])
    return markdown(["Dataset", "Model", *titles.values()], rows)


def topics_found() -> str:
    titles = {
        "topic_f1": "Topic F1",
        "one_recall": "One-recall",
        "captions_per_image": "Captions per image",
        "self_bleu4": "Self-BLEU-4",
    }
    found = _test_scores(RUN, "by_topic").query("model == 'topic'").to_dict("records")
    rows = ([row["dataset"], *(f"{row[name]:.1f}" for name in titles)] for row in found)
    return markdown(["Dataset", *titles.values()], rows)


def _time(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def _machine(about: dict[str, object]) -> str:
    return "{processor}, {threads} threads, device `{device}`, torch {torch}".format(**about)


def speed() -> str:
    figures = read_json(METRICS / "speed.json")
    rows = (
        [job, _time(details["product_s"]), _time(details["baseline_s"]), f"{figures[key]:.2f}×"]
        for key, job in JOBS.items()
        if (details := figures["details"].get(key))
    )
    data = "dataset `{dataset}`, encoder `{encoder}`".format(**figures["data"])
    return f"{_machine(figures['machine'])}; {data}.\n\n" + markdown(["Work", "sdrsic", "Baseline", "Ratio"], rows)


def scale() -> str:
    figures = read_json(METRICS / "scale.json")
    phases = figures["phases"].values()
    rows = (
        [
            f"{images:,}",
            f"{sum(phase[size]['seconds'] for phase in phases):.0f} s",
            f"{max(phase[size]['peak_mb'] for phase in phases):,.0f} MB",
        ]
        for size, images in figures["images"].items()
    )
    return (
        f"{_machine(figures['machine'])}; `SDRSIC_MEMORY_MB={figures['memory_budget_mb']}`.\n\n"
        + markdown(["Images", "From ingest to scores, with one epoch", "Peak"], rows)
        + "\nPretraining on {pairs:,} pairs peaks at {peak_mb:,.0f} MB.\n".format(**figures["pretraining"])
    )


TABLES: dict[str, Callable[[], str]] = {
    table.__name__: table
    for table in (headline, runs, best, ingredients, differences, by_topic, topics_found, speed, scale)
}


def pages() -> list[Path]:
    return [Path("README.md"), *sorted(Path("docs").glob("*.md"))]


def with_tables(text: str) -> str:
    return MARKED.sub(lambda found: found[1] + TABLES[found[2]]() + found[3], text)


if __name__ == "__main__":
    for page in pages():
        write_text(page, with_tables(page.read_text(encoding="utf-8")))
