from pathlib import Path

import numpy as np
import pytest
import torch

from sdrsic.decoding.captioner import Captioner
from sdrsic.formats.vocabulary import START
from sdrsic.models import parse_model, part_settings
from sdrsic.runtime.errors import SdrsicError
from sdrsic.training.fit import Turn, fit
from sdrsic.training.likelihood import CaptionTask
from tests.helpers import CPU, TRAIN, VOCABULARY, caption_task, tutorial

GRU = tutorial("python")


def task_of(folder, code=GRU, **settings):
    caption_task(folder)  # writes the data
    values = {"architecture": "gru", "width": 16, "dropout": 0.0} | settings
    chosen = parse_model(values, "models.gru", code=code.encode())
    return CaptionTask.load(chosen, VOCABULARY, folder, folder / "features.h5", 0, CPU)


def test_a_batch_of_unequal_captions_is_read_as_search_reads_each(tmp_path):
    task = task_of(tmp_path)
    batch = task.read(np.arange(len(task.pairs)))
    for pair in range(len(task.pairs)):
        own, state = torch.tensor(batch.pairs == pair), task.captioner.decoder.begin(batch.images[[pair]])
        for word, logits in zip([START, *batch.targets[own][:-1]], batch.logits[own], strict=True):
            stepped, state = task.captioner.decoder.step(torch.tensor([word]), state)
            torch.testing.assert_close(stepped[0], logits)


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
    Path("decoders/gru.py").write_text(GRU)
    captions = list(Captioner.load(Path("model"), CPU).caption_all(task.features))
    assert all(caption in texts for caption, texts in zip(captions, TRAIN.values(), strict=True))

    Path("model/decoder.py").write_text(GRU + "print('it ran')\n")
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
        ("class Gru(", "class Gru((", "SyntaxError.*line"),
        ("DECODER = Gru", "", "DECODER = YourClass"),
        ("def begin", "def start", "lacks the method `begin`"),
        ("dropout: float", "drop_out: float", "models.gru.dropout is not a known parameter. Did you mean drop_out"),
        ("(features))),)", "(features))))", "state from `begin` should be a tuple"),
        ("nn.Linear(settings.width, words)", "nn.Linear(settings.width, 7)", "logits of shape"),
    ],
)
def test_mistakes_in_the_file_are_named(tmp_path, old, new, message):
    assert old in GRU
    with pytest.raises(SdrsicError, match=message):
        task_of(tmp_path, GRU.replace(old, new)).loss(np.arange(3))
