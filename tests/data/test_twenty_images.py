"""The smallest dataset that anyone tries, through each family's own stages, in this process."""

import gc
import shutil
from importlib import import_module
from pathlib import Path

from sdrsic.runtime.files import read_json
from sdrsic.runtime.params import PARAMS
from sdrsic.workspace.adding import add_source
from sdrsic.workspace.links import PIPELINE
from sdrsic.workspace.params import edit_yaml
from tests.data.folders import delimited, pictures, write
from tests.pipeline.workspace import shrink

SCENES = ["<unk> river <unk>", "a green <UNK> field", "<start> planes <end>", "<unk> <unk> boats {}"]
MODELS = {
    "plain": ["nic", "glstm"],
    "guided": ["sdrsic"],
    "topic": ["topic"],
    "retrieval": ["bow", "devise", "csmlf", "nearest"],
}


def stage(name, *arguments):
    main = import_module(f"stages.{name}").main
    gc.enable()  # importing a stage turns it off
    main(*arguments)


def test_every_model_works_and_no_caption_holds_unk(tmp_path, monkeypatch, weights, corpus):
    rows = [(f"{n}.png", SCENES[n % 4].format(f"rare{n}")) for n in range(20)]
    data = write(tmp_path / "data", {"a.csv": delimited([("image", "caption"), *rows])} | pictures(dict(rows)))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    shutil.copy(PIPELINE / PARAMS, PARAMS)
    shrink(Path(), weights)
    with edit_yaml(PARAMS) as params:
        params["vocabulary"]["min_count"] = 2  # so that training sees unknown words
        params["topics"]["count"] = 20  # more than there are captions
        params["metrics"] = ["bleu1", "cider"]
        params["grid"]["models"].update(MODELS)
    add_source(Path(), "few", data, corpus=False)
    add_source(Path(), "news", corpus, corpus=True)
    for name in ("ingest", "tokenize", "topics"):
        stage(name, "few")
    stage("extract", "few", "resnet18")
    stage("settings")
    stage("pretrain", "news")
    stage("summarize", "few", "news")

    written = set()
    for family, model in ((family, model) for family, models in MODELS.items() for model in models):
        run = ["few", "resnet18", model, *["news"] * (family == "guided"), "0"]
        name = "-".join(run)
        stage(f"train_{family}", *run)
        stage("export", "few", model, name)
        stage("decode", "few", "resnet18", name)
        stage("score", "few", name)
        captions = [row["caption"] for row in read_json(Path("data/predictions", name, "test.json"))]
        if family == "topic":
            stage("decode_by_topic", "few", "resnet18", name)
            captions += [row["caption"] for row in read_json(Path("data/topic_predictions", name, "test.json"))]
        stage("by_topic", "few", name, "several" if family == "topic" else "single")
        written |= {word for caption in captions for word in caption.split()}
    assert written
    assert written <= {"river", "a", "green", "field", "planes", "boats"}
