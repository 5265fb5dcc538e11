import numpy as np
import pytest
import torch

from sdrsic.decoding.captioner import Captioner, pool_vocabulary
from sdrsic.models import MODELS, parse_model
from sdrsic.training.fit import Turn
from sdrsic.training.retrieval import fit_retriever
from tests.helpers import ABOUT, CPU, TRAIN, caption_task

RETRIEVERS = [name for name, kind in MODELS.items() if kind.family == "retrieval"]


def fitted(folder, architecture, **settings):
    values = {"architecture": architecture, "epochs": 40, "stop_patience": 40, "learning_rate": 0.03}
    task = caption_task(folder, **values | settings)
    return task, fit_retriever(task, Turn(0, "test"))


@pytest.mark.parametrize("architecture", RETRIEVERS)
def test_retrieves_each_images_own_caption_and_survives_saving_and_repeats(tmp_path, architecture):
    for name in ("first", "second"):
        task, _ = fitted(tmp_path, architecture)
        task.captioner.save(tmp_path / name)
    assert len({(tmp_path / name / "weights.safetensors").read_bytes() for name in ("first", "second")}) == 1

    features = torch.cat([task.features[np.arange(4)], torch.randn(20, 6)])
    found = Captioner.load(tmp_path / "first", CPU).caption_scored(features)
    assert found == task.captioner.caption_scored(features)
    assert all(caption in texts for (caption, _), texts in zip(found, TRAIN.values(), strict=False))
    assert all(0 <= confidence <= 1 for _, confidence in found)


def test_validation_chooses_the_number_of_neighbours(tmp_path):
    task, history = fitted(tmp_path, "nearest", neighbours=[50, 1])
    assert [row["neighbours"] for row in history.rows] == [1, 4]
    assert task.captioner.network.count == 1


def test_consensus_outvotes_the_nearest_image():
    pool = [["two planes"], ["a green forest"], ["a dense green forest"], ["a green forest of trees"], ["a river"]]
    captioner = Captioner(
        parse_model({"architecture": "nearest"}, "model"), pool_vocabulary(pool), ABOUT, 5, CPU, pool=pool
    )
    captioner.network.images.copy_(torch.eye(5))
    answers = []
    for count in (1, 4):
        captioner.network.count.fill_(count)
        answers += captioner.caption(torch.tensor([[5.0, 1, 2, 3, 0]]))
    assert answers == ["two planes", "a green forest"]


def test_devise_loss_is_the_hinge_against_every_other_caption_of_the_batch(tmp_path):
    task, _ = fitted(tmp_path, "devise", epochs=1, learning_rate=1e-6, width=8)
    model, images = task.captioner.network, np.arange(4)
    cosines = model.place(task.features[images]) @ model.sentences.T
    terms = [
        sum(max(0, 0.1 - row[right] + row[other]) for other in range(len(row)) if other not in own)
        for row, own in zip(cosines.tolist(), model.of_image, strict=True)
        for right in own
    ]
    assert model.loss(task.features[images], images).item() == pytest.approx(np.mean(terms), rel=1e-5)
    assert min(terms) < max(terms)
