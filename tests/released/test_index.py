"""The version 1 indexes that release a1f171d wrote still give its answers.

`tiny-index` was made with the folder `model`, whose encoder's weights are in `ijepa`, and `ready-index` with the ready
model. Both hold `imagery`: two scenes of 4 and 2 tiles, and a photo without a place. Their paths begin with
/tmp/sdrsic-release, which is gone.
"""

from pathlib import Path

import pytest

import sdrsic
from tests.released.archives import extract, recorded
from tests.released.make_a1f171d import SIDE

ANSWERS = recorded("a1f171d")
KEPT = "x", "y", "width", "height", "caption", "confidence", "geometry"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(extract("a1f171d", tmp_path, "inputs", "indexes"))
    monkeypatch.setenv("SDRSIC_FLOAT32", "1")


@pytest.mark.parametrize(("name", "model"), [("tiny", "model"), ("ready", None)])
def test_an_index_gives_the_released_answers(name, model):
    """The learnt part of the ready index's embeddings went with that model, so its scores are the encoder's alone."""
    index = sdrsic.Index(f"{name}-index", model=model)
    for title, search in ANSWERS[name].items():
        rows, expected = index.search(**search["asked"]), search["rows"]
        if name == "ready" and title in ("sentence", "like"):
            assert title != "like" or rows[0]["score"] == pytest.approx(1, abs=2e-3)
            assert sorted(map(kept, rows)) == sorted(map(kept, expected))
        else:
            assert list(map(kept, rows)) == list(map(kept, expected))
            scale = 2**0.5 if name == "ready" else 1
            scores = [row["score"] and scale * row["score"] for row in expected]
            assert [row["score"] for row in rows] == pytest.approx(scores, abs=2e-3)


def kept(row):
    return str([Path(row["image"]).name, *map(row.get, KEPT)])


@pytest.mark.parametrize(("name", "model", "is_damaged"), [("tiny", "model", True), ("ready", None, False)])
def test_an_index_migrates_without_its_imagery_and_is_renewed_with_it(name, model, is_damaged):
    index, words = f"{name}-index", ANSWERS[name]["words"]["asked"]
    before = sdrsic.search(index, model=model, **words)
    if is_damaged:
        Path(index, "index.json").write_text('{"format": 1, "mo')
    flags = {"tile": SIDE} if is_damaged else {}
    assert sdrsic.index(index, model=model, **flags)["rows"] == 7
    assert list(map(kept, sdrsic.search(index, **words))) == list(map(kept, before))
    done = sdrsic.index("imagery", index)
    assert (done["added"], done["missing"]) == (7, 3) and sdrsic.index(index, prune=True)["rows"] == 7
    assert all(Path(row["image"]).is_file() for row in sdrsic.Index(index).rows())
