"""Rewrite the docs' tables from the files in metrics/, so that no figure in them is typed.

A table stands between ``<!-- table: NAME -->`` and ``<!-- end -->``.
"""

import re
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from benchmarks.coverage import COVERAGE
from benchmarks.differences import DIFFERENCES
from benchmarks.markdown import markdown
from benchmarks.recipe_tables import agreement, best, ingredients
from benchmarks.record import GUIDANCE, SCORES
from sdrsic.formats.workspace import METRICS
from sdrsic.metrics import base as names
from sdrsic.report.tables import published, same_encoder
from sdrsic.runtime.files import read_json, write_text

MARKED = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
RUN = ["dataset", "encoder", "model"]
TITLES = {name: names.TITLES[name] for name in names.STANDARD}
MAIN = {name: TITLES[name] for name in list(TITLES)[3:]}
SEARCHES = {"": "given", "plain_": "given, plain search", "predicted_": "predicted"}
IN_THE_PAPER = {"bow": "BoW+CNN", "devise": "DeViSE+CNN", "csmlf": "CSMLF", "nic": "NIC"}
JOBS = {
    "train_speedup": "An epoch of `nic`",
    "train_speedup_rsicd": "The same on RSICD",
    "beam_speedup": "Beam 4 over the test split",
    "extract_speedup": "An image, from its file to HDF5",
    "cider_speedup": "Validation CIDEr",
    "sdrsic_overhead": "An epoch of `sdrsic`",
    "summarizer_speedup": "Pretraining on one pair",
}


def _wide(path: Path, split: str, keys: list[str], protocol: str = "standard") -> pd.DataFrame:
    table = pd.read_csv(path)
    table = table[(table["split"] == split) & (table["protocol"] == protocol)].dropna(subset=keys)
    return table.pivot_table("value", keys, "metric").reset_index()


def _scores(table: pd.DataFrame, keys: list[str], titles: dict[str, str]) -> str:
    rows = ([*(row[key] for key in keys), *(f"{row[name]:.1f}" for name in titles)] for _, row in table.iterrows())
    return markdown([*map(str.capitalize, keys), *titles.values()], rows)


def headline() -> str:
    runs = _wide(SCORES, "test", [*RUN, "seed"]).groupby(RUN)["seed"]
    counts = (
        runs.agg(lambda seeds: "ensemble" if "ensemble" in set(seeds) else len(seeds)).rename("seeds").reset_index()
    )
    table = _wide(SCORES, "test", RUN).merge(counts).query("dataset != 'flickr8k'")
    return _scores(table[table["model"].isin(["nic", "sdrsic", "topic", "nearest", "best"])], [*RUN, "seeds"], MAIN)


def beside_the_paper() -> str:
    rows = []
    means = _wide(SCORES, "test", RUN).set_index(RUN)
    for dataset in ("ucm", "rsicd"):
        theirs = published(dataset)
        paper = {row.model: row.scores for row in theirs if row.source == "methods"}
        paper = {model: paper[name] for model, name in IN_THE_PAPER.items()}
        paper["sdrsic"] = next(row.scores for row in theirs if same_encoder(row.encoder, "resnet50"))
        for model in ("nearest", *paper):
            ours, cited = means.xs((dataset, "resnet50", model)), paper.get(model)
            cells = (f"{ours[name]:.1f}" + (f" ({cited[name]})" if cited else "") for name in TITLES)
            rows.append([dataset, model, *cells])
    return markdown(["Dataset", "Model", *TITLES.values()], rows)


def _differences(baseline: str) -> str:
    table, rows = pd.read_csv(DIFFERENCES), []
    for about, found in table[table["baseline"] == baseline].groupby(["dataset", "model", "seeds"]):
        cells = {
            (row.split, row.metric): f"{row.difference:+z.1f} ({row.low:+z.1f} to {row.high:+z.1f})"
            for row in found.itertuples()
        }
        rows.append([*about, cells["test", "bleu4"], cells["test", "cider"], cells["val", "cider"]])
    return markdown(["Dataset", "Model", "Seeds", "BLEU-4", "CIDEr", "Validation CIDEr"], rows)


def gain_over_nic() -> str:
    return _differences("nic")


def ablations() -> str:
    return _differences("sdrsic")


def coverage() -> str:
    rows = ([seeds, spread, f"{held:.0f}%"] for seeds, spread, held in pd.read_csv(COVERAGE).itertuples(index=False))
    return markdown(["Seeds", "Standard deviation of a seed's effect", "Held"], rows)


def seeds() -> str:
    keys = [*RUN, "seed"]
    validation = _wide(SCORES, "val", keys)[[*keys, "cider"]].rename(columns={"cider": "val"})
    return _scores(_wide(SCORES, "test", keys).merge(validation), keys, TITLES | {"val": "Validation CIDEr"})


def by_topic() -> str:
    titles, keys, rows = MAIN | {"topic_consistency": "Consistency"}, ["dataset", "model", "seed"], []
    for _, run in _wide(SCORES, "test", keys, "by_topic").query("model in ['nic', 'glstm', 'topic']").iterrows():
        for prefix, topics in SEARCHES.items() if pd.notna(run["topic_f1"]) else [("", "none")]:
            rows.append({**run[keys], "topics": topics} | {name: run[prefix + name] for name in titles})
    return _scores(pd.DataFrame(rows), [*keys, "topics"], titles)


