"""From a corrected table to a dataset. tests/pipeline/test_best.py trains on one."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
from PIL import Image

import sdrsic
from sdrsic.data.dataset import DatasetSettings
from sdrsic.data.ingest import read_dataset
from sdrsic.imagery.pixels import Imagery
from sdrsic.results.writing import Output
from sdrsic.runtime.errors import SdrsicError
from sdrsic.workspace.corrections import CaptionTable
from tests.inference.conftest import use_colours


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    use_colours(monkeypatch)
    Path("model").mkdir()
    Path("model/model.json").write_text("{}")
    return sdrsic.load("model")


def as_written(rows):
    return [{"image": row["image"], "caption": row["caption"], "model_caption": row["caption"]} | row for row in rows]


@pytest.fixture
def rows(model):
    Path("photos").mkdir()
    for n in range(12):
        Image.fromarray(np.random.default_rng(n).integers(0, 256, (8, 8, 3), np.uint8)).save(f"photos/{n}.png")
    return as_written(model.describe(f"photos/{n}.png" for n in range(12)))


def gathered(table, model, **settings):
    flags = CaptionTable.at(Path(table).resolve(), DatasetSettings(**settings)).gather(Path("dataset"), model)
    return read_dataset(Path("dataset"), DatasetSettings(**flags))


def saved(rows, columns=("image", "caption", "model_caption"), delimiter=",", encoding="utf-8"):
    with Path("table.csv").open("w", newline="", encoding=encoding) as file:
        writer = csv.DictWriter(file, columns, delimiter=delimiter, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    return "table.csv"


def edited(rows, captions):
    return [row | {"caption": captions.get(place, row["caption"])} for place, row in enumerate(rows)]


def corrections(dataset):
    return {
        Path(e.name).stem: (e.captions, e.split, dataset.weights[e.name])
        for e in dataset.entries
        if e.name in dataset.weights
    }


def test_corrected_rows_are_found_and_stay_in_training_as_a_spreadsheet_saves_them(rows, model):
    rows = edited(rows, dict.fromkeys(range(5), "A café.") | {5: f" {rows[5]['caption']} .", 6: ""})
    dataset = gathered(saved(rows[::-1], delimiter=";", encoding="utf-8-sig"), model)
    assert corrections(dataset) == {f"{n}.png": (["A café."], "train", 5) for n in range(5)}
    assert len(dataset.entries) == 11 and {entry.split for entry in dataset.entries} == {"train", "val", "test"}


def test_rounds_add_up_and_a_later_correction_replaces_an_earlier_one(rows, model, capsys):
    gathered(saved(edited(rows, {0: "a pond", 1: "a road"})), model)
    dataset = gathered(saved(edited(rows, {1: "a river", 2: "a beach"})[1:-1]), model)
    assert {name: own[0] for name, own in corrections(dataset).items()} == {
        "0.png": ["a pond"],
        "1.png": ["a river"],
        "2.png": ["a beach"],
    }
    assert "Keeping 1 correction from earlier rounds" in capsys.readouterr().err
    assert len(dataset.entries) == len(list(Path("dataset").glob("*/*"))) == 11


def test_a_table_without_what_the_model_wrote_is_not_searched_for_corrections(rows, model, capsys):
    dataset = gathered(saved(edited(rows, {0: "a pond"}), ("image", "caption", "confidence")), model)
    assert not dataset.weights and "no column `model_caption`" in capsys.readouterr().err


def test_an_unedited_table_of_any_search_and_a_missing_image_are_refused(rows, model):
    other_search = [row | {"caption": "a road", "model_caption": "a road"} for row in rows]
    with pytest.raises(SdrsicError, match="only the model's own captions"):
        gathered(saved(other_search), model)
    Path("photos/3.png").unlink()
    with pytest.raises(SdrsicError, match=r"photos/3\.png does not exist.*--skip-unreadable"):
        gathered(saved(rows), model)
    assert len(gathered(saved(rows), None, skip_unreadable=True).entries) == 11


@pytest.mark.parametrize("table", ["table.csv", "table.geojson", "table.gpkg"])
def test_a_scenes_tiles_are_corrected_as_they_were_seen_or_cut_with_all_their_bands(model, table):
    values = np.random.default_rng(0).integers(1, 3000, (4, 48, 64), np.uint16)
    place = {"crs": "EPSG:32611", "transform": rasterio.Affine(2, 0, 500_000, 0, -2, 3_700_000)}
    with rasterio.open("scene.tif", "w", "GTiff", 64, 48, 4, dtype="uint16", **place) as out:
        out.write(values)
    model.encoder.imagery = Imagery(bands=[3, 2, 1], scale=[0, 3000])
    rows = as_written(model.caption_scene("scene.tif", tile=16))
    Output(Path(table)).write(edited(rows, {5: "a pond"}))
    dataset = gathered(table, model, weigh={table: 2})
    assert corrections(dataset) == {"scene.tif_16_16_16_16": (["a pond"], "train", 2)} and len(dataset.entries) == 12
    colour = np.asarray(Image.open(Path("dataset", *dataset.weights))).mean((0, 1))
    assert " ".join(f"{value:.0f}" for value in colour) == rows[5]["model_caption"]

    [name] = (entry.name for entry in gathered(table, None).entries if entry.captions == ["a pond"])
    with rasterio.open(Path("dataset", name)) as tile:
        assert np.array_equal(tile.read(), values[:, 16:32, 16:32]) and tile.bounds.left == 500_032


def test_a_weighed_file_overrules_a_datasets_captions_and_its_split(dataset, tmp_path):
    folder = shutil.copytree(dataset, tmp_path / "data")
    held = next(
        image for image in json.loads((folder / "dataset.json").read_text())["images"] if image["split"] == "test"
    )
    (folder / "fixes.csv").write_text(f"image,caption\nimgs/{held['filename']},A zebra.\n")
    read = read_dataset(folder, DatasetSettings(weigh={"fixes.csv": 3}))
    assert corrections(read) == {Path(held["filename"]).stem: (["A zebra."], "train", 3)} and len(read.entries) == 50
