from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch

from sdrsic.decoding.captioner import Captioner
from sdrsic.formats.vocabulary import END, START
from sdrsic.models import parse_model, part_settings
from sdrsic.runtime.errors import SdrsicError
from sdrsic.training.fit import Turn, fit
from sdrsic.training.likelihood import CaptionTask
from tests.helpers import CPU, TRAIN, VOCABULARY, assert_same_loss_and_gradients, caption_task, tutorial

SOFT, GRU = tutorial("python"), Path(__file__).with_name("gru.py").read_text()


def task_of(folder, code=SOFT, **settings):
    caption_task(folder)  # writes the data
    values = {"architecture": "gru", "width": 16, "dropout": 0.0} | settings
    chosen = parse_model(values, "models.gru", code=code.encode())
    return CaptionTask.load(chosen, VOCABULARY, folder, folder / "features.h5", 0, CPU)


@pytest.mark.parametrize("code", [SOFT, GRU], ids=["cells", "pooled"])
def test_a_batch_of_unequal_captions_is_read_as_search_reads_each(tmp_path, code):
    task = task_of(tmp_path, code)
    batch = task.read(np.arange(len(task.pairs)))
    for pair in range(len(task.pairs)):
        own, state = torch.tensor(batch.pairs == pair), task.captioner.decoder.begin(batch.images[[pair]])
        for word, logits in zip([START, *batch.targets[own][:-1]], batch.logits[own], strict=True):
            stepped, state = task.captioner.decoder.step(torch.tensor([word]), state)
            torch.testing.assert_close(stepped[0], logits)


def test_its_own_loss_is_the_one_that_trains_it_with_each_captions_last_state_and_repeats(tmp_path):
    task = task_of(tmp_path, coverage=0.7)
    decoder, pairs, total = task.captioner.decoder, task.pairs, 0
    for pair, text in enumerate(pairs.texts):
        state = decoder.begin(decoder.embed(task.features[pairs.images[[pair]]]))
        ids = [START, *VOCABULARY.encode(text.split()), END]
        for word, target in pairwise(ids):
            logits, state = decoder.step(torch.tensor([word]), state)
            total -= pairs.weights[pair] * logits.log_softmax(1)[0, target]
        total += pairs.weights[pair] * 0.7 * (1 - state[3]).square().sum()
    rows = np.random.default_rng(0).permutation(len(pairs))
    assert_same_loss_and_gradients(task.loss(rows), total / task.words(rows), decoder)


def test_it_gets_the_standardised_cells_in_reading_order_and_shows_where_it_looked(tmp_path):
    task = task_of(tmp_path)
    captioner, features, given = task.captioner, task.features[np.arange(4)], []
    begin = captioner.decoder.own.begin
    captioner.decoder.own.begin = lambda *arguments: given.append(arguments) or begin(*arguments)
    maps = captioner.look(features, ["a red roof", "two planes", "a river", "a forest of green trees"])
    cells = features[:, 6:].view(4, 4, 3)
    variance = cells.var((0, 1), correction=0)
    torch.testing.assert_close(given[0][1], (cells - cells.mean((0, 1))) / (variance + variance.mean() / 10).sqrt())
    assert [one.shape for one in maps] == [(3, 2, 2), (2, 2, 2), (2, 2, 2), (5, 2, 2)]
    first = captioner.decoder.step(torch.full((4,), START), begin(*given[0]))[1][2]
    np.testing.assert_allclose([one[0].ravel() for one in maps], first.detach(), rtol=1e-5)

    without = task_of(tmp_path, SOFT.replace("def look", "def unused")).captioner
    assert (captioner.can_look, without.can_look, without.attends) == (True, False, True)


def test_a_search_setting_that_the_file_names_counts_for_training_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("decoders").mkdir()
    for code, trains in ((GRU, False), (GRU.replace("words, settings.width)", "words, settings.max_length)"), True)):
        Path("decoders/gru.py").write_text(code)
        parts = part_settings("gru", {"architecture": "gru", "max_length": 9})
        assert ("max_length" in parts["training"]["model"], parts["search"]["max_length"]) == (trains, 9)


def test_a_folders_code_runs_only_if_it_is_the_workspaces_or_is_trusted(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    task = task_of(tmp_path, epochs=40, stop_patience=40, learning_rate=0.03)
    fit(task, task.captioner.settings, Turn(0, "test"))
    task.captioner.save(Path("model"))
    Path("decoders").mkdir()
    Path("decoders/gru.py").write_text(SOFT)
    captions = list(Captioner.load(Path("model"), CPU).caption_all(task.features))
    assert all(caption in texts for caption, texts in zip(captions, TRAIN.values(), strict=True))

    Path("model/decoder.py").write_text(SOFT + "print('it ran')\n")
    with pytest.raises(SdrsicError, match="SDRSIC_TRUST_CODE=1"):
        Captioner.load(Path("model"), CPU)
    assert "it ran" not in capsys.readouterr().out
    monkeypatch.setenv("SDRSIC_TRUST_CODE", "1")
    assert list(Captioner.load(Path("model"), CPU).caption_all(task.features)) == captions
    assert "it ran" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("from torch import nn", "import absent", r"gru\.py, line 2: ModuleNotFoundError"),
        ("class SoftAttention(", "class SoftAttention((", "SyntaxError.*line"),
        ("DECODER = SoftAttention", "", "DECODER = YourClass"),
        ("def begin", "def start", "lacks the method `begin`"),
        ("dropout: float", "drop_out: float", "models.gru.dropout is not a known parameter. Did you mean drop_out"),
        ("unseen, unseen", "unseen, 0", "state from `begin` should be a tuple"),
        ("nn.Linear(width, words)", "nn.Linear(width, 7)", "logits of shape"),
        ("uses_cells = True", "", r"`uses_cells` is False, `__init__` should take \(self, settings, features, words\)"),
        ("begin(self, features, cells)", "begin(self, features)", r"`begin` should take \(self, features, cells\)"),
        ("super().loss(logits, targets, state) + ", "logits.sum() + 0 * self.coverage  # ", r"`loss` .* shape \(3,\)"),
    ],
)
def test_mistakes_in_the_file_are_named(tmp_path, old, new, message):
    assert old in SOFT
    with pytest.raises(SdrsicError, match=message):
        task_of(tmp_path, SOFT.replace(old, new)).loss(np.arange(3))
