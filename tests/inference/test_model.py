"""Arrays, scenes and confidences from Python, with a captioner that writes an image's mean colour."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
from PIL import Image

import sdrsic
from sdrsic.imagery.pixels import Imagery, ImagerySettings
from sdrsic.imagery.survey import ImageInfo, survey

RED = np.full((20, 30, 3), (200, 10, 30), np.uint8)


@pytest.fixture
def model(stub):
    return sdrsic.load()


def scene(path, side, metres):
    values = np.random.default_rng(0).integers(50, 200, (3, side, side), np.uint8)
    place = {"crs": "EPSG:32611", "transform": rasterio.Affine(metres, 0, 500_000, 0, -metres, 3_700_000)}
    with rasterio.open(path, "w", "GTiff", side, side, 3, dtype="uint8", **place) as out:
        out.write(values)
    return path


def test_an_array_is_read_with_its_bands_last_or_first(model):
    assert model.caption(RED) == model.caption(RED.transpose(2, 0, 1)) == model.caption(Image.fromarray(RED))
    assert model.caption_many(np.stack([RED, RED // 2])) == ["200 10 30", "100 5 15"]
    assert model.caption(RED[..., 0]) == "200 200 200"
    assert model.caption(np.ma.masked_array(RED, True)) == "0 0 0"
    with pytest.raises(sdrsic.SdrsicError, match="has 6 bands and does not say"):
        model.caption(np.dstack([RED, RED]))
    with pytest.raises(sdrsic.SdrsicError, match=r"has the shape \(3,\)"):
        model.caption(RED[0, 0])
    model.encoder.imagery = Imagery(bands=[3, 2, 1], scale=[0, 2550])
    assert model.caption(10 * RED.astype(np.uint16)) == "30 10 200"


def test_a_tables_column_of_paths_is_several_images(model):
    Image.fromarray(RED).save("red.png")
    for paths in (pd.Series(["red.png"] * 2), np.array(["red.png"] * 2), np.array([Path("red.png")] * 2)):
        assert model.caption_many(paths) == [row["caption"] for row in model.describe(paths)] == ["200 10 30"] * 2


def test_describe_names_paths_empties_unsure_captions_and_owns_up_to_an_uncalibrated_model(model, tmp_path, capsys):
    Image.fromarray(RED).save(path := tmp_path / "red.png")
    assert model.describe(path) == [
        {"image": str(path), "caption": "200 10 30", "confidence": 0.5, "tags": {"red": 0.9}}
    ]
    assert (
        model.describe(iter([RED, RED]), min_confidence=0.6)
        == [{"caption": "", "confidence": 0.5, "tags": {"red": 0.9}}] * 2
    )
    assert "uncalibrated" not in capsys.readouterr().err
    model.captioner.calibration = None
    model.describe(RED), model.describe(RED)
    assert capsys.readouterr().err.count("model: its confidence is uncalibrated") == 1


@pytest.mark.parametrize(
    ("side", "metres", "size", "tiles"), [(400, 0.5, 200, 4), (400, 1, 100, 16), (256, 0.5, 256, 1), (128, 10, 64, 4)]
)
def test_a_scenes_tiles_cover_about_the_ground_that_the_model_suits(model, tmp_path, capsys, side, metres, size, tiles):
    model.captioner.tile_metres, model.encoder.imagery = 100, Imagery(tile=224)
    rows = model.caption_scene(scene(tmp_path / "scene.tif", side, metres))
    assert [(row["width"], row["geometry"]["type"]) for row in rows] == [(size, "Polygon")] * tiles
    assert ("too small to see" in capsys.readouterr().err) == (metres >= 1)
    assert len(model.caption_scene(tmp_path / "scene.tif", tile=side // 2)) == 4


@pytest.mark.parametrize(("placed", "resolution"), [(2, None), (3, 0.5)])
def test_a_resolution_is_recorded_only_if_most_images_have_one(placed, resolution):
    infos = {str(n): ImageInfo(8, 8, 3, "uint8", 0.5 if n < placed else None) for n in range(4)}
    assert survey(Path(), infos, ImagerySettings()).resolution == resolution
