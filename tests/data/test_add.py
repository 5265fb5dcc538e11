"""`sdrsic add`, in this process, and the params that it leaves for the pipeline."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from sdrsic.cli import app
from sdrsic.data.dataset import DatasetSettings
from sdrsic.data.ingest import ingest
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.params import PARAMS, param
from sdrsic.workspace.links import PIPELINE
from sdrsic.workspace.params import edit_yaml
from sdrsic.workspace.paths import image_folder
from sdrsic.workspace.upgrade import upgrade
from stages import unpack
from tests.data.folders import delimited, parquet, picture, pictures, write


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    for name in ("dvc.yaml", "params.yaml"):
        shutil.copy(PIPELINE / name, name)


def add(*arguments):
    return CliRunner().invoke(app, ["add", "mine", *map(str, arguments)], catch_exceptions=False)


def ingested():
    unpack.main("mine")
    splits = ingest(image_folder("mine"), Path("out"), DatasetSettings.parse(param("datasets", "mine"), ""))
    return {name: split for split, names in splits.items() for name in names}


def table(folder, count):
    rows = [(f"{n}.png", "land") for n in range(count)]
    return write(folder, {"a.csv": delimited([("image", "en"), *rows])} | pictures(name for name, _ in rows))


def test_options_and_the_seed_are_kept_so_that_new_images_move_no_other(tmp_path):
    done = add(table(tmp_path / "data", 20), "--caption-column", "en")
    assert "20 images (16 train, 2 val, 2 test)" in done.stdout
    assert "Read a.csv, columns image, en." in done.stderr
    block, before = param("datasets", "mine"), ingested()
    assert block.keys() == {"caption_columns", "split_seed"}

    assert "60 images" in add(table(tmp_path / "data", 60)).stdout
    assert param("datasets", "mine") == block
    assert before.items() < ingested().items()


def test_imagery_is_refused_as_early_as_ingestion_would(tmp_path):
    folder, before = table(tmp_path / "data", 20), PARAMS.read_bytes()
    for number in range(20):
        Image.fromarray(np.full((4, 4), 100 * number, np.uint16)).save(folder / f"{number}.png")
    with pytest.raises(SdrsicError, match="has no band 4"):
        add(folder, "--caption-column", "en", "--bands", "4,3,2")
    assert (PARAMS.read_bytes(), Path("data").exists()) == (before, False)
    add(folder, "--caption-column", "en", "--scale", "0,3000")
    add(folder, "--bands", "1")
    assert param("datasets", "mine", "imagery") == {"scale": [0, 3000], "bands": [1]}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--split", "80/20"], "--split is '80/20'"),
        (["--encoding", "hex"], "--encoding is 'hex'"),
        (["--annotations", "../b.csv"], "has no file"),
        (["--corpus", "--sheet", "a"], "takes no other option"),
    ],
)
def test_bad_flags_are_named(tmp_path, flags, message):
    with pytest.raises(SdrsicError, match=message):
        add(table(tmp_path / "data", 1), *flags)


def test_embedded_images_are_unpacked_in_the_workspace_and_follow_edits(tmp_path):
    def upload(count):
        rows = ({"image": {"bytes": picture(n), "path": f"{n}.png"}, "text": "land"} for n in range(count))
        return write(tmp_path / "data", {"train.parquet": parquet(rows)})

    add(upload(20))
    assert [path.name for path in (tmp_path / "data").iterdir()] == ["train.parquet"]
    before = ingested()
    assert Path("data/unpacked/mine/images/7.png").read_bytes() == picture(7)
    upload(25)
    assert before.items() < ingested().items()


def test_a_workspace_without_dataset_blocks_gets_them():
    with edit_yaml(PARAMS) as params:
        del params["datasets"]
        params["grid"]["datasets"] = ["one", "two"]
    upgrade(Path())
    assert param("datasets") == {"one": {}, "two": {}}
