import json

import numpy as np
import pytest
import torch

from sdrsic.decoding.captioner import Captioner
from sdrsic.decoding.export import rarity_of
from sdrsic.decoding.heads import neighbours
from sdrsic.formats.vocabulary import END, PAD
from sdrsic.models import parse_model
from sdrsic.runtime.errors import SdrsicError
from sdrsic.training.fit import Turn
from sdrsic.training.run import fit_heads
from tests.helpers import CPU, TRAIN, VOCABULARY, caption_task


def fitted(folder, count):
    task = caption_task(folder, match=20, neighbours=count, consensus=32, tags=0, max_length=4)
    fit_heads(task.captioner, task.views, folder, Turn(0, "test"))
    task.captioner.rarity = rarity_of(TRAIN, VOCABULARY)
    task.captioner.network.eval()
    return task.captioner, task.features[np.arange(len(TRAIN))]


def references(captioner, features):
    """Each image's {caption: weight}."""
    with torch.no_grad():
        texts, weights = captioner.heads[1].references(captioner.match.images(features))
    found = [{} for _ in features]
    for ids, image, weight in zip(texts.ids.tolist(), texts.images, weights, strict=True):
        found[image][VOCABULARY.decode([word for word in ids if word not in (END, PAD)])] = weight
    return found


def test_neighbours_weigh_by_likeness_variety_and_repeats_and_are_saved_with_the_model(tmp_path):
    captioner, features = fitted(tmp_path, 9)
    places = captioner.match.images(features).detach()
    weights = (11 * places @ places.T).exp() * torch.tensor([2, 2, 1, 2]) ** 3
    for found, row in zip(references(captioner, features), weights / weights.sum(1, keepdim=True), strict=True):
        pairs = zip(TRAIN.values(), row.tolist(), strict=True)
        assert found == pytest.approx({t: w * own.count(t) / len(own) for own, w in pairs for t in own}, rel=1e-3)

    captioner.save(tmp_path / "model")
    loaded = Captioner.load(tmp_path / "model", CPU)
    assert references(loaded, features) == references(captioner, features)
    captions = loaded.caption(features)
    assert captions == captioner.caption(features)
    del loaded.heads[1]
    assert loaded.caption(features) != captions

    about = json.loads((tmp_path / "model/model.json").read_text())
    (tmp_path / "model/model.json").write_text(json.dumps(about | {"parts": ["later.safetensors"]}))
    with pytest.raises(SdrsicError, match=r"cannot use, later\.safetensors"):
        Captioner.load(tmp_path / "model", CPU)


def test_a_large_training_set_keeps_its_most_varied_images(tmp_path, monkeypatch):
    monkeypatch.setattr(neighbours, "MOST_IMAGES", 3)
    found = references(*fitted(tmp_path, 1))
    assert [set(found[image]) for image in (0, 1, 3)] == [set(TRAIN[name]) for name in "abd"]
    assert "a river" not in found[2]


def test_a_retrieval_model_with_a_match_keeps_none_though_it_has_a_setting_of_that_name(tmp_path):
    task = caption_task(tmp_path, architecture="nearest", match=1, tags=0)
    fit_heads(task.captioner, task.views, tmp_path, Turn(0, "test"))
    assert [head.name for head in task.captioner.heads] == ["match", "confidence"]


def test_neighbours_without_a_match_are_refused():
    with pytest.raises(SdrsicError, match="set `match` too"):
        parse_model({"architecture": "nic", "neighbours": 8}, "models.nic")
