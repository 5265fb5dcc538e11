"""These fixtures are tiny workspaces that real DVC has run once. A test that changes one works on a copy."""

import os

import pytest
from filelock import FileLock

from sdrsic.workspace.params import edit_yaml
from tests.pipeline.workspace import CLOSING, STAGES, Workspace, shrink


@pytest.fixture(scope="session")
def shared(tmp_path_factory, sdrsic, no_java, warm):
    """Of the processes that run tests side by side, the first to ask for a workspace makes it for them all."""
    base = tmp_path_factory.getbasetemp()
    folder = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def once(name, make):
        workspace, log = Workspace(folder / name / "work", sdrsic, no_java | warm), folder / f"{name}.log"
        with FileLock(folder / f"{name}.lock"):
            if not log.exists():
                make(workspace)
                log.write_text(workspace.output)
        workspace.output = log.read_text()
        return workspace

    return once


@pytest.fixture(scope="session")
def finished(shared, sdrsic, dataset, corpus, weights, warm):
    """This workspace has a plain, a guided and a topic model."""

    def make(workspace):
        sdrsic("init", workspace.root, env=warm)
        workspace.run("add", "tiny", dataset)
        workspace.run("add", "--corpus", "news", corpus)
        shrink(workspace.root, weights)
        assert len(workspace.repro()) == STAGES
        assert "WARNING" not in (workspace.output + workspace.errors).upper()

    return shared("finished", make)


@pytest.fixture
def workspace(finished, tmp_path, dataset):
    """This copy has a dataset of its own, in another place."""
    return finished.copy(tmp_path, dataset)


@pytest.fixture(scope="session")
def nic_alone(shared, finished, dataset):
    def make(workspace):
        finished.copy(workspace.root.parent, dataset)
        with edit_yaml(workspace.root / "params.yaml") as params:
            params["grid"]["corpora"] = []
            params["grid"]["models"].update(guided=[], topic=[])
        assert workspace.repro() == CLOSING

    return shared("nic", make)


@pytest.fixture
def small(nic_alone, tmp_path, dataset):
    return nic_alone.copy(tmp_path, dataset)
