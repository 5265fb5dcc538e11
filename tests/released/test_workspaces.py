"""A workspace that an earlier release ran is upgraded, stays usable, and does not count its old results as current."""

import json
import shutil

import pytest

import sdrsic as api
from sdrsic.runtime.params import read_yaml
from sdrsic.runtime.release import VERSION
from sdrsic.workspace.links import PIPELINE
from tests.pipeline.workspace import Workspace
from tests.released.archives import extract

LINKS = {"data/raw/tiny": "dataset", "data/raw/news": "corpus"}


@pytest.fixture
def released(tmp_path, sdrsic, no_java, warm):
    """Open a release's workspace as its owner left it. An archive holds neither its links nor its git folder."""

    def reopen(release, *encoders):
        root, inputs = extract(release, tmp_path / "work", "workspace"), extract(release, tmp_path / "in", "inputs")
        for name, target in (*LINKS.items(), ("sdrsic", PIPELINE / "sdrsic"), ("stages", PIPELINE / "stages")):
            if (inputs / target).exists():
                (root / name).parent.mkdir(exist_ok=True)
                (root / name).symlink_to(inputs / target)
        for name in encoders:
            shutil.copytree(inputs / name, root / name)
        made = Workspace(root, sdrsic, no_java | warm | {"SDRSIC_FLOAT32": "1"})
        made.shell("printf '\n  mine:\n    cmd: echo mine\n' >> dvc.yaml")
        made.shell("git init -q && git add -A && git commit -qm Released")
        return made

    return reopen


def test_version_2_is_trained_again_and_its_diff_names_the_release(released):
    workspace = released("a1f171d", "ijepa")
    models = workspace.contents("data/models")
    assert "Run `sdrsic repro`, which upgrades it" in workspace.shell("dvc repro", fails=True)
    assert {"extract", "train_plain", "mine"} <= workspace.pending()[0]
    assert api.compare("nic", "attention", workspace=workspace.root)["images"] == 4
    assert workspace.shell("git status --short -- . ':!dvc.lock'") == ""
    assert workspace.contents("data/models") == models

    assert {"extract", "train_plain", "report", "mine"} <= workspace.repro()
    assert "reus" not in workspace.errors and "WARNING" not in workspace.errors
    assert not list(workspace.root.glob("metrics/curves/*.csv")) and (workspace.root / "scorers/README.md").exists()
    params = read_yaml(workspace.root / "params.yaml")
    assert params["grid"]["models"]["plain"] == ["nic", "attention"] and "tuning" not in params
    about = json.loads((workspace.root / "data/models/tiny-ijepa-attention-0/model.json").read_text())
    assert about["training"]["tuning"]["epochs"] == 1
    assert ["metrics/release.json", "sdrsic", "-", VERSION] in [
        line.split()[:4] for line in workspace.shell("dvc metrics diff").splitlines()
    ]
    weights = {content for path, content in models.items() if path.name == "weights.safetensors"}
    assert weights <= set(workspace.contents("data/models", "data/previous").values())


def test_version_1_keeps_its_models_and_gets_todays_recipe(released):
    workspace = released("2baab8d", "vit_a", "vit_b")
    models = workspace.contents("data/models")
    assert "sdrsic repro" in workspace.shell("dvc repro", fails=True)
    assert workspace.repro("train_plain@tiny-joined-nic-0") == {"ingest", "tokenize", "extract", "train_plain"}
    assert workspace.contents("data/models") == models

    before = read_yaml(workspace.root / "params.yaml")["models"]["best"]
    assert "kept as models.best_before_1" in workspace.run("preset", "best", "--dataset", "tiny").stderr
    after = read_yaml(workspace.root / "params.yaml")["models"]
    assert (after["best"], after["best_before_1"]) == (read_yaml(PIPELINE / "params.yaml")["models"]["best"], before)
