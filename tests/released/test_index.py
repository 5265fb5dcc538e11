"""The version 1 indexes that release a1f171d wrote still give its answers.

`tiny-index` was made with the folder `model`, whose encoder's weights are in `ijepa`, and `ready-index` with the ready
model. Both hold `imagery`: two scenes of 4 and 2 tiles, and a photo without a place. Their paths begin with
/tmp/sdrsic-release, which is gone.
"""

from pathlib import Path

import pytest

import sdrsic
from tests.released.archives import extract, recorded

ANSWERS = recorded("a1f171d")
KEPT = "x", "y", "width", "height", "caption", "geometry"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(extract("a1f171d", tmp_path, "inputs", "indexes"))
    monkeypatch.setenv("SDRSIC_FLOAT32", "1")


@pytest.mark.parametrize(("name", "model"), [("tiny", "model"), ("ready", None)])
def test_an_index_gives_the_released_answers(name, model):
    for search in ANSWERS[name].values():
        rows = sdrsic.search(f"{name}-index", model=model, **search["asked"])
        for row, expected in zip(rows, search["rows"], strict=True):
            assert Path(row["image"]).name == Path(expected["image"]).name
            assert [row.get(column) for column in KEPT] == [expected.get(column) for column in KEPT]
            assert (row["score"], row["confidence"]) == pytest.approx(
                (expected["score"], expected["confidence"]), abs=2e-3
            )
