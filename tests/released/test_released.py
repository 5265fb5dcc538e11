"""What released versions wrote and offered still works. Each folder here is one release, written by make.py."""

import inspect
import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
import typer

import sdrsic as api
from sdrsic.cli import app
from sdrsic.encoders.encoder import Encoder
from sdrsic.encoders.extract import encode_images
from sdrsic.encoders.weights import EncoderSettings
from sdrsic.formats.features import Features
from sdrsic.runtime.params import read_yaml
from sdrsic.workspace.check import check_params
from tests.released.archives import extract, recorded
from tests.released.make import ENCODERS, write_resnet

ANSWERS, INTERFACE = recorded("2baab8d"), recorded("2baab8d", "interface")
CPU = torch.device("cpu")


def unpack(folder, *archives):
    return extract("2baab8d", folder, *archives)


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


def test_version_2_model_folders_and_feature_file_open_whole(tmp_path, monkeypatch):
    monkeypatch.chdir(extract("a1f171d", tmp_path, "inputs", "workspace"))
    monkeypatch.setenv("SDRSIC_FLOAT32", "1")
    for name, expected in recorded("a1f171d")["models"].items():
        rows = api.load(f"data/models/{name}").describe(row["image"] for row in expected)
        assert [row["caption"] for row in rows] == [row["caption"] for row in expected]
        assert [row["confidence"] for row in rows] == pytest.approx([row["confidence"] for row in expected], abs=1e-3)
    with h5py.File(path := Path("data/features/tiny-ijepa.h5")) as file:
        ids, stored = list(file["ids"].asstr()), np.hstack([file["features"], file["grid"][:].reshape(40, -1)])
        assert file.attrs["format_version"] == 2
    features = Features(path, ids, CPU, grid=True)
    assert features.about["pooling"] == "mean" and np.array_equal(features[np.arange(40)], stored)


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
    theirs = dict(INTERFACE["params"])
    theirs["models"]["attention"]["tuning"] = theirs.pop("tuning")["attention"]  # where an upgrade moves it
    check_params(ours | theirs | {"datasets": theirs["datasets"] | {"demo": {}}})
