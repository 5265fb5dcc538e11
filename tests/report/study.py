"""Finished workspaces, written by hand up to their predictions, so that no model is trained."""

import gc
import random
from importlib import import_module
from pathlib import Path

from PIL import Image

from sdrsic.data.tokenizer import tokenize
from sdrsic.formats.dataset import HELD_OUT, read_captions, read_splits, write_captions
from sdrsic.runtime.files import read_json, write_csv, write_json, write_text
from sdrsic.workspace.grid import Grid
from sdrsic.workspace.paths import (
    DATASETS,
    METRICS,
    PREDICTIONS,
    RAW,
    SUMMARIES,
    TOKENS,
    TOPIC_PREDICTIONS,
    transfer_file,
)
from tests.helpers import write_curves

GRID = {
    "datasets": ["ucm"],
    "corpora": ["news"],
    "encoders": ["resnet50"],
    "models": {"plain": ["nic"], "guided": ["sdrsic"]},
    "seeds": [0, 1],
}
LONG = "a_captioner_with_a_name_of_forty_letters"
OUTSIDERS = {"theirs": {"dataset": "ucm", "file": "a.json"}, LONG: {"dataset": "my_farms", "file": "b.json"}}
TRANSFER = {"model": "sdrsic-news", "train": "ucm", "test": "my_farms"}
LEAK = "sdrsic-news-from-ucm was trained on 3 of the test images."
# Outside predictions have one dataset and one seed. The last run of `nic` on ucm has no curve, confidence or recall.
WIDE = GRID | {
    "datasets": ["ucm", "my_farms"],
    "encoders": ["resnet50", "vgg16"],
    "models": GRID["models"] | {"topic": ["topic"], "transfer": [TRANSFER], "outside": OUTSIDERS},
}
# A metric of one's own, with a small scale, an odd title, and lower being better.
STRAYS = '''
from sdrsic import OwnMetric

class Strays(OwnMetric):
    """A hundredth for each caption that is <no> reference."""

    title, lower_is_better = "Strays <b>&_%", True

    def score(self, captions, references, images):
        return [0.01 * (caption not in texts) for caption, texts in zip(captions, references)]

METRIC = Strays
'''
BARE = "ucm-vgg16-nic-1"
ODD_NAME = "95 <b>&é.png"
HOSTILE = """</script><!--<script>document.title='broken'</script><img src=x onerror="alert(1)">&amp;{{7*7}}"""
SIZES = {"train": 20, "val": 6, "test": 70}
PLACES = "airport beach bridge church desert farm forest harbor meadow park river".split()  # noqa: SIM905
ASIDES = {30: "Some scattered trees.", 31: "A Red roof, beside a tennis-court.", 32: "A court beside the tennis roof."}
TOPICS = [PLACES[0::3], PLACES[1::3], PLACES[2::3], [HOSTILE]]  # no caption has the last
SHARES = {"nic": 0.4, "sdrsic": 0.8, "topic": 0.6, "theirs": 0.5}  # of images that get one of their references
SHARES |= {LONG: 0.5, "sdrsic-news-from-ucm": 0.2}
RECALLS = [f"{way}_r{k}" for way in ("text_to_image", "image_to_text") for k in (1, 5, 10)] + ["mean_recall"]


def stage(name, *arguments):
    """Run a stage in this process."""
    module = import_module(f"stages.{name}")
    gc.enable()  # importing `stages` turns it off
    module.main(*arguments)


def write_study(values, metrics, recall=(), confident=False):
    grid, rng = Grid.of(values), random.Random(0)
    datasets = {name: {} for name in grid.datasets}
    write_json(Path("params.yaml"), {"grid": values, "datasets": datasets, "metrics": metrics, "recall": recall})
    write_text(Path("scorers/strays.py"), STRAYS)
    for transfer in grid.models.transfer:
        write_json(transfer_file(transfer), {"notes": [LEAK]})
    texts = {name: write_dataset(name, rng) for name in datasets}
    for run in grid.runs():
        write_predictions(run, texts[run.dataset], rng)
        if run.model == "topic":
            write_topic_predictions(run)
        if run in grid.trained_runs() and run.name != BARE:
            if run.dataset == "ucm":  # charts are slow to draw
                write_training(run)
            if confident and run.dataset == "ucm":
                write_confidences(run, rng)
            if run.model in recall:
                found = {name: 10 * place + run.seed for place, name in enumerate(RECALLS)}
                write_json(METRICS / "recall" / f"{run.name}.json", {"val": dict.fromkeys(RECALLS, 99), "test": found})
        stage("score", run.dataset, run.name, *["topic"] * (run.model == "topic"))
        scores = {"cider": 100 * SHARES[run.model], "topic_consistency": 50}
        scores |= {"topic_f1": 70, "one_recall": 90} if run.model == "topic" else {}
        write_json(METRICS / "by_topic" / f"{run.name}.json", dict.fromkeys(HELD_OUT, scores))
    stage("summary", "scores")
    stage("summary", "by_topic")
    stage("report")


