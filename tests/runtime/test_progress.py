import pytest
import torch

from sdrsic.runtime.errors import exit_on_error
from sdrsic.runtime.progress import FOLLOWED, Forecast, follow, log, progress, say
from sdrsic.training.fit import Turn, fit
from tests.helpers import caption_task


def test_the_forecast_covers_the_steps_to_come_at_the_pace_of_the_one_under_way():
    forecast = Forecast({"first": 10, "second": 30})
    assert forecast.update("first", 0.2, 100) == (pytest.approx(0.05), None)
    assert forecast.update("first", 0.6, 108) == pytest.approx((0.15, 2 * 34))
    assert forecast.update("second", 0, 120) == pytest.approx((0.25, 2 * 30))
    assert forecast.update("second", 0.5, 125) == pytest.approx((0.625, 5))


def test_a_followed_run_shows_a_few_lines_and_every_note(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv(FOLLOWED, "1")
    for member in range(3):
        task = caption_task(tmp_path, epochs=20, stop_patience=20, min_distinct_captions=1)
        fit(task, task.captioner.settings, Turn(0, "test", None, member, 3))
    with progress("Looking", 500, "Scoring") as advance:
        for _ in range(500):
            advance(1)
    log("chatter")
    say("[a] note")
    written = capsys.readouterr().err.split("\n")[:-1]
    assert len(written) > 500
    with follow({"Training": 9, "Scoring": 1}) as listen:
        for line in written:
            listen(line)
    *shown, note = capsys.readouterr().err.splitlines()
    assert [line.partition(":")[0] for line in shown] == ["Training"] * 5 + ["Scoring"]
    assert all("left in all" in line for line in shown) and note == "[a] note"


def test_a_members_estimate_includes_those_after_it(tmp_path, monkeypatch, capsys):
    task, ticks = caption_task(tmp_path, epochs=2), iter(range(0, 1000, 10))
    monkeypatch.setattr("sdrsic.training.fit.time", type("Clock", (), {"monotonic": lambda: next(ticks)}))
    fit(task, task.captioner.settings, Turn(0, "test", None, 1, 5))
    assert "at most 0:01:10 left" in capsys.readouterr().err


def test_running_out_of_memory_ends_in_one_message(capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    with pytest.raises(SystemExit), exit_on_error():
        torch.empty(1 << 60, dtype=torch.uint8)
    assert capsys.readouterr().err.startswith("Error: There is not enough memory")
    with pytest.raises(RuntimeError), exit_on_error():
        torch.ones(2) @ torch.ones(3)
