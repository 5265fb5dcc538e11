import numpy as np
import torch

from sdrsic.formats.dataset import read_by_image, read_captions, read_vocabulary
from sdrsic.formats.features import Features, write_features
from sdrsic.models import parse_model
from sdrsic.training.fit import Turn, fit
from sdrsic.training.likelihood import CaptionTask
from sdrsic.training.pooling import FEATURES, PooledDataset, write_pool
from tests.helpers import ABOUT, CPU

NAMES = ["0", "1", "2", "val", "test"]


def pool(folder):
    """Image 0 of ours is nearly their test image, and image 1 of theirs is our validation image."""
    rows = dict(zip(("ours", "theirs"), np.random.default_rng(0).normal(size=(2, 5, 2 * 40)), strict=True))
    rows["ours"][0], rows["theirs"][1] = rows["theirs"][4] + 0.01, rows["ours"][3]
    sources = {}
    for name, words in (("ours", "a river"), ("theirs", "there is water")):
        write_features(folder / f"{name}.h5", ABOUT | {"views": 2}, (5, 40), NAMES, [rows[name]])
        sources[name] = PooledDataset({n: [words] for n in NAMES[:3]}, {"2": 4.0}, NAMES[3:], folder / f"{name}.h5")
    return rows, write_pool(folder / "pool", "ours", sources, {"val": ["a river"]}, 1)


def test_near_copies_of_any_held_out_image_are_left_out_and_the_rest_keep_their_rows(tmp_path):
    rows, removed = pool(tmp_path)
    train = tmp_path / "pool/train.json"
    assert removed == {"ours": 1, "theirs": 1}
    assert list(read_captions(train)) == ["ours/1", "ours/2", "theirs/0", "theirs/2"]
    assert read_by_image(train, "weights") == {"ours/2": 4, "theirs/2": 4}
    second = Features(tmp_path / "pool" / FEATURES, ["theirs/2", "ours/val"], CPU, view=1)[np.arange(2)]
    np.testing.assert_allclose(second, [rows["theirs"][2, 40:], rows["ours"][3, 40:]], rtol=1e-6)


def test_a_pooled_model_writes_as_its_own_dataset_does_even_of_the_others_images(tmp_path):
    pool(tmp_path)
    folder, values = (
        tmp_path / "pool",
        {"width": 16, "epochs": 2, "min_steps": 60, "learning_rate": 0.03, "anneal": True},
    )
    settings = parse_model({"architecture": "nic", "feature_dropout": 0.95, "dropout": 0.0} | values, "model")
    task = CaptionTask.load(settings, read_vocabulary(folder / "vocabulary.json"), folder, folder / FEATURES, 0, CPU)
    fit(task, settings, Turn(0, "test"))
    assert task.captioner.vocabulary.decode(task.captioner.vocabulary.sources) == "<from theirs>"
    assert task.captioner.caption(torch.zeros(1, 40)) == ["a river"]
    task.captioner.decoder.embedding.weight.data[1] = task.captioner.decoder.embedding.weight.data[-1]
    assert task.captioner.caption(torch.zeros(1, 40)) == ["there is water"]
