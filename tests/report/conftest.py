import shutil
from contextlib import chdir

import pytest

from sdrsic.metrics.names import STANDARD
from tests.report.study import GRID, WIDE, write_study


def finished(folder, no_java, *arguments):
    with chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", no_java["PATH"])
        write_study(*arguments)
    return folder


@pytest.fixture(scope="session")
def written(tmp_path_factory, no_java):
    return finished(tmp_path_factory.mktemp("study"), no_java, GRID, ["bleu4", "meteor", "cider"])


@pytest.fixture(scope="session")
def wide(tmp_path_factory, no_java):
    """With several datasets, encoders and seeds. Tests only read it."""
    return finished(tmp_path_factory.mktemp("wide"), no_java, WIDE, STANDARD, ["nic"], True)


@pytest.fixture
def study(written, tmp_path, monkeypatch, no_java):
    """A copy to work in."""
    monkeypatch.setenv("PATH", no_java["PATH"])
    monkeypatch.chdir(shutil.copytree(written, tmp_path / "study"))
