import pytest
import torch

from sdrsic.core.errors import SdrsicError
from sdrsic.core.work import work_folder
from sdrsic.sequence.fit import fit
from tests.helpers import caption_task


def test_best_epoch_is_kept_and_a_plateau_decays_then_stops(tmp_path):
    task = caption_task(tmp_path, learning_rate=0.1, decay=0.5, decay_patience=2, stop_patience=5)
    scores, seen = iter([1, 3, 2, 3, 2, 2, 2, 9]), []

    def validate():
        seen.append(task.captioner.decoder.output.bias.clone())
        return {"score": next(scores)}

    task.validate = validate
    history = fit(task, task.captioner.settings, 0, "test")
    assert [row["learning_rate"] for row in history.rows] == [0.1, 0.1, 0.1, 0.1, 0.05, 0.05, 0.025]
    assert history.best_epoch == 2
    assert torch.equal(task.captioner.decoder.output.bias, seen[1])
    assert not torch.equal(seen[1], seen[-1])


@pytest.mark.parametrize("optimizer", ["adam", "adagrad"])
def test_resumed_run_equals_an_unbroken_one(tmp_path, optimizer):
    settings = {"epochs": 8, "dropout": 0.3, "batch_size": 3, "learning_rate": 0.05, "decay_patience": 1}
    whole, broken, resumed = (caption_task(tmp_path, optimizer=optimizer, **settings) for _ in range(3))
    schedule, checkpoint = whole.captioner.settings, tmp_path / "checkpoint.pt"
    expected = fit(whole, schedule, 0, "test")

    fit(broken, schedule.model_copy(update={"epochs": 3}), 0, "test", checkpoint)
    epochs, validate = [], resumed.validate
    resumed.validate = lambda: epochs.append(1) or validate()
    assert fit(resumed, schedule, 0, "test", checkpoint) == expected
    assert len(epochs) == 5
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


def test_checkpoints_survive_a_failure_but_are_not_shared_across_settings_or_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = tmp_path / "input"

    def interrupted(settings, content):
        data.write_text(content)
        with pytest.raises(KeyboardInterrupt), work_folder("stage", settings, [data]) as folder:
            raise KeyboardInterrupt
        assert folder.is_dir()
        return folder

    assert interrupted(1, "a") == interrupted(1, "a")
    assert len({interrupted(1, "a"), interrupted(2, "a"), interrupted(1, "b")}) == 3
    with work_folder("stage", 1, [data]) as folder:
        pass
    assert not folder.parent.exists()


def test_divergence_is_an_error(tmp_path):
    task = caption_task(tmp_path)
    task.captioner.decoder.output.bias.data.fill_(torch.nan)
    with pytest.raises(SdrsicError, match="Lower learning_rate"):
        fit(task, task.captioner.settings, 0, "test")
