"""One tiny workspace, run once by real DVC; each test works on a copy."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from sdrsic.workspace.edit import edit_yaml
from tests.helpers import STAGES


@dataclass
class Workspace:
    root: Path
    sdrsic: object
    env: dict
    output: str = ""

    def run(self, *arguments, status=0):
        return self.sdrsic(*arguments, cwd=self.root, env=self.env, status=status)

    def repro(self, *arguments):
        """The stages that ran."""
        done = self.run("repro", *arguments)
        self.output = done.stdout
        return {name.partition("@")[0] for name in re.findall(r"Running stage '(.*)':", done.stdout + done.stderr)}

    def contents(self, *folders):
        files = (path for folder in folders for path in (self.root / folder).rglob("*") if path.is_file())
        return {path.relative_to(self.root): path.read_bytes() for path in files}


@pytest.fixture(scope="session")
def finished(tmp_path_factory, sdrsic, dataset, corpus, weights, no_java):
    workspace = Workspace(tmp_path_factory.mktemp("pipeline") / "work", sdrsic, no_java)
    sdrsic("init", workspace.root)
    workspace.run("add", "tiny", dataset)
    workspace.run("add", "--corpus", "news", corpus)
    (workspace.root / "resnet18.safetensors").symlink_to(weights)
    with edit_yaml(workspace.root / "params.yaml") as params:
        params["grid"]["encoders"] = ["resnet18"]
        params["encoders"]["resnet18"].update(weights="resnet18.safetensors", image_size=64)
        params["summarizer"].update(embedding=8, hidden=16, cutoffs=[20], batch_size=16)
        params["topics"].update(count=7)
        for model in params["models"].values():
            model.update(width=32, epochs=25, batch_size=16, learning_rate=0.01, dropout=0.1, feature_dropout=0.0)
    assert len(workspace.repro()) == STAGES
    return workspace


@pytest.fixture
def workspace(finished, tmp_path, dataset):
    """With a dataset of its own, in another place."""
    copy = Workspace(shutil.copytree(finished.root, tmp_path / "work", symlinks=True), finished.sdrsic, finished.env)
    copy.run("add", "tiny", shutil.copytree(dataset, tmp_path / "moved"))
    return copy
