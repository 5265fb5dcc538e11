"""From a corrected table to a dataset. tests/pipeline/test_best.py trains on one."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
from PIL import Image

from sdrsic.data.dataset import DatasetSettings
from sdrsic.data.ingest import read_dataset
from sdrsic.imagery.pixels import Imagery
from sdrsic.inference.model import Model
from sdrsic.runtime.errors import SdrsicError
from sdrsic.workspace.corrections import Table
from tests.inference.conftest import Colours


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SDRSIC_BATCH_SIZE", "1")  # the stand-in's confidence is one over its batch
    colours = Colours()
    colours.imagery = Imagery()
    return Model(colours, colours, folder=Path("colours"))


@pytest.fixture
def rows(model):
    Path("photos").mkdir()
    for n in range(12):
        Image.fromarray(np.random.default_rng(n).integers(0, 256, (8, 8, 3), np.uint8)).save(f"photos/{n}.png")
    return model.describe(f"photos/{n}.png" for n in range(12))


def gathered(rows, model, delimiter=",", encoding="utf-8", **settings):
    with Path("table.csv").open("w", newline="", encoding=encoding) as file:
        writer = csv.DictWriter(
            file, [name for name in rows[0] if name != "geometry"], delimiter=delimiter, extrasaction="ignore"
        )
        writer.writeheader()
        writer.writerows(rows)
    flags = Table.at(Path("table.csv").resolve(), DatasetSettings(**settings)).gather(Path("dataset"), model)
    return read_dataset(Path("dataset"), DatasetSettings(**flags))


def corrections(dataset):
    return {
        Path(e.name).name: (e.captions, e.split, dataset.weights[e.name])
        for e in dataset.entries
        if e.name in dataset.weights
    }


def test_corrected_rows_are_found_and_stay_in_training_as_a_spreadsheet_saves_them(rows, model):
    for row in rows[:5]:
        row["caption"] = "A café."
    rows[5]["caption"], rows[6]["caption"] = f" {rows[5]['caption']}.", ""
    saved = [row | {"confidence": "1,00"} for row in reversed(rows)]
    dataset = gathered(saved, model, ";", "utf-8-sig")
    assert corrections(dataset) == {f"{n}.png": (["A café."], "train", 5) for n in range(5)}
    assert len(dataset.entries) == 11 and {entry.split for entry in dataset.entries} == {"train", "val", "test"}


def test_another_models_table_is_not_taken_for_corrections(rows, model, capsys):
    dataset = gathered([row | {"caption": "a road", "confidence": 0.4} for row in rows], model)
    assert not dataset.weights and "confidences are not those of colours" in capsys.readouterr().err


def test_an_uncorrected_table_and_a_missing_image_are_refused(rows, model):
    with pytest.raises(SdrsicError, match="only the model's own captions"):
        gathered(rows, model)
    Path("photos/3.png").unlink()
    with pytest.raises(SdrsicError, match=r"neither here nor beside it: photos/3\.png"):
        gathered(rows, model)
    assert len(gathered(rows, None, skip_unreadable=True).entries) == 11


def test_a_scenes_tiles_are_cut_with_all_their_bands_and_their_place(model):
    values = np.random.default_rng(0).integers(1, 3000, (4, 48, 64), np.uint16)
    place = {"crs": "EPSG:32611", "transform": rasterio.Affine(2, 0, 500_000, 0, -2, 3_700_000)}
    with rasterio.open("scene.tif", "w", "GTiff", 64, 48, 4, dtype="uint16", **place) as out:
        out.write(values)
    model.encoder.imagery = Imagery(bands=[3, 2, 1], scale=[0, 3000])
    rows = model.caption_scene("scene.tif", tile=16)
    rows[5]["caption"] = "a pond"
    dataset = gathered(rows, model, weigh={"table.csv": 2})
    assert corrections(dataset) == {"scene.tif_16_16.tif": (["a pond"], "train", 2)} and len(dataset.entries) == 12
    with rasterio.open(Path("dataset", *dataset.weights)) as tile:
        assert np.array_equal(tile.read(), values[:, 16:32, 16:32]) and tile.bounds.left == 500_032


def test_a_weighed_file_overrules_a_datasets_captions_and_its_split(dataset, tmp_path):
    folder = shutil.copytree(dataset, tmp_path / "data")
    held = next(
        image for image in json.loads((folder / "dataset.json").read_text())["images"] if image["split"] == "test"
    )
    (folder / "fixes.csv").write_text(f"image,caption\nimgs/{held['filename']},A zebra.\n")
    read = read_dataset(folder, DatasetSettings(weigh={"fixes.csv": 3}))
    assert corrections(read) == {held["filename"]: (["A zebra."], "train", 3)} and len(read.entries) == 50
