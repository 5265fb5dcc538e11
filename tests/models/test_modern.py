import numpy as np
import pytest
import torch

from sdrsic.decoding.captioner import Captioner
from sdrsic.decoding.export import export
from sdrsic.decoding.search import sample
from sdrsic.formats.vocabulary import END, Ragged
from sdrsic.training.fit import Turn, take_steps
from sdrsic.training.self_critical import SelfCriticalTask, TuningSettings, tune
from tests.helpers import CPU, TRAIN, VOCABULARY, caption_task


@pytest.mark.parametrize("architecture", ["attention", "transformer"])
def test_attention_follows_the_cells_and_not_the_batch(tmp_path, architecture):
    task = caption_task(tmp_path, architecture=architecture)
    captioner, features, captions = task.captioner, task.features[np.arange(2)], ["a river", "a house with a red roof"]
    maps = captioner.look(features, captions)
    assert [one.shape for one in maps] == [(2, 2, 2), (6, 2, 2)]
    np.testing.assert_allclose(maps[1].sum((1, 2)), 1, rtol=1e-5)
    assert maps[0].std() > 0.001

    mirrored = torch.cat([features[:1, :6], features[:1, 6:].view(1, 2, 2, -1).flip(2).flatten(1)], 1)
    np.testing.assert_allclose(captioner.look(mirrored, captions[:1])[0], maps[0][:, :, ::-1], atol=1e-6)


@pytest.mark.parametrize("architecture", ["nic", "transformer"])
def test_an_ensemble_takes_its_members_mean_and_survives_saving(tmp_path, architecture):
    tasks = [caption_task(tmp_path, seed, architecture=architecture) for seed in range(2)]
    one, features = tasks[0].captioner, tasks[0].features[np.arange(4)]
    whole = Captioner(one.settings.model_copy(update={"members": 2}), VOCABULARY, one.encoder, one.width, CPU)
    for member, task in zip(whole.members, tasks, strict=True):
        member.load_state_dict(task.captioner.decoder.state_dict())
    whole.save(tmp_path / "trained")
    export(tmp_path / "trained", {"consensus": 8}, TRAIN, tmp_path / "model", tmp_path / "previous")
    loaded = Captioner.load(tmp_path / "model", CPU)
    assert len(loaded.rarity.hashes) > 3
    assert loaded.searching(whole.settings).caption_scored(features) == whole.caption_scored(features)
    assert loaded.caption_scored(features) != whole.caption_scored(features)

    @torch.no_grad()
    def second_word(decoder):
        _, state = decoder.step(torch.full((4,), 1), decoder.begin(decoder.embed(features)))
        return decoder.step(torch.full((4,), 5), state)[0].softmax(1)

    torch.testing.assert_close(second_word(loaded.decoder), sum(second_word(t.captioner.decoder) for t in tasks) / 2)


def test_broken_and_unfinished_captions_earn_nothing(tmp_path):
    texts = ["a house with a red roof", "a house with a red", "a house with a", "a house with"]
    ids = [[*VOCABULARY.encode(text.split()), END] for text in texts] + [VOCABULARY.encode(texts[0].split())]
    rewards = SelfCriticalTask(caption_task(tmp_path), 2).rewards(Ragged.of(ids).padded(np.arange(5)), np.zeros(5, int))
    assert rewards[0] > rewards[1] > 0
    assert rewards[2:].tolist() == [0, 0, 0]


def test_self_critical_steps_raise_the_reward_of_samples(tmp_path):
    task = caption_task(tmp_path)
    critical, images = SelfCriticalTask(task, 32), np.arange(4)

    def train(loss, rows, rate):
        take_steps(critical.model, loss, torch.optim.Adam(critical.model.parameters(), rate), [rows] * 40, 5)
        with torch.no_grad():
            ids, _ = sample(*task.captioner.steps(critical.model.embed(task.features[images])), torch.rand(4, 200, 12))
        return critical.rewards(ids.numpy(), images.repeat(200)).mean()

    assert train(task.loss, np.arange(len(task.pairs)), 0.02) + 0.5 < train(critical.loss, images, 0.005)


@pytest.mark.parametrize(("scores", "kept"), [([5, 4, 5], 0), ([5, 6, 4], 1)])
def test_the_untuned_weights_stay_unless_validation_gains(tmp_path, capsys, scores, kept):
    task, remaining = caption_task(tmp_path), iter(scores)
    task.validate = lambda: {"val_cider": next(remaining)}
    untuned = task.captioner.decoder.output.weight.clone()
    history = tune(TuningSettings(epochs=2), SelfCriticalTask(task, 64), Turn(0, "test"))
    assert (history.best_epoch, [row["val_cider"] for row in history.rows]) == (kept, scores)
    assert torch.equal(task.captioner.decoder.output.weight, untuned) == (kept == 0)
    assert ("untuned weights are kept" in capsys.readouterr().err) == (kept == 0)
