"""Rewrite the docs' tables from the files in metrics/, so that no figure in them is typed.

A table stands between ``<!-- table: NAME -->`` and ``<!-- end -->``.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.confidence import CONFIDENCE
from benchmarks.differences import DIFFERENCES
from benchmarks.ingredients import INGREDIENTS
from benchmarks.record import SCORES
from benchmarks.warm_start import CURVE
from sdrsic.formats.dataset import SPLITS
from sdrsic.metrics.names import DIAGNOSTIC_TITLES, TITLES
from sdrsic.metrics.recall import RANKS
from sdrsic.report.published import published, same_encoder
from sdrsic.runtime.files import read_json, write_text
from sdrsic.workspace.paths import METRICS

MARKED = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
RUN = ["dataset", "model"]
MAIN = {name: TITLES[name] for name in ("bleu4", "cider")}
SEARCHES = {"": "topic", "plain_": "topic, no aids", "predicted_": "topic, not told"}
IN_THE_PAPER = {"BoW+CNN": "bow", "DeViSE+CNN": "devise", "CSMLF": "csmlf", "NIC": "nic"}
JOBS = {  # each with its baseline
    "index_vs_transformers": ("`sdrsic index` on 500 NAIP tiles", "A transformers script that only embeds them"),
    "first_search_vs_transformers": ("A new process's search by words", "A transformers script on the same index"),
    "backbone_vs_transformers": ("The ready model's encoder, on an image", "transformers in batches"),
    "backbone_vs_runtime": ("The same", "The faster of ONNX Runtime and OpenVINO"),
    "first_caption_vs_transformers": ("A new process's first caption", "transformers loads the encoder and runs it"),
    "caption_share_of_encoder": ("`sdrsic caption` on 500 tiles", "Its own encoder alone"),
    "extract_vs_timm": ("ResNet-50, from an image's file to HDF5", "timm: batches, channels last, a DataLoader"),
    "extract_speedup": ("ResNet-50 again", "torchvision, one image at a time"),
    "train_speedup": ("An epoch of `nic`", "An LSTM cell stepped over padded, repeated captions"),
    "train_speedup_rsicd": ("The same on RSICD", "The same"),
    "sdrsic_overhead": ("An epoch of `sdrsic` (lower is better)", "Our epoch of `nic`"),
    "beam_speedup": ("Beam 4 over the test split", "One image at a time"),
    "cider_speedup": ("Validation CIDEr", "pycocoevalcap"),
    "summarizer_speedup": ("Pretraining on one pair", "A full softmax at every step"),
}

DESCRIBED = "encoder: siglip2_fast, described: true, min_steps: 450, match: 8"
NEIGHBOURS, TAGGED = f"{DESCRIBED}, neighbours: 96", f"{DESCRIBED}, architecture: tagged, tags: 6"
PART = "min_steps: 400, encoder: "
IDEAS = {  # by dataset and changes
    ("rsicd", ""): "One decoder",
    ("rsicd", "match: 8"): "**The consensus heeds an image-text match**",
    ("rsicd", "styles: 5"): "A token for the annotation style: five distinct captions",
    ("rsicd", "styles: 5, style: 4"): "The same, writing as for four",
    ("rsicd", "styles: 5, style: 3"): "And for three",
    ("rsicd", "encoder: siglip2_adapted"): "The encoder's last two blocks tuned",
    ("rsicd", "pool: [ucm]"): "Pooled with UCM",
    ("rsicd", "architecture: topic, learning_rate: 0.002"): "Topic guidance in place of attention",
    ("rsicd_part", "min_steps: 400"): "One decoder on a tenth of the images",
    ("rsicd_part", f"{PART}dinov2_base"): "DINOv2-base",
    ("rsicd_part", f"{PART}siglip2_dinov2_base"): "SigLIP 2 joined with DINOv2-base",
    ("rsicd_part", f"{PART}siglip2_with_block8"): "The eighth block's features too",
    ("rsicd_part", f"{PART}siglip2_grid7"): "A grid of 7 in place of 4",
    ("rsicd_part", f"{PART}siglip2_varied"): "A second, turned and varied view",
    ("rsicd", DESCRIBED): "One decoder and a match on a third of the images, at 160 pixels",
    ("rsicd", TAGGED): "The tags as guidance",
    ("rsicd", f"{DESCRIBED}, tags: 6, tags_check: 0.5"): "The tags as a check on the consensus",
    ("rsicd", f"{TAGGED}, follow_tags: false, start: ready, learning_rate: 0.002"): "A warm start from the ready model",
    ("rsicd", f"{DESCRIBED}, test_views: 2"): "Two views averaged at test time",
    ("rsicd", NEIGHBOURS): "**Neighbours' captions judge the consensus**",
    ("rsicd", f"{NEIGHBOURS}, consensus: 256"): "**With neighbours, the gain of 256 samples over 64**",
    ("rsicd", f"{NEIGHBOURS}, test_views: 2"): "With neighbours, the gain of two views at test time",
    ("rsicd", f"{NEIGHBOURS}, members: 2"): "With neighbours, the gain of a second decoder",
}

PLACES = {"towns": "town tiles", "scenes": "RSICD scenes", "drone": "drone tiles"}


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
    table = pd.read_csv(INGREDIENTS, keep_default_na=False).to_dict("records")
    found = {(row["dataset"], row["changes"]): row for row in table}

    def cells(row: dict[Any, Any]) -> list[str]:
        gain = "{gain:+z.1f} ({low:+z.1f}, {high:+z.1f})".format(**row) if row["changes"] != row["against"] else ""
        return [f"{row['cider']:.1f}", gain, f"{row['copied']:.0f}%", f"{row['train_minutes']:.1f}"]

    rows = ([name, *cells(found[key])] for key, name in IDEAS.items())
    return markdown(["Idea", "CIDEr", "Gain", "Copied", "Minutes"], rows)


def warm_start() -> str:
    runs = pd.read_csv(CURVE).query("split == 'test'").groupby(["images", "start"])["cider"]
    cells = runs.agg(lambda own: f"{own.mean():.0f} ({', '.join(f'{cider:.0f}' for cider in own)})").unstack()
    return markdown(["Training images", "From nothing", "From RSICD"], cells[["cold", "warm"]].itertuples())


def confidence() -> str:
    shares, rows = ("1.0", "0.8", "0.5", "0.2"), []
    for run, found in read_json(CONFIDENCE)["test"].items():
        curve = (
            "{right:.0f}% / {cider:.0f}".format(**{k: v[at] for k, v in found["by_coverage"].items()}) for at in shares
        )
        rows.append([run, f"{found['mean_confidence']:.2f}", f"{found['calibration_error']:.3f}", *curve])
    return markdown(["Run", "Mean confidence", "Calibration error", *(f"Top {float(at):.0%}" for at in shares)], rows)


def unfamiliar() -> str:
    rows = (
        [kind, found["images"], f"{found['median']:.2f}", f"{found['low']:.0f}%", found.get("auroc", "")]
        for kind, found in read_json(CONFIDENCE)["unfamiliar"].items()
    )
    return markdown(["Input", "Images", "Median confidence", "Below 0.3", "AUROC against aerial"], rows)


def descriptions() -> str:
    counts = read_json(METRICS / "descriptions.json")["images"]
    sources = dict.fromkeys(key.split()[0] for key in counts)
    rows = ([f"`{name}`", *(f"{counts.get(f'{name} {split}', 0):,}" for split in SPLITS)] for name in sources)
    return markdown(["Source", "Training", "Validation", "Test"], rows)


def things() -> str:
    places = {name: read_json(METRICS / "things.json")["test"]["places"][name] for name in PLACES}
    titles = {"named": "Things there that are named", "true": "Things named that are there", "map": "Tags' mAP"}
    rows = [
        [f"{title}: {which}", *(f"{own[key][figure]:.1f}" + "%" * (figure != "map") for own in places.values())]
        for key, which in (("main", "ten main things"), ("all", "all 86"))
        for figure, title in titles.items()
    ]
    rows.append(
        ["Captions that name only what is there", *(f"{own['captions_right']:.0f}%" for own in places.values())]
    )
    rows.append(["Mean confidence", *(f"{own['mean_confidence']:.2f}" for own in places.values())])
    rows.append(["Calibration error", *(f"{own['calibration_error']:.3f}" for own in places.values())])
    return markdown(["", *(f"{own['images']} {PLACES[name]}" for name, own in places.items())], rows)


def main_things() -> str:
    by_tag = read_json(METRICS / "things.json")["test"]["places"]["towns"]["by_tag"]
    rows = (
        [tag, own["there"], f"{own['named']:.0f}%", f"{own['true']:.0f}%", f"{own['map']:.0f}"]
        for tag, own in by_tag.items()
    )
    return markdown(["Thing", "Tiles with it", "Named", "There when named", "Average precision"], rows)


def corrections() -> str:
    found = read_json(METRICS / "corrections.json")
    header = ["", "Median confidence", "Captions that name only what is there", "Calibration error"]
    rows = (
        [when.title(), f"{own['median_confidence']:.2f}", f"{own['captions_right']:.0f}%", own["calibration_error"]]
        for when, own in ((when, found[when]) for when in ("before", "after"))
    )
    return markdown(header, rows) + (
        "\nThe new model names the things of {corrections_whose_things_are_named} corrections. Of the {unlike} images "
        "that are unlike any corrected one, {unlike_keep_tags}% keep all their likely tags.\n".format(**found)
    )


def scenes() -> str:
    labels = pd.read_csv(METRICS / "peer_labels.csv").query("model == 'ready'")
    groups = [*labels.groupby("kind"), ("**all**", labels)]
    rows = (
        [kind, len(own), f"{own['scene_right'].mean():.0%}", f"{(own['invented'] > 0).mean():.0%}"]
        for kind, own in groups
    )
    return markdown(["Kind of scene", "Images", "Main scene right", "Invent a thing"], rows)


def peer() -> str:
    seconds = read_json(METRICS / "peer.json")["seconds_per_image"]
    labels = pd.read_csv(METRICS / "peer_labels.csv")
    rows = (
        [
            model,
            len(own),
            *(f"{share.mean():.0%}" for share in (own["scene_right"], own["invented"] > 0)),
            f"{own['details'].mean():.1f}",
            _time(seconds[model]),
        ]
        for model, own in labels[labels.duplicated("image", keep=False)].groupby("model")
    )
    header = ["Model", "Images", "Main scene right", "Invent a thing", "True things named", "Processor time an image"]
    return markdown(header, rows)


def recall() -> str:
    ways = {
        f"{way}_r{k}": f"{title} @{k}"
        for way, title in (("text_to_image", "Text"), ("image_to_text", "Image"))
        for k in RANKS
    }
    titles, found = ways | {"mean_recall": "Mean"}, _test_scores(RUN).dropna(subset="mean_recall").to_dict("records")
    rows = ([row["dataset"], *(f"{row[name]:.1f}" for name in titles)] for row in found)
    return markdown(["Dataset", *titles.values()], rows)


def search() -> str:
    figures = read_json(METRICS / "speed.json")
    found = figures["large_index"]
    rows = {
        f"Opening an index of {found['tiles']:,} tiles": _time(found["open_s"]),
        "Its first search by words, which loads the text tower": _time(found["first_search_s"]),
        "Embedding the words of a later search": f"{found['text_ms']:.0f} ms",
        "Ranking all the tiles, and those in a box": f"{found['query_ms']:.0f} ms, {found['query_in_box_ms']:.0f} ms",
        "The share of the exact top ten that is found": f"{found['recall']:.1%}",
        "Peak memory": f"{found['peak_mb']:,.0f} MB",
    }
    return markdown(["Work", "Measured"], rows.items())


def find() -> str:
    figures = read_json(METRICS / "find.json")
    sets = {
        "vhr": "VHR-10",
        "ucm": "UCM",
        "vhr_without_tags": "VHR-10, tags hidden",
        "ucm_without_tags": "UCM, tags hidden",
    }
    titles = {
        "map_no_labels": "mAP, no labels",
        "f1_no_labels": "F1, no labels",
        "map_40_labels": "mAP, 40 labels",
        "f1_40_labels": "F1, 40 labels",
        "map_40_labels_unlabelled": "mAP on the unlabelled",
        "f1_40_labels_unlabelled": "F1 on the unlabelled",
    }
    rows = (
        [name, f"{figures[key]['tiles']:,}", *(f"{figures[key][own]:.1f}" for own in titles)]
        for key, name in sets.items()
    )
    held = ["{precision_covered:.0f}% and {missed_covered:.0f}%".format(**figures[key]) for key in ("vhr", "ucm")]
    absent, speed, spots = dict(figures["absent"]), figures["speed"], figures["spots"]
    town = absent.pop("tiles")
    return markdown(["Tiles of", "Tiles", *titles.values()], rows) + (
        f"\nAn audit of 30 tiles gave intervals that held the true precision and the number missed in {held[0]} of "
        f"the trials on VHR-10, and in {held[1]} on UCM. In {town} tiles of an inland town, {len(absent)} things that "
        f"it does not have gave {sum(absent.values())} tiles in all. On {speed['tiles']:,} tiles, a layer takes "
        f"{_time(speed['start_s'])} to begin and {_time(speed['round_s'])} for each round of labels.\n"
        f"\nOf the tiles of VHR-10 that the words alone rightly find, {spots['spot']:.0f}% have a `spot` that meets a "
        f"box of the thing. A cell that is drawn at random meets one in {spots['any_cell']:.0f}%.\n"
    )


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
        [
            *(job, _time(own["product_s"]), baseline, _time(own["baseline_s"]), f"{figures[key]:.2f}×"),
            f"{own['share_of_matrix_rate']:.0%}" if own["share_of_matrix_rate"] else "",
        ]
        for key, (job, baseline) in JOBS.items()
        if (own := figures["details"].get(key))
    )
    return (
        f"The rows of the ready model: {_machine(figures['machine'])}. The pipeline's rows, on the dataset "
        f"`{figures['data']['dataset']}`: {_machine(figures['pipeline_machine'])}.\n\n"
        + markdown(["Work", "sdrsic", "Baseline", "Its time", "Ratio", "Share of the matrix rate"], rows)
        + f"\nThe ready model's encoder ran in {figures['backbone_precision']}. "
        + "Captioning peaks at {caption_peak_mb:,} MB, and a first search at {first_search_peak_mb:,} MB. An index "
        "takes {index_kb_a_tile:.1f} kB a tile, and another model describes it {describe_again_vs_index:.1f} times as "
        "fast as it was made.\n".format(**figures)
    )


def precision() -> str:
    found = read_json(METRICS / "precision.json")
    rows = ([name, "{value:z.1f} ({low:z.1f}, {high:z.1f})".format(**own)] for name, own in found["cider"].items())
    same = "\nOf the {images} captions, {same_captions:.0%} are the same in both.\n".format(**found)
    return markdown(["Precision", "CIDEr, with its 95% interval"], rows) + same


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


def naming() -> str:
    shares = read_json(METRICS / "truth.json")["naming"]
    return markdown(
        ["", *shares], [["Training captions that name a listed thing", *map("{:.0f}%".format, shares.values())]]
    )


def truth_by_source() -> str:
    found = read_json(METRICS / "truth.json")["ucm"]
    columns = [(name, source) for name in ("hallucinated", "missed") for source in ("references", "tags")]
    rows = (
        [change, *(f"{one[source][name]:.1f}" for name, source in columns)] for change, one in found["changes"].items()
    )
    header = ["The caption", *(f"{TITLES[name]}, by {source}" for name, source in columns)]
    text = (
        "\nOn the {images} unchanged captions, the two sources rank the images with a Spearman correlation of "
        "{spearman[hallucinated]:.2f} for\n`hallucinated` and {spearman[missed]:.2f} for `missed`. The references flag "
        "{flagged_by_references[count]} things that the tags can judge, and the tags confirm that\n"
        "{flagged_by_references[absent_by_tags]} of them are absent. The tags find {absent_by_tags[count]} listed "
        "things absent, of which the references flag {absent_by_tags[flagged_by_references]}.\nAn image's "
        "five references together miss {all_references_as_one_caption[missed]:.0f}% of its tags.\n"
    )
    return markdown(header, rows) + text.format(**found)


def caught() -> str:
    found = read_json(METRICS / "truth.json")["ucm"]
    changes = {name: one for name, one in found["changes"].items() if one["changed"]}
    names = list(next(iter(changes.values()))["worse"])
    rows = (
        [change, one["changed"], *(f"{one['worse'][name]:.0f}" for name in names)] for change, one in changes.items()
    )
    return markdown(["The caption", "Captions", *(TITLES[name] for name in names)], rows)


def ratings() -> str:
    found = read_json(METRICS / "truth.json")["flickr8k"]
    taus = {TITLES[name]: f"{one['tau_c']:.1f}" for name, one in found["agreement"].items()}
    return markdown(list(taus), [list(taus.values())]) + "\nThere are {pairs:,} pairs, of {images:,} images.\n".format(
        **found
    )


def _change_records() -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the figures of `sdrsic change`, and those of its first recipe."""
    return read_json(METRICS / "change.json"), read_json(METRICS / "change_first.json")


