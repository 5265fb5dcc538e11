"""What released versions wrote and offered still works. Each folder here is one release, written by make.py."""

import inspect
import json
import shutil
import tarfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
import typer
from PIL import Image

import sdrsic as api
from sdrsic.cli import app
from sdrsic.encoders.encoder import Encoder
from sdrsic.encoders.extract import encode_images
from sdrsic.encoders.weights import EncoderSettings
from sdrsic.formats.features import Features
from sdrsic.runtime.params import read_yaml
from sdrsic.workspace.check import check_params
from sdrsic.workspace.params import edit_yaml
from tests.pipeline.workspace import Workspace
from tests.released.make import ENCODERS, write_resnet

RELEASE = Path(__file__).with_name("2baab8d")
ANSWERS, INTERFACE = (json.loads((RELEASE / f"{name}.json").read_text()) for name in ("answers", "interface"))
CPU = torch.device("cpu")


def unpack(folder, *archives):
    for name in archives:
        with tarfile.open(RELEASE / f"{name}.tar.xz") as archive:
            archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = unpack(tmp_path_factory.mktemp("stored"), "inputs", "stored")
    write_resnet(root / "resnet18.safetensors")
    return root


@pytest.fixture
def stored(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setenv("SDRSIC_FLOAT32", "1")
    return [f"dataset/imgs/demo_{number}.png" for number in range(14)]


@pytest.fixture
def workspace(tmp_path, sdrsic, no_java, warm):
    """As its owner left it, but for the links and git, which an archive does not hold."""
    root, inputs = unpack(tmp_path / "work", "workspace"), unpack(tmp_path / "inputs", "inputs")
    for name, target in (("data/raw/tiny", "dataset"), ("data/raw/news", "corpus")):
        (root / name).symlink_to(inputs / target)
    for name in ("vit_a", "vit_b"):
        shutil.copytree(inputs / name, root / name)
    made = Workspace(root, sdrsic, no_java | warm | {"SDRSIC_FLOAT32": "1"})
    made.shell("git init -q && git add -A && git commit -qm Released")
    return made


@pytest.mark.parametrize("name", ANSWERS)
def test_model_folder_gives_the_same_captions(stored, name, capsys):
    folder, expected = f"data/models/{name}", ANSWERS[name]
    model = api.load(folder)
    assert model.caption_many(stored) == expected["captions"]
    app(["caption", *stored[:2], "--model", folder, "--tile=24", "--format=json"], standalone_mode=False)
    confidences = [row["confidence"] for row in json.loads(capsys.readouterr().out)]
    assert confidences == pytest.approx(expected["confidences"], abs=1e-3)
    for image, captions in zip(stored, expected.get("topics", []), strict=False):
        assert [vars(found) for found in model.caption_topics(image)] == [
            row | {"words": tuple(row["words"]), "probability": pytest.approx(row["probability"], abs=1e-3)}
            for row in captions
        ]


@pytest.mark.parametrize("name", ENCODERS)
def test_feature_file_opens_whole_and_equals_a_fresh_extraction(stored, name):
    path, settings = Path(f"data/features/tiny-{name}.h5"), EncoderSettings(**ENCODERS[name])
    with h5py.File(path) as file:
        ids = list(file["ids"].asstr())
    views = [Features(path, ids, CPU, settings.grid > 0, view) for view in range(settings.views)]
    rows = torch.cat([view[np.arange(40)] for view in views], 1)
    encoder = Encoder(settings, CPU)
    fresh = np.concatenate(list(encode_images(encoder, [f"dataset/imgs/{image}" for image in ids])))
    np.testing.assert_allclose(rows, fresh, rtol=2e-3, atol=1e-4 * np.abs(fresh).max())
    assert views[0].about | {"preprocessing": None} == encoder.about | {"preprocessing": None}


def trains(stages):
    return {stage for stage in stages if stage.startswith(("extract", "pretrain", "train", "tune", "topics"))}


def test_workspace_keeps_its_features_models_captions_and_own_stages(workspace):
    kept = "data/features", "data/summarizers", "data/predictions", "data/topic_predictions", "metrics/curves"
    before, summary = workspace.contents(*kept), (workspace.root / "metrics/summary.json").read_text()
    workspace.shell("printf '\n  mine:\n    cmd: echo mine\n' >> dvc.yaml")
    workspace.shell("dvc repro --single-item extract", fails=True)  # by habit; it deletes the features, and then stops
    stages = workspace.repro()
    assert "mine" in stages and not trains(stages) and "WARNING" not in workspace.errors
    assert (workspace.root / "metrics/summary.json").read_text() == summary
    after = workspace.contents(*kept)
    for path, content in before.items():
        if "predictions" not in str(path):
            assert after[path] == content
        elif path.stem != "attention":
            ours, theirs = ([row["caption"] for row in json.loads(text)] for text in (after[path], content))
            assert ours == theirs


def test_workspace_retrains_only_what_was_out_of_date_and_reuses_its_rows(workspace):
    with edit_yaml(workspace.root / "params.yaml") as params:
        params["models"]["nic"]["beam"] = 3
        params["models"]["topic"]["epochs"] = 1
    workspace.repro("--dry", "code")
    shutil.rmtree(workspace.root / "data/trained")  # as in a clone that gets the upgraded lock from git
    assert trains(workspace.repro("train_plain", "train_topic")) == {"train_topic"}
    assert read_yaml(workspace.root / "params.yaml")["models"]["nic"]["selection"] == {"beam": 2}
    Image.new("RGB", (24, 24), "red").save(workspace.root / "data/raw/tiny/imgs/demo_0.png")
    assert trains(workspace.repro("extract")) == {"extract"} and "39 of 40" in workspace.errors


def test_workspace_upgrades_on_a_machine_without_its_images(workspace):
    for name in ("tiny", "news"):
        (workspace.root / "data/raw" / name).unlink()
    assert workspace.repro("--allow-missing", "export_guided", "thumbnails") == {"export_guided"}


def test_commands_keep_their_flags():
    commands = typer.main.get_command(app).commands
    for name, flags in INTERFACE["commands"].items():
        assert set(flags) <= {flag for one in commands[name].params for flag in one.opts + one.secondary_opts}


def test_python_names_keep_their_arguments():
    assert all(hasattr(api, name) and name in api.__all__ for name in INTERFACE["names"])
    for name, arguments in INTERFACE["arguments"].items():
        owner, _, last = name.rpartition(".")
        found = inspect.signature(getattr(getattr(api, owner) if owner else api, last)).parameters
        assert list(found)[: len(arguments)] == arguments
        assert all(one.default is not one.empty for one in list(found.values())[len(arguments) :])


def test_every_param_is_still_accepted():
    ours = read_yaml(Path(__file__).parents[2] / "params.yaml")
    check_params(ours | INTERFACE["params"] | {"datasets": INTERFACE["params"]["datasets"] | {"demo": {}}})
