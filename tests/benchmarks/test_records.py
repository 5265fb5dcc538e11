import csv
import re
import subprocess
from pathlib import Path

import pytest

from benchmarks.record import COLUMNS, merge, verified_commit
from sdrsic.runtime.errors import SdrsicError


def test_recording_a_run_again_replaces_all_its_rows_and_no_others(tmp_path):
    def row(seed, metric, value):
        return {"dataset": "ucm", "corpus": None, "model": "nic", "seed": seed, "metric": metric, "value": value}

    path = tmp_path / "recorded.csv"
    merge(path, [row(0, "cider", 1.5), row(0, "meteor", 2), row(1, "cider", 3)], "old")
    merge(path, [row(0, "cider", 4.25)], "new")
    header, *rows = csv.reader(path.read_text().splitlines())
    assert header == COLUMNS
    assert [row[6:] for row in rows] == [["0", "cider", "4.25", "new"], ["1", "cider", "3", "old"]]


def test_results_are_recorded_only_under_the_commit_that_made_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("stages").mkdir()
    Path("stages/train.py").write_text("one")
    for command in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "One"]):
        subprocess.run(["git", *command], check=True, capture_output=True)
    assert re.fullmatch("[0-9a-f]{10}", verified_commit(tmp_path, "HEAD"))
    Path("stages/train.py").write_text("two")
    with pytest.raises(SdrsicError, match=r"differs from HEAD in stages/train\.py"):
        verified_commit(tmp_path, "HEAD")
