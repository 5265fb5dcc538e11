import os

import pytest

from sdrsic.formats.curves import read_curves, start_curves
from sdrsic.training.fit import Turn, fit
from tests.helpers import caption_task, write_curves


@pytest.fixture(autouse=True)
def outside_any_repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


def test_each_epoch_is_on_disk_as_it_ends_and_a_resumed_run_writes_the_same_files(tmp_path):
    def train(name, stop_at=None):
        task = caption_task(tmp_path, epochs=4, dropout=0.3)
        validate, lengths = task.validate, []

        def watched():
            lengths.append(sum(map(len, read_curves(tmp_path / name))))
            if lengths[-1] == stop_at:
                raise KeyboardInterrupt
            return validate()

        task.validate = watched
        turn = Turn(0, "test", tmp_path / f"{name}.pt", record=start_curves(tmp_path / name))
        return fit(task, task.captioner.settings, turn).rows, lengths

    rows, lengths = train("whole")
    assert read_curves(tmp_path / "whole") == [rows] and lengths == [0, 1, 2, 3]
    with pytest.raises(KeyboardInterrupt):
        train("broken", stop_at=2)
    assert train("broken") == (rows, [2, 3])
    assert contents(tmp_path / "broken") == contents(tmp_path / "whole")


def test_members_keep_their_order_past_nine(tmp_path):
    write_curves(tmp_path / "curves", *([{"loss": member}] for member in range(11)))
    assert read_curves(tmp_path / "curves") == [[{"epoch": 1, "loss": member}] for member in range(11)]


def test_nothing_is_posted_to_a_studio_that_the_user_has_set_up(tmp_path, monkeypatch):
    """DVCLive would announce the run as it starts."""
    posted = []
    monkeypatch.setattr(os, "environ", os.environ | {"DVC_STUDIO_TOKEN": "test", "DVC_STUDIO_REPO_URL": "test"})
    os.environ.pop("DVC_STUDIO_OFFLINE", None)
    monkeypatch.setattr("dvclive.studio.post_live_metrics", lambda *event, **_: posted.append(event))
    write_curves(tmp_path / "curves", [{"loss": 1}])
    assert not posted and [path.name for path in tmp_path.iterdir()] == ["curves"]