def _aurocs(found: dict[str, float]) -> list[str]:
    return [f"{found[f'auroc_{size}']:.2f}" for size in ("all", "large", "small")]


def change_ranking() -> str:
    now, first = _change_records()
    methods = {
        "**`sdrsic change`**": now["rank"]["change"],
        "The first recipe": first["rank"]["claremont"]["change"]
        | {"auroc_oscd": first["rank"]["oscd"]["auroc"]["change"]},
        "The difference of registered, standardised pixels": now["rank"]["pixels"],
        "The distance between whole tiles' embeddings": now["embed"]["whole_tile"],
    }
    rows = ([name, *_aurocs(own), own["top_ten_changed"], f"{own['auroc_oscd']:.2f}"] for name, own in methods.items())
    header = ["Ranking", "AUROC on Claremont", "Large changes", "Small changes", "Real in the top ten", "AUROC on OSCD"]
    return markdown(header, rows)


def change_sentences() -> str:
    now, first = (record["say"] for record in _change_records())
    groups = {
        "unchanged pairs": [now["same"]],
        "large changes": [now["large"]],
        "small changes": [now["small"]],
        "unchanged pairs, by the first recipe": [first["same"]],
        "changes, by the first recipe": [first["large"], first["small"]],
    }
    totals = {name: pd.DataFrame(parts).sum() for name, parts in groups.items()}
    rows = ([f"{own.sum()} {name}", *own[["no_change", "unnamed", "true", "false"]]] for name, own in totals.items())
    return markdown(["On Claremont", '"no change"', "It cannot name it", "A true sentence", "A false sentence"], rows)


