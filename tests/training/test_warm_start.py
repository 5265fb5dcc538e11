import numpy as np
import pytest
import torch

from sdrsic.formats.vocabulary import Vocabulary
from sdrsic.runtime.errors import SdrsicError
from sdrsic.training.fit import Turn, fit
from sdrsic.training.likelihood import fold
from sdrsic.training.warm_start import Start
from tests.helpers import CPU, TRAIN, VOCABULARY, caption_task

ALL = np.arange(len(TRAIN))


def base(folder, **settings):
    task = caption_task(folder, epochs=1, min_steps=30, learning_rate=0.05, anneal=True, **settings)
    fit(task, task.captioner.settings, Turn(0, "base"))
    task.captioner.save(folder / "base")
    return task.captioner.caption(task.features[ALL]), Start(folder / "base", CPU)


@pytest.mark.parametrize("architecture", ["nic", "glstm", "attention", "transformer"])
def test_a_model_with_more_words_starts_by_writing_what_its_base_wrote(tmp_path, architecture):
    before, start = base(tmp_path, architecture=architecture)
    vocabulary = start.grown(Vocabulary(["zebra", "roof"]))
    assert vocabulary.words == [*VOCABULARY.words, "zebra"]
    task = caption_task(tmp_path, seed=1, vocabulary=vocabulary, architecture=architecture)
    task.model.eval()
    assert task.captioner.caption(task.features[ALL]) != before
    start.give(task.captioner, 0)
    assert task.captioner.caption(task.features[ALL]) == before


def test_another_size_encoder_or_family_is_refused(tmp_path):
    _, start = base(tmp_path)
    with pytest.raises(SdrsicError, match="another architecture or size"):
        start.give(caption_task(tmp_path, width=8).captioner, 0)
    other = caption_task(tmp_path).captioner
    other.encoder = other.encoder | {"weights_sha256": "other"}
    with pytest.raises(SdrsicError, match="another encoder"):
        start.give(other, 0)
    caption_task(tmp_path, architecture="nearest").captioner.save(tmp_path / "nearest")
    with pytest.raises(SdrsicError, match="is a `nearest`, and training can start only from"):
        Start(tmp_path / "nearest", CPU)


def test_a_small_dataset_takes_the_fewest_steps_and_an_annealed_run_keeps_its_last_epoch(tmp_path):
    task, steps = caption_task(tmp_path, epochs=3, min_steps=30, anneal=True, learning_rate=0.1), []
    loss, scores = task.loss, iter([3, 2, 1])
    task.loss, task.validate = lambda rows: steps.append(rows) or loss(rows), lambda: {"score": next(scores)}
    history = fit(task, task.captioner.settings, Turn(0, "test"))
    assert (len(steps), history.best_epoch) == (30, 3)
    assert [row["learning_rate"] for row in history.rows] == pytest.approx([0.0719, 0.0368, 0.00175], rel=0.01)


def test_a_weighed_image_counts_as_so_many_usual_ones_however_few_captions_it_has():
    captions = {"a": ["a roof"] * 5, "b": ["a river"], "c": ["a road", "a road", "trees", "trees", "trees"]}
    torch.testing.assert_close(fold(captions, VOCABULARY, {"b": 3}).weights, np.float32([5, 15, 2, 3]))
