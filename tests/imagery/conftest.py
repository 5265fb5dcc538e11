import pytest

from tests.imagery.server import serving


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path / "served") as running:
        yield running
