import json
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from sdrsic.cli import app
from sdrsic.decoding.captioner import Captioner
from sdrsic.encoders.encoder import Encoder
from sdrsic.imagery.pixels import PLAIN
from tests.helpers import CPU
from tests.imagery.server import serving


class Colours(Encoder):
    """An encoder whose features are an image's mean colour. It can be made to fail like Ctrl-C."""

    resize, about, tile_metres, calibration = "bilinear", {"precision": "float32"}, None, True

    def __init__(self):
        self.device, self.size, self.trained, self.batches, self.stop_at, self.loads = CPU, 16, PLAIN, [], None, 0

    def encode(self, pixels):
        if len(self.batches) == self.stop_at:
            self.stop_at = None
            raise KeyboardInterrupt
        self.batches.append(len(pixels))
        return pixels.mean((1, 2), np.float32)


class Namer:
    """A captioner that writes the features as numbers, after its folder's prefix if that has one."""

    can_look = False
    attends, width, settings, device, match, topics, tag_names = False, 3, None, CPU, None, (), ["red"]

    def __init__(self, folder, colours):
        own = json.loads((folder / "model.json").read_text())
        self.prefix, self.tile_metres, self.calibration = (
            own.get("prefix", ""),
            colours.tile_metres,
            colours.calibration,
        )
        preprocessing = {"size": 16, "imagery": colours.trained.model_dump()}
        weights = {"weights": "tests/colours", "weights_sha256": own.get("encoder", "first")}
        self.encoder = {"encoder": "colours", **weights, "preprocessing": preprocessing, "views": 2}

    def describe(self, features):
        captions = [self.prefix + " ".join(f"{value:.0f}" for value in row) for row in features.tolist()]
        tags = [{"red": 0.9} if red > 150 else {} for red, *_ in features.tolist()]
        return [{"caption": text, "confidence": 0.5, "tags": own} for text, own in zip(captions, tags, strict=True)]


def use_colours(monkeypatch):
    """Every model folder holds a Namer on these Colours, and `model` stands for the ready one."""
    colours = Colours()

    def load_encoder(about, source, device, given):
        colours.imagery, colours.loads = colours.trained.overridden(given), colours.loads + 1
        return colours

    monkeypatch.setenv("SDRSIC_BATCH_SIZE", "2")
    monkeypatch.setattr(Encoder, "from_about", load_encoder)
    monkeypatch.setattr(Captioner, "load", lambda folder, _: Namer(folder, colours))
    monkeypatch.setattr("sdrsic.inference.model.model_folder", lambda name: Path("model" if name == "ready" else name))
    return colours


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
    monkeypatch.chdir(tmp_path)
    Path("model").mkdir()
    Path("model/model.json").write_text("{}")
    return use_colours(monkeypatch)


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path / "served") as started:
        yield started