def change_held_out() -> str:
    now, first = (record["tune"] for record in _change_records())
    methods = {
        "**`sdrsic change`**": (sum(now["pairs"].values()), now["change"]),
        "The difference of registered, standardised pixels": (sum(now["pairs"].values()), now["pixels"]),
        "The first recipe": (first["pairs"], first["change"]),
        "The distance between standardised patch tokens": (first["pairs"], first["plain_patches"]),
    }
    rows = ([name, pairs, *_aurocs(own)] for name, (pairs, own) in methods.items())
    return markdown(["Ranking in the other towns", "Held-out pairs", "AUROC", "Large changes", "Small changes"], rows)


TABLES: dict[str, Callable[[], str]] = {
    table.__name__: table
    for table in (
        *(headline, runs, best, ingredients, warm_start, confidence, unfamiliar, peer, recall, search, find),
        *(differences, by_topic, topics_found, speed, precision, scale),
        *(naming, truth_by_source, caught, ratings),
        *(descriptions, things, main_things, scenes, corrections),
        *(change_ranking, change_sentences, change_held_out),
    )
}


def pages() -> list[Path]:
    return [Path("README.md"), Path("data/descriptions/README.md"), *sorted(Path("docs").glob("*.md"))]


def with_tables(text: str) -> str:
    return MARKED.sub(lambda found: found[1] + TABLES[found[2]]() + found[3], text)


if __name__ == "__main__":
    for page in pages():
        write_text(page, with_tables(page.read_text(encoding="utf-8")))
