"""A finished workspace, written by hand up to its predictions, so that no model is trained."""

import random
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
from PIL import Image

from sdrsic.data.tokenizer import tokenize
from sdrsic.formats.dataset import HELD_OUT, write_captions
from sdrsic.formats.workspace import METRICS, PREDICTIONS, RAW, SUMMARIES, TOKENS, Grid
from sdrsic.runtime.files import write_csv, write_json
from tests.report.study import GRID, HOSTILE, ODD_NAME, stage

SIZES = {"train": 20, "val": 6, "test": 70}
PLACES = "airport beach bridge church desert farm forest harbor meadow park river".split()  # noqa: SIM905


def write_study():
    """`sdrsic` gives four images in five one of their references, and `nic` two in five."""
    rng, folder, grid = random.Random(0), RAW / "ucm", Grid.of(GRID)
    splits = [split for split, size in SIZES.items() for _ in range(size)]
    texts = [[f"a {' by the '.join(rng.sample(PLACES, 3))}" for _ in range(2)] for _ in splits]
    for number in (0, -1):  # a training image that is shown, and a test image
        texts[number] += [HOSTILE] * 9
    names = [f"{number:02}.png" for number in range(len(splits))]
    names[-1] = ODD_NAME
    images = [
        {"filename": name, "imgid": number, "split": split, "sentences": [{"raw": text} for text in texts[number]]}
        for number, (name, split) in enumerate(zip(names, splits, strict=True))
    ]
    write_json(folder / "dataset.json", {"images": images})
    for number, name in enumerate(names):
        Image.new("RGB", (40, 20), (2 * number, 100, 200)).save(folder / name)
    write_json(Path("params.yaml"), {"grid": GRID, "datasets": {"ucm": {}}, "metrics": ["bleu4", "meteor", "cider"]})
    stage("ingest", "ucm")

    numbers = {split: [number for number, one in enumerate(splits) if one == split] for split in SIZES}
    for split, members in numbers.items():
        write_captions(TOKENS / "ucm" / f"{split}.json", {names[n]: list(map(tokenize, texts[n])) for n in members})
    summaries = {names[number]: f"summary of {names[number]} {HOSTILE}" for number in numbers["train"]}
    write_json(SUMMARIES / "ucm-news/summaries.json", {"format": 1, "summaries": summaries})
    write_csv(METRICS / "topics/ucm.csv", [{"topic": 0, "captions": 40, "coherence": None, "words": HOSTILE}])

    for run in grid.runs():
        share = 0.8 if run.corpus else 0.4
        for split in HELD_OUT:
            rows = [
                {"image_id": n, "file_name": names[n], "caption": texts[n if rng.random() < share else 0][0]}
                for n in numbers[split]
            ]
            rows[-1]["caption"] += f" {HOSTILE}" * (run.seed == 1)
            write_json(PREDICTIONS / run.name / f"{split}.json", rows)
        if run.corpus:  # each word looks at one of four cells, in turn
            maps = {
                row["file_name"]: [("f000" * 2)[4 - n % 4 :][:4] for n in range(len(row["caption"].split(" ")))]
                for row in rows
            }
            write_json(PREDICTIONS / run.name / "attention.json", maps)
        stage("score", "ucm", run.name)
        write_json(METRICS / "by_topic" / f"{run.name}.json", {split: {"cider": 100 * share} for split in HELD_OUT})
        curve = [{"epoch": epoch, "loss": 3 / epoch, "val_cider": 90 * share * epoch} for epoch in (1, 2, 3)]
        write_csv(METRICS / "curves" / f"{run.name}.csv", curve)
        if run.corpus:
            steps = [{"step": step, "alpha": 0.5 + step / 100, "guided_words": 30} for step in (1, 2)]
            write_csv(METRICS / "guidance" / f"{run.name}.csv", steps)
    for name in ("thumbnails", "stamp"):
        stage(name, "ucm")
    stage("summary", "scores")
    stage("summary", "by_topic")
    stage("report")


@pytest.fixture(scope="session")
def written(tmp_path_factory, no_java):
    folder = tmp_path_factory.mktemp("study")
    with chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", no_java["PATH"])
        write_study()
    return folder


@pytest.fixture
def study(written, tmp_path, monkeypatch, no_java):
    """A copy to work in."""
    monkeypatch.setenv("PATH", no_java["PATH"])
    monkeypatch.chdir(shutil.copytree(written, tmp_path / "study"))
