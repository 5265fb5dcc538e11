import numpy as np
import pytest
import torch

from sdrsic.data.demo import write_corpus
from sdrsic.decoding.captioner import Captioner
from sdrsic.decoding.heads.base import Exercise
from sdrsic.decoding.speedups import FastDropout, accelerated
from sdrsic.decoding.summarizer import SummarizerSettings
from sdrsic.metrics.cider import Rarity, Texts
from sdrsic.models import MODELS
from sdrsic.models.base import Decoder, Schedule
from sdrsic.models.match import Match
from sdrsic.models.retrieval import LinearRetriever, VectorRetriever
from sdrsic.training.fit import Turn, fit, make_optimizer, take_steps
from sdrsic.training.guidance import GuidanceSettings, guide
from sdrsic.training.pretraining import headline_task
from sdrsic.training.retrieval import exercise_of
from sdrsic.training.run import fit_heads
from sdrsic.training.self_critical import SelfCriticalTask
from sdrsic.training.summaries import summarize_captions
from tests.helpers import CPU, TRAIN, caption_task, summarizer, topic_task

DECODERS = [name for name, kind in MODELS.items() if issubclass(kind, Decoder)]
LEARNING = [name for name, kind in MODELS.items() if issubclass(kind, Decoder | LinearRetriever)]
LOSSES = [*LEARNING, "ensemble", "probabilities", "logits", "self-critical", "match", "summarizer"]
ROWS = np.arange(4)


def retrieval_exercise(task, network):
    if isinstance(network, VectorRetriever):
        network.set_vectors(torch.randn(network.vectors.shape).to(network.vectors))
    return exercise_of(task, network)


def task_of(name, folder, device, **settings):
    """By the name of a model or of another loss. Its weights do not depend on the device."""
    torch.manual_seed(0)
    if name == "summarizer":
        write_corpus(folder / "corpus", pairs=40)
        task = headline_task(folder / "corpus", SummarizerSettings(embedding=8, hidden=16, cutoffs=[20]), device)
        task.model.use_coverage = True
        return task
    if name == "topic":
        return topic_task(folder, device=device, **settings)
    settings |= {"architecture": name} if name in MODELS else {"members": 2} if name == "ensemble" else {}
    task = caption_task(folder, device=device, **settings)
    network = task.captioner.network
    if isinstance(network, LinearRetriever):
        return retrieval_exercise(task, network)
    if name in ("probabilities", "logits"):
        guide(task, GuidanceSettings(mix=name), summarize_captions(summarizer(["a", "red", "river"], device), TRAIN))
    if name == "match":
        match = Match(6, len(task.captioner.vocabulary))
        match.image[0].p = match.image[3].p = match.dropout.p = settings.get("dropout", 0)
        match, pairs = accelerated(match, device), task.pairs

        def loss(rows):
            return match(task.features.pooled(pairs.images[rows]), task.send(pairs.captions.padded(rows)))

        return Exercise(match, len(pairs), loss, lambda: {"val_score": 0.0})
    return SelfCriticalTask(task, 4) if name == "self-critical" else task


@pytest.mark.parametrize("name", LOSSES)
def test_a_training_step_has_the_cpus_loss_and_gradients(card, tmp_path, monkeypatch, name):
    monkeypatch.setattr(FastDropout, "forward", torch.nn.Dropout.forward)  # which, like a card's, draws nothing at 0
    found = []
    for device in (CPU, card):
        task = task_of(name, tmp_path, device)
        torch.manual_seed(1)
        loss = take_steps(task.model, task.loss, make_optimizer(task.model, Schedule()), [ROWS], 5)
        weights = task.model.named_parameters()
        found.append({"loss": torch.tensor(loss)} | {key: w.grad.cpu() for key, w in weights if w.grad is not None})
    assert any((gradient.abs() > 1e-3).any() for key, gradient in found[0].items() if key != "loss")
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.filterwarnings("error:.*deterministic")
def test_a_resumed_run_has_the_bytes_of_an_unbroken_one(card, tmp_path, monkeypatch, name):
    monkeypatch.delenv("SDRSIC_FLOAT32")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    schedule, checkpoint = Schedule(epochs=3, batch_size=4, learning_rate=0.01), tmp_path / "checkpoint.pt"
    whole, broken, resumed = (task_of(name, tmp_path, card, feature_dropout=0.3) for _ in range(3))
    expected = fit(whole, schedule, Turn(0, "test"))
    fit(broken, schedule.model_copy(update={"epochs": 1}), Turn(0, "test", checkpoint))
    assert fit(resumed, schedule, Turn(0, "test", checkpoint)) == expected
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_that_the_card_trained_writes_the_same_captions_on_the_cpu(card, tmp_path, name):
    task = caption_task(tmp_path, device=card, architecture=name, match=1)
    schedule, network = Schedule(epochs=1, min_steps=40, learning_rate=0.02), task.captioner.network
    if isinstance(network, LinearRetriever):
        fit(retrieval_exercise(task, network), schedule, Turn(0, "test"))
    elif name in LEARNING:
        task = task_of(name, tmp_path, card, match=1)
        fit(task, schedule, Turn(0, "test"))
    task = getattr(task, "base", task)
    trained, pairs = task.captioner, task.pairs
    features = task.features[ROWS[:3]]  # for csmlf the last image's two captions tie, and rounding decides
    trained.rarity = Rarity.of(Texts(pairs.captions.padded(np.arange(len(pairs))), pairs.images))
    fit_heads(trained, task.views, tmp_path, Turn(0, "test"))
    trained.save(tmp_path / "model")

    for search in [{"beam": 3}, {"consensus": 16}] if name in DECODERS else [{}]:
        found = []
        for device in (CPU, card):
            loaded = Captioner.load(tmp_path / "model", device)
            loaded.rarity = trained.rarity
            found.append(
                loaded.searching(loaded.settings.model_copy(update=search)).caption_scored(features.to(device))
            )
        (theirs, their_chances), (ours, our_chances) = (zip(*one, strict=True) for one in found)
        assert ours == theirs and all(ours)
        assert our_chances == pytest.approx(their_chances, abs=0.01)
