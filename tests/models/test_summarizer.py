import pytest
import torch

from benchmarks.baselines import dense_summarizer_loss
from sdrsic.decoding.summarizer import CoveragePhase, Summarizer, SummarizerSettings
from sdrsic.formats.vocabulary import END, START
from sdrsic.models.summarizer import AdaptiveSoftmax
from sdrsic.training.pretraining import headline_task, pretrain
from tests.helpers import CPU, assert_same_loss_and_gradients, summarizer

WORDS = list("abcdefgh")  # ids 4 to 11; from 12 on, words can only be copied
SOURCES = torch.tensor([[4, 12, 5, 12, 0, 0], [7, 8, 13, 11, 7, 14], [10, 0, 0, 0, 0, 0]])
TARGETS = torch.tensor([[12, 5, END, 0, 0], [13, 12, 7, 9, END], [10, END, 0, 0, 0]])


@pytest.mark.parametrize("cutoffs", [[], [6, 9]])
@pytest.mark.parametrize("coverage", [False, True])
def test_sparse_loss_equals_the_dense_distribution(cutoffs, coverage):
    model = summarizer(WORDS, cutoffs=cutoffs).model
    model.use_coverage = coverage
    likelihood, repetition = model(SOURCES, TARGETS)
    assert (repetition > 0) == coverage
    assert_same_loss_and_gradients(likelihood + repetition, dense_summarizer_loss(model, SOURCES, TARGETS), model)


def test_encoder_equals_a_bidirectional_lstm():
    model = summarizer(WORDS).model
    both = torch.nn.LSTM(8, 16, bidirectional=True)
    reverse = {f"{name}_reverse": value for name, value in model.leftward.state_dict().items()}
    both.load_state_dict(model.rightward.state_dict() | reverse)
    memory = model.encode(SOURCES)
    outputs, (hidden, _) = both(model.embedding(torch.tensor([4, 3, 5, 3])))
    torch.testing.assert_close(memory.values[0, :4], outputs)
    torch.testing.assert_close(memory.state[0][0], model.first_hidden(hidden.flatten()).relu())


@pytest.mark.parametrize("coverage", [False, True])
@torch.no_grad()
def test_distribution_sums_to_one_and_agrees_with_the_loss(coverage):
    made = summarizer(WORDS)
    model, model.use_coverage = made.model, coverage
    step, state = made.steps(SOURCES.numpy())
    total = 0
    for previous, wanted in zip([START, 12, 5], [12, 5, END], strict=True):
        log_probs, state = step(torch.full((3,), previous), state)
        torch.testing.assert_close(log_probs.exp().sum(1), torch.ones(3))
        assert log_probs[:, 12:].isfinite().tolist() == [[True, False, False], [False, True, True], [False] * 3]
        total += log_probs[0, wanted]
    torch.testing.assert_close(-total / 3, model(SOURCES[:1, :4], TARGETS[:1, :3])[0])


def test_adaptive_softmax_equals_torchs():
    ours, theirs = AdaptiveSoftmax(32, 20, [5, 12, 40]), torch.nn.AdaptiveLogSoftmaxWithLoss(32, 20, [5, 12], 4, True)
    ours.head = theirs.head
    for mine, other in zip(ours.tails, theirs.tail, strict=True):
        mine[0].weight, mine[1].weight = other[0].weight, other[1].weight
        torch.nn.init.zeros_(mine[1].bias)
    hidden = torch.randn(20, 32)
    torch.testing.assert_close(ours(hidden).log(), theirs.log_prob(hidden))
    torch.testing.assert_close(ours.target_log_probs(hidden, torch.arange(20)), theirs.log_prob(hidden).diagonal())


def test_pretrained_summarizer_copies_a_word_it_has_never_seen(tmp_path):
    for split, numbers in (("train", range(600)), ("valid", range(600, 620))):
        (tmp_path / f"{split}.article.txt").write_text("".join(f"they say name{n} won today .\n" for n in numbers))
        (tmp_path / f"{split}.title.txt").write_text("".join(f"name{n} wins .\n" for n in numbers))
    sizes = {"vocabulary_size": 10, "embedding": 8, "hidden": 16, "batch_size": 16, "learning_rate": 0.02}
    task = headline_task(tmp_path, SummarizerSettings(epochs=2, coverage=CoveragePhase(pairs=64), **sizes), CPU)
    curves = []
    scores = pretrain(task, record=lambda row, _: curves.append(row))
    assert scores["rouge1"] == 100
    assert scores["lead_rouge1"] == pytest.approx(100 * 2 / 7, abs=0.01)
    assert len(curves) == 3 and curves[-1]["val_rouge1"] == 100
    assert task.model.coverage.abs().sum() > 0

    task.summarizer.save(tmp_path / "saved")
    loaded = Summarizer.load(tmp_path / "saved", CPU)
    assert loaded.model.use_coverage
    assert loaded.summarize([["they", "say", "zebra", "won", "today", "."]]) == [["zebra", "wins"]]
