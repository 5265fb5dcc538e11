import numpy as np
import pytest
from typer.testing import CliRunner

from sdrsic import api
from sdrsic.cli import app
from sdrsic.encoders.encoder import Encoder
from sdrsic.imagery.pixels import PLAIN, ImagerySettings
from sdrsic.inference.model import Model
from tests.helpers import CPU
from tests.imagery.server import serving


class Colours(Encoder):
    """An encoder and a captioner in one: a caption is the image's mean colour. It can be made to fail like Ctrl-C."""

    resize, attends, width, settings, calibration, tile_metres = "bilinear", False, 3, None, True, None

    about = {"precision": "float32"}

    def __init__(self):
        self.device, self.size, self.trained, self.batches, self.stop_at = CPU, 16, PLAIN, [], None

    def encode(self, pixels):
        if len(self.batches) == self.stop_at:
            self.stop_at = None
            raise KeyboardInterrupt
        self.batches.append(len(pixels))
        return pixels.mean((1, 2), np.float32)

    def caption_scored(self, features):
        return [(" ".join(f"{value:.0f}" for value in row), 1 / len(features)) for row in features.tolist()]


@pytest.fixture
def invoke(tmp_path, monkeypatch):
    """Runs `sdrsic caption` in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SDRSIC_BATCH_SIZE", "2")

    def run(*arguments, status=0):
        done = CliRunner().invoke(app, ["caption", "--model=model", *map(str, arguments)], catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done

    return run


@pytest.fixture
def stub(tmp_path, monkeypatch):
    colours = Colours()
    (tmp_path / "model").mkdir()
    (tmp_path / "model/model.json").write_text("{}")

    def load(folder, weights, beam, consensus, **given):
        colours.imagery = colours.trained.overridden(ImagerySettings(**given))
        return Model(colours, colours, folder=folder)

    monkeypatch.setattr(api, "load", load)
    return colours


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path / "served") as started:
        yield started