def write_dataset(dataset, rng):
    """Returns each image's captions, by its number."""
    splits = [split for split, size in SIZES.items() for _ in range(size)]
    texts = [[f"a {' by the '.join(rng.sample(PLACES, 3))}" for _ in range(2)] for _ in splits]
    for number in (0, -1):  # a training image that is shown, and a test image
        texts[number] += [HOSTILE] * 9
    for number, text in ASIDES.items():
        texts[number].append(text)
    names = [f"{number:02}.png" for number in range(len(splits) - 1)] + [ODD_NAME]
    images = [
        {"filename": name, "imgid": number, "split": split, "sentences": [{"raw": text} for text in texts[number]]}
        for number, (name, split) in enumerate(zip(names, splits, strict=True))
    ]
    write_json(RAW / dataset / "dataset.json", {"images": images})
    for number, name in enumerate(names):
        Image.new("RGB", (40, 20), (2 * number, 100, 200)).save(RAW / dataset / name)
    for name in ("ingest", "thumbnails", "stamp"):
        stage(name, dataset)

    for split, members in read_splits(DATASETS / dataset / "splits.json").items():
        tokens = {name: list(map(tokenize, texts[number])) for name, number in members.items()}
        write_captions(TOKENS / dataset / f"{split}.json", tokens)
    summaries = {name: f"summary of {name} {HOSTILE}" for name in names[: SIZES["train"]]}
    write_json(SUMMARIES / f"{dataset}-news/summaries.json", {"format": 1, "summaries": summaries})
    rows = [
        {"topic": topic, "captions": 40 - topic, "coherence": coherence, "words": " ".join(TOPICS[topic])}
        for topic, coherence in enumerate([0.4, 0.1, -0.25, None])
    ]
    write_csv(METRICS / "topics" / f"{dataset}.csv", rows)
    return texts


def write_predictions(run, texts, rng):
    folder, splits = PREDICTIONS / run.name, read_splits(DATASETS / run.dataset / "splits.json")
    for split in HELD_OUT:
        rows = [
            {"image_id": n, "file_name": name, "caption": texts[n if rng.random() < SHARES[run.model] else 0][0]}
            for name, n in splits[split].items()
        ]
        rows[-1]["caption"] += f" {HOSTILE}" * (run.seed == 1)
        write_json(folder / f"{split}.json", rows)
    if run.corpus:  # each word looks at one of four cells, in turn
        maps = {
            row["file_name"]: [("f000" * 2)[4 - n % 4 :][:4] for n in range(len(row["caption"].split(" ")))]
            for row in rows
        }
        write_json(folder / "attention.json", maps)


def write_confidences(run, rng):
    """They are higher for an image's own caption."""
    references, folder = read_captions(TOKENS / run.dataset / "test.json"), PREDICTIONS / run.name
    own = {row["file_name"]: row["caption"] in references[row["file_name"]] for row in read_json(folder / "test.json")}
    write_json(folder / "confidence.json", {name: round(0.3 * own[name] + 0.7 * rng.random(), 4) for name in own})


def topic_of(caption):
    """That of its first place."""
    return next((PLACES.index(word) % 3 for word in caption.split() if word in PLACES), 0)


def write_topic_predictions(run):
    """The first reference's topic is predicted, and no other."""
    references = read_captions(TOKENS / run.dataset / "test.json")
    labels = {name: list(map(topic_of, texts)) for name, texts in references.items()}
    rows = [
        {
            "file_name": name,
            "topic": topic,
            "probability": 0.05 if place else 0.8 + run.seed / 10,
            "predicted": not place,
            "caption": f"{run.encoder} sees topic{topic}",
        }
        for name in references
        for place, topic in enumerate(dict.fromkeys(labels[name]))
    ]
    write_json(TOPIC_PREDICTIONS / run.name / "test.json", rows)
    write_json(TOPIC_PREDICTIONS / run.name / "topics.json", {"words": TOPICS, "references": labels})


def write_training(run):
    """Validation peaks at epoch 2 of 3. `sdrsic` warms up for two, and keeps its last as if annealed."""
    merits = {1: 50, 2: 90 + run.seed, 3: 70}
    curve = [{"epoch": n, "loss": 3 / n, "val_cider": SHARES[run.model] * merit} for n, merit in merits.items()]
    write_curves(METRICS / "curves" / run.name, curve)
    write_json(
        PREDICTIONS / run.name / "training.json",
        {"epoch": 3, "guidance": {"warmup_epochs": 2}} if run.corpus else {"epoch": 2, "guidance": None},
    )
    if run.corpus:
        steps = [{"step": step, "alpha": 0.5 + step / 100, "guided_words": 30} for step in (1, 2)]
        write_csv(METRICS / "guidance" / f"{run.name}.csv", steps)
