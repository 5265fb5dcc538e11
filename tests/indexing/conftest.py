import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from typer.testing import CliRunner

from sdrsic.cli import app
from sdrsic.encoders.text import TextTower
from sdrsic.indexing import update
from tests.imagery.server import serving
from tests.inference.conftest import use_colours

WORDS = {"red": [1, 0, 0], "green": [0, 1, 0], "blue": [0, 0, 1], "yellow": [0.5, 0.5, 0.5], "image": [0.55] * 3}
MODELS = {"model": {}, "better": {"prefix": "new "}, "foreign": {"encoder": "second"}}


def use_stub(monkeypatch):
    """Four tiles are saved at a time, an embedding is a mean colour, and a text means its last word."""
    tower = SimpleNamespace(
        width=3,
        vectors=lambda texts: np.array([WORDS[text.strip(".").split()[-1].lower()] for text in texts], np.float32),
    )
    monkeypatch.setattr(TextTower, "of", lambda *_: tower)
    monkeypatch.setattr(update, "SAVE_EVERY", 4)
    return use_colours(monkeypatch)


@pytest.fixture
def stub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, about in MODELS.items():
        Path(name).mkdir()
        Path(name, "model.json").write_text(json.dumps(about))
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
