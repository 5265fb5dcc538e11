"""Small real models and data, shared by several test files."""

import json
import re
import resource
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from sdrsic.decoding.summarizer import Summarizer, SummarizerSettings
from sdrsic.formats.curves import start_curves
from sdrsic.formats.dataset import write_captions
from sdrsic.formats.features import write_features
from sdrsic.formats.vocabulary import Vocabulary
from sdrsic.models import MODELS, parse_model
from sdrsic.topics.lda import Assignments, TopicModel
from sdrsic.training.likelihood import CaptionTask
from sdrsic.training.topics import TopicTask

CPU = torch.device("cpu")
ABOUT = {"encoder": "none", "weights_sha256": "", "preprocessing": {"size": 0}}
VIT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
TRAIN = {
    "a": ["a red roof", "a red roof", "a house with a red roof by a road"],
    "b": ["two planes", "planes at the airport", "two planes"],
    "c": ["a river"],
    "d": ["green trees by a river", "a forest of green trees"],
}
VOCABULARY = Vocabulary(sorted({word for texts in TRAIN.values() for text in texts for word in text.split()}))


def caption_task(folder, seed=0, vocabulary=VOCABULARY, device=CPU, **settings):
    """A captioner on TRAIN, which serves as its validation split too."""
    rng = np.random.default_rng(0)
    features = np.hstack([rng.normal(size=(len(TRAIN), width)) for width in (6, 4 * 3)]).astype(np.float32)
    write_features(folder / "features.h5", ABOUT | {"grid": 2, "cell_width": 3}, (len(TRAIN), 6), TRAIN, [features])
    for split in ("train", "val"):
        write_captions(folder / f"{split}.json", TRAIN)
    small = {"architecture": "nic", "width": 16, "dropout": 0.0, "feature_dropout": 0.0, "max_length": 12}
    known = MODELS[settings.get("architecture", "nic")].Settings.model_fields
    chosen = parse_model({name: value for name, value in small.items() if name in known} | settings, "model")
    topics = topic_model().words if chosen.architecture == "topic" else ()
    return CaptionTask.load(chosen, vocabulary, folder, folder / "features.h5", seed, device, topics)


def save_backbone(folder, model=None):
    """A folder as transformers writes it; by default, of a tiny DINOv2 with random weights."""
    import transformers

    (model or transformers.Dinov2Model(transformers.Dinov2Config(**VIT))).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.25] * 3}))
    return folder


def save_siglip(folder, **sizes):
    """A SigLIP image tower with random weights, and the model itself."""
    import transformers

    config = transformers.SiglipVisionConfig(**VIT | {"hidden_size": 64, "intermediate_size": 96} | sizes)
    model = transformers.SiglipVisionModel(config).eval()
    return save_backbone(folder, model), model


def topic_model():
    """Four topics, written out so that image d has two: its river's, and its forest's."""
    words = [("river",), ("roof", "red", "house", "road"), ("planes", "airport"), ("forest", "trees", "green")]
    terms = [word for topic in words for word in topic]
    counts = np.array([[0.01 + 8 * (word in topic) / (1 + terms.index(word)) for word in terms] for topic in words])
    lexicon = {word: index for index, word in enumerate(terms) if word not in ("trees", "green")}
    return TopicModel(terms, lexicon, counts + 4 * (counts > 0.01), 0.1, words)


def topic_task(folder, **settings):
    base, model = caption_task(folder, architecture="topic", **settings), topic_model()
    return TopicTask.of(base, model, Assignments.of(model, TRAIN), TRAIN, TRAIN, base.features)


def summarizer(words, device=CPU, **settings):
    """Untrained, with weights large enough that its distributions are far from uniform."""
    chosen = SummarizerSettings(**{"embedding": 8, "hidden": 16, "cutoffs": [6, 9], "target_length": 5} | settings)
    made = Summarizer(chosen, Vocabulary(words), device)
    for parameter in made.model.parameters():
        parameter.data.copy_(torch.empty(parameter.shape).normal_(std=0.5))
    return made


def assert_same_loss_and_gradients(ours, theirs, module, tolerance=1e-5):
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance)
    parameters = list(module.parameters())
    mine, plain = (torch.autograd.grad(loss, parameters, materialize_grads=True) for loss in (ours, theirs))
    assert any((gradient.abs() > 100 * tolerance).any() for gradient in plain)
    torch.testing.assert_close(mine, plain, rtol=10 * tolerance, atol=tolerance)


@contextmanager
def room_for(size):
    """Writes fail, as on a full disk, once a file has this many bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def write_curves(folder, *members):
    """Record each member's rows, as a training does."""
    record = start_curves(folder, len(members))
    for member, rows in enumerate(members):
        for row in rows:
            record(row, member)


def tutorial(language, block=0):
    """A block of code from docs/extending.md."""
    text = (Path(__file__).parents[1] / "docs/extending.md").read_text()
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)[block]