def topics_found() -> str:
    titles = {
        "groups_per_image": "Groups per image",
        "topic_f1": "Topic F1",
        "one_recall": "One-recall",
        "topics_per_image": "Topics found",
        "captions_per_image": "Distinct captions",
        "self_bleu4": "Self-BLEU-4",
    }
    keys = ["dataset", "model", "seed"]
    return _scores(_wide(SCORES, "test", keys, "by_topic").dropna(subset="topic_f1"), keys, titles)


def topic_counts() -> str:
    header = ["Dataset", "Topics", "Topic F1", "One-recall", "CIDEr", "Coherence", "Tied captions"]
    rows = pd.read_csv(METRICS / "topic_counts.csv").itertuples(index=False)
    return markdown(header, ([*r[:2], *(f"{x:.1f}" for x in r[2:5]), f"{r[5]:.2f}", f"{r[6]:.1f}%"] for r in rows))


def summarizer() -> str:
    titles = {"rouge1": "ROUGE-1", "rouge2": "ROUGE-2", "rougeL": "ROUGE-L", "lead_rouge1": "ROUGE-1 of the lead"}
    return _scores(_wide(SCORES, "val", ["corpus", "model"]).query("model == 'summarizer'"), ["corpus"], titles)


def guidance() -> str:
    columns = ["dataset", "model", "seed", "words_per_summary", "first_caption_only", "guided_words", "alpha"]
    rows = _wide(GUIDANCE, "train", columns[:3])[columns].itertuples(index=False)
    header = ["Dataset", "Model", "Seed", "Words per summary", "First caption only", "Guided words", "Mean \u03b1"]
    return markdown(
        header, ([*row[:3], f"{row[3]:.1f}", f"{row[4]:.1f}%", f"{row[5]:.1f}%", f"{row[6]:.2f}"] for row in rows)
    )


def _time(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def _machine(about: dict[str, object]) -> str:
    return "{processor}, {threads} threads, device `{device}`, torch {torch}".format(**about)


def speed() -> str:
    figures = read_json(METRICS / "speed.json")
    rows = []
    for key, job in JOBS.items():
        if details := figures["details"].get(key):
            share = f"{details['share_of_matrix_rate']:.0%}" if "share_of_matrix_rate" in details else ""
            times = map(_time, (details["product_s"], details["baseline_s"]))
            rows.append([f"`{key}`", job, *times, f"{figures[key]:.2f}×", share])
    checks = [
        ["`sdrsic --help`", _time(figures["help_s"])],
        ["`dvc repro` with nothing to do", _time(figures["idle_repro_s"])],
        ["Least cosine between an image's features and the baseline's", figures["extract_min_cosine"]],
        ["Captions equal to the baseline's", f"{figures['beam_same_captions']:.1%}"],
        ["Difference from pycocoevalcap's CIDEr", f"{figures['cider_difference']:.0e}"],
    ]
    if "summarizer_rouge1" in figures:
        both = "{summarizer_rouge1:.1f} and {summarizer_rouge1_dense:.1f}".format(**figures)
        checks.append(["ROUGE-1 with the adaptive softmax and with the baseline's full one", both])
    return (
        f"{_machine(figures['machine'])}; matrix rate {figures['matrix_gflops']:.0f} GFLOP/s. "
        "Dataset `{dataset}`, corpus `{corpus}`, encoder `{encoder}`.\n\n".format(**figures["data"])
        + markdown(["Key", "Work", "sdrsic", "Baseline", "Ratio", "Share of the matrix rate"], rows)
        + "\n"
        + markdown(["Check", "Result"], checks)
    )


def scale() -> str:
    figures = read_json(METRICS / "scale.json")
    rows = [
        [
            name.replace("_", " ").capitalize(),
            *(f"{phase[size]['seconds']:.1f} s, {phase[size]['peak_mb']:,.0f} MB" for size in figures["images"]),
            f"{phase['time_growth']:.1f}×",
        ]
        for name, phase in figures["phases"].items()
    ]
    header = ["Phase", *(f"{images:,} images" for images in figures["images"].values()), "Time grows"]
    return (
        f"{_machine(figures['machine'])}; `SDRSIC_MEMORY_MB={figures['memory_budget_mb']}`.\n\n"
        + markdown(header, [*rows, ["All", "", "", f"{figures['time_growth']:.1f}×"]])
        + "\nPretraining on {pairs:,} pairs peaks at {peak_mb:,.0f} MB.\n".format(**figures["pretraining"])
    )


TABLES: dict[str, Callable[[], str]] = {
    table.__name__: table
    for table in (
        *(headline, seeds, beside_the_paper, gain_over_nic, ablations, coverage, guidance, summarizer),
        *(by_topic, topics_found, topic_counts, speed, scale, best, ingredients, agreement),
    )
}


def pages() -> list[Path]:
    return [Path("README.md"), *sorted(Path("docs").glob("*.md"))]


def with_tables(text: str) -> str:
    return MARKED.sub(lambda found: found[1] + TABLES[found[2]]() + found[3], text)


if __name__ == "__main__":
    for page in pages():
        write_text(page, with_tables(page.read_text(encoding="utf-8")))
