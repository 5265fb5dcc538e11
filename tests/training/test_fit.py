import pytest
import torch

from sdrsic.runtime.dvc import work_folder
from sdrsic.runtime.errors import SdrsicError
from sdrsic.training.fit import Turn, fit
from tests.helpers import caption_task, room_for


def test_best_epoch_is_kept_and_a_plateau_decays_then_stops(tmp_path):
    task = caption_task(tmp_path, learning_rate=0.1, decay=0.5, decay_patience=2, stop_patience=5)
    scores, seen = iter([1, 3, 2, 3, 2, 2, 2, 9]), []

    def validate():
        seen.append(task.captioner.decoder.output.bias.clone())
        return {"score": next(scores)}

    task.validate = validate
    history = fit(task, task.captioner.settings, Turn(0, "test"))
    assert [row["learning_rate"] for row in history.rows] == [0.1, 0.1, 0.1, 0.1, 0.05, 0.05, 0.025]
    assert history.best_epoch == 2
    assert torch.equal(task.captioner.decoder.output.bias, seen[1])
    assert not torch.equal(seen[1], seen[-1])


@pytest.mark.parametrize("optimizer", ["adam", "adagrad"])
def test_resumed_run_equals_an_unbroken_one(tmp_path, optimizer):
    settings = {"epochs": 8, "dropout": 0.3, "batch_size": 3, "learning_rate": 0.05, "decay_patience": 1}
    whole, broken, resumed = (caption_task(tmp_path, optimizer=optimizer, **settings) for _ in range(3))
    schedule, checkpoint = whole.captioner.settings, tmp_path / "checkpoint.pt"
    expected = fit(whole, schedule, Turn(0, "test"))

    fit(broken, schedule.model_copy(update={"epochs": 3}), Turn(0, "test", checkpoint))
    epochs, validate = [], resumed.validate
    resumed.validate = lambda: epochs.append(1) or validate()
    assert fit(resumed, schedule, Turn(0, "test", checkpoint)) == expected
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
    assert interrupted(1, "b") == folder  # DVC did not record it, so it ran again
    with work_folder("stage", 1, [data]), work_folder("other", 1, [data]):
        assert folder.exists()
    with work_folder("next", 1, [data]):
        assert {path.name for path in folder.parents[1].iterdir()} == {"next"}


def test_divergence_is_an_error(tmp_path):
    task = caption_task(tmp_path)
    task.captioner.decoder.output.bias.data.fill_(torch.nan)
    with pytest.raises(SdrsicError, match="Lower learning_rate"):
        fit(task, task.captioner.settings, Turn(0, "test"))


def test_a_run_cut_off_within_an_epoch_resumes_there(tmp_path, monkeypatch):
    monkeypatch.setattr("sdrsic.training.fit.STRETCH", 2)
    whole, broken, resumed = (caption_task(tmp_path, epochs=2, dropout=0.3, batch_size=1) for _ in range(3))
    schedule, checkpoint, steps = whole.captioner.settings, tmp_path / "checkpoint.pt", []
    expected = fit(whole, schedule, Turn(0, "test"))

    def counted(loss):
        def step(rows):
            steps.append(rows)
            if len(steps) == 7 + 6:
                raise KeyboardInterrupt
            return loss(rows)

        return step

    broken.loss, resumed.loss = counted(broken.loss), counted(resumed.loss)
    with pytest.raises(KeyboardInterrupt):
        fit(broken, schedule, Turn(0, "test", checkpoint))
    assert fit(resumed, schedule, Turn(0, "test", checkpoint)) == expected
    assert len(steps) == 7 + 6 + 3
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


def test_a_full_disk_is_named_and_keeps_the_last_checkpoint(tmp_path):
    task, checkpoint = caption_task(tmp_path, epochs=2), tmp_path / "work" / "checkpoint.pt"
    fit(task, task.captioner.settings.model_copy(update={"epochs": 1}), Turn(0, "test", checkpoint))
    saved = checkpoint.read_bytes()
    with room_for(len(saved) // 2), pytest.raises(SdrsicError, match=r"no room to write .*checkpoint\.pt"):
        fit(task, task.captioner.settings, Turn(0, "test", checkpoint))
    assert [path.read_bytes() for path in checkpoint.parent.iterdir()] == [saved]
