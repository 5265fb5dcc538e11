"""With a real encoder and decoder: captioning reads pixels as extraction did."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import sdrsic as api
from sdrsic.decoding.captioner import Captioner
from sdrsic.formats.dataset import write_image_list
from sdrsic.formats.features import Features
from sdrsic.imagery.pixels import PLAIN, ImagerySettings
from sdrsic.imagery.survey import inspect_image, write_imagery
from sdrsic.models import parse_model
from stages import extract
from tests.helpers import CPU, VOCABULARY
from tests.imagery.rasters import UTM, noise, write_raster


def test_bands_scale_and_tile_size_travel_from_the_dataset_to_a_scene(invoke, weights, monkeypatch):
    raw, dataset = Path("data/raw/own"), Path("data/datasets/own")
    raw.mkdir(parents=True)
    chips = {"a.tif": noise(48, 48, 4, high=900, dtype="uint16"), "b.tif": noise(48, 48, 4, high=4000, dtype="uint16")}
    infos = {name: inspect_image(write_raster(raw / name, values, **UTM)) for name, values in chips.items()}
    write_image_list(dataset / "images.csv", raw, {name: name for name in chips})
    write_imagery(dataset / "imagery.json", raw, infos, ImagerySettings(bands=[4, 3, 2]))
    block = {"architecture": "resnet18", "weights": str(weights), "image_size": 32}
    Path("params.yaml").write_text(json.dumps({"encoders": {"small": block}}))
    extract.main("own", "small")
    cached = Features(Path("data/features/own-small.h5"), list(chips), CPU)
    settings = parse_model({"architecture": "nic", "width": 16, "max_length": 4}, "model")
    Captioner(settings, VOCABULARY, cached.about, cached.width, CPU).save(Path("model"))

    seen, scored = [], Captioner.describe
    monkeypatch.setattr(Captioner, "describe", lambda model, batch: seen.append(batch) or scored(model, batch))
    invoke(raw)
    done = invoke(write_raster("scene.tif", np.hstack(list(chips.values())), **UTM), "--format=geojson")
    assert [0 < tile["properties"]["confidence"] < 1 for tile in json.loads(done.stdout)["features"]] == [True] * 2
    assert "Warning" not in done.stderr
    torch.testing.assert_close(torch.from_numpy(np.stack(seen)), cached[np.arange(2)].expand(2, -1, -1))

    bright = write_raster("bright.tif", chips["b.tif"] * 10)
    assert "bright.tif: uint16 values" in (warning := invoke(bright).stderr) and "Try --scale" in warning

    about = json.loads(Path("model/model.json").read_text())
    del about["encoder"]["preprocessing"]["imagery"]  # as earlier releases wrote it
    Path("model/model.json").write_text(json.dumps(about))
    assert api.load("model").encoder.imagery == PLAIN
    with pytest.raises(api.SdrsicError, match=r"load\(\): bands is \(0, 1, 2\)"):
        api.load("model", bands=(0, 1, 2))
