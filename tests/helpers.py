"""Small real models and data, shared by several test files."""

import numpy as np
import torch

from sdrsic.captioners.nic import NicSettings
from sdrsic.datasets.tables import write_captions
from sdrsic.features.store import write_features
from sdrsic.summarizer.summarize import Summarizer, SummarizerSettings
from sdrsic.text.vocabulary import Vocabulary
from sdrsic.training.task import CaptionTask

CPU = torch.device("cpu")
ABOUT = {"encoder": "none", "preprocessing": {}}
TRAIN = {
    "a": ["a red roof", "a red roof", "a house with a red roof by a road"],
    "b": ["two planes", "planes at the airport", "two planes"],
    "c": ["a river"],
    "d": ["green trees by a river", "a forest of green trees"],
}
VOCABULARY = Vocabulary(sorted({word for texts in TRAIN.values() for text in texts for word in text.split()}))


def caption_task(folder, seed=0, vocabulary=VOCABULARY, **settings):
    """NIC on TRAIN, which serves as its validation split too."""
    features = np.random.default_rng(0).normal(size=(len(TRAIN), 6)).astype(np.float32)
    write_features(folder / "features.h5", ABOUT, features.shape, TRAIN, [features])
    for split in ("train", "val"):
        write_captions(folder / f"{split}.json", TRAIN)
    small = {"architecture": "nic", "width": 16, "dropout": 0.0, "feature_dropout": 0.0, "max_length": 12}
    chosen = NicSettings(**small | settings)
    return CaptionTask.load(chosen, vocabulary, folder, folder / "features.h5", seed, CPU)


def summarizer(words, **settings):
    """Untrained, with weights large enough that its distributions are far from uniform."""
    chosen = SummarizerSettings(**{"embedding": 8, "hidden": 16, "cutoffs": [6, 9], "target_length": 5} | settings)
    made = Summarizer(chosen, Vocabulary(words), CPU)
    for parameter in made.model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return made


def assert_same_loss_and_gradients(ours, theirs, module, tolerance=1e-5):
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance)
    parameters = list(module.parameters())
    mine, plain = (torch.autograd.grad(loss, parameters, materialize_grads=True) for loss in (ours, theirs))
    assert any(gradient.abs().max() > 100 * tolerance for gradient in plain)
    torch.testing.assert_close(mine, plain, rtol=10 * tolerance, atol=tolerance)
