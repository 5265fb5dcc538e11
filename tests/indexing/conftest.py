from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from sdrsic import api
from sdrsic.cli import app
from sdrsic.decoding.matching import Matcher
from sdrsic.imagery.pixels import ImagerySettings
from sdrsic.indexing import build
from sdrsic.inference.model import Model
from tests.imagery.server import serving
from tests.inference.conftest import Colours

WORDS = {"red": [1, 0, 0], "green": [0, 1, 0], "blue": [0, 0, 1]}


def use_stub(monkeypatch):
    """Parts have four tiles, an embedding is a mean colour, and the default model is the folder `model`."""
    monkeypatch.setenv("SDRSIC_BATCH_SIZE", "2")
    monkeypatch.setattr(build, "PART", 4)
    monkeypatch.setattr(Matcher, "__init__", lambda *_: None)
    monkeypatch.setattr(Matcher, "images", lambda self, rows: rows / np.linalg.norm(rows, axis=1, keepdims=True))
    monkeypatch.setattr(Matcher, "texts", lambda self, texts: np.array([WORDS[text] for text in texts], np.float32))
    colours = Colours()
    colours.loads = 0

    def load(folder, device=None, weights=None, beam=None, consensus=None, **given):
        colours.loads += 1
        colours.imagery = colours.trained.overridden(ImagerySettings(**given))
        return Model(colours, colours, folder=Path(folder or "model").absolute())

    monkeypatch.setattr(api, "load", load)
    return colours


@pytest.fixture
def stub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("model", "other"):
        Path(name).mkdir()
        Path(name, "model.json").write_text(f'"{name}"')
    Path("in").mkdir()
    return use_stub(monkeypatch)


@pytest.fixture
def invoke(stub):
    def run(*arguments, status=0):
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done

    return run


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server") / "served") as started:
        yield started
