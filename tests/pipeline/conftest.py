"""Tiny workspaces, each run once by real DVC; a test works on a copy."""

import os

import pytest
from filelock import FileLock

from sdrsic.workspace.params import edit_yaml
from tests.pipeline.workspace import CLOSING, STAGES, Workspace, shrink


@pytest.fixture(scope="session")
def finished(tmp_path_factory, sdrsic, dataset, corpus, weights, no_java, warm):
    """With a model of every family. Of the processes that run tests side by side, the first to ask makes it."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    workspace, log = Workspace(shared / "finished", sdrsic, no_java | warm), shared / "finished.log"
    with FileLock(shared / "finished.lock"):
        if not log.exists():
            sdrsic("init", workspace.root, env=warm)
            workspace.run("add", "tiny", dataset)
            workspace.run("add", "--corpus", "news", corpus)
            shrink(workspace.root, weights)
            assert len(workspace.repro()) == STAGES
            assert "WARNING" not in (workspace.output + workspace.errors).upper()
            log.write_text(workspace.output)
    workspace.output = log.read_text()
    return workspace


@pytest.fixture
def workspace(finished, tmp_path, dataset):
    """With a dataset of its own, in another place."""
    return finished.copy(tmp_path, dataset)


@pytest.fixture(scope="session")
def nic_alone(finished, tmp_path_factory, dataset):
    copy = finished.copy(tmp_path_factory.mktemp("nic"), dataset)
    with edit_yaml(copy.root / "params.yaml") as params:
        params["grid"]["corpora"] = []
        params["grid"]["models"].update(guided=[], topic=[])
    assert copy.repro() == CLOSING
    return copy


@pytest.fixture
def small(nic_alone, tmp_path, dataset):
    return nic_alone.copy(tmp_path, dataset)
