import shutil
from contextlib import chdir

import pytest

from sdrsic.metrics.names import STANDARD
from sdrsic.report.published import TEST_IMAGES
from tests.report.study import GRID, SIZES, WIDE, write_study


def finished(folder, no_java, *arguments):
    with chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", no_java["PATH"])
        patch.setitem(TEST_IMAGES, "ucm", SIZES["test"])  # so that it passes for the official split
        write_study(*arguments)
    return folder


@pytest.fixture(scope="session")
def written(tmp_path_factory, no_java):
    return finished(tmp_path_factory.mktemp("study"), no_java, GRID, ["bleu4", "meteor", "cider"])


@pytest.fixture(scope="session")
def wide(tmp_path_factory, no_java):
    """With several datasets, encoders and seeds. Tests only read it."""
    return finished(
        tmp_path_factory.mktemp("wide"), no_java, WIDE, [*STANDARD, "hallucinated", "missed", "strays"], ["nic"], True
    )


@pytest.fixture
def study(written, tmp_path, monkeypatch, no_java):
    """A copy to work in."""
    monkeypatch.setenv("PATH", no_java["PATH"])
    monkeypatch.setitem(TEST_IMAGES, "ucm", SIZES["test"])
    monkeypatch.chdir(shutil.copytree(written, tmp_path / "study"))
