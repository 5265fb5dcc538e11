import csv
import re
import subprocess
from pathlib import Path

import pytest

from benchmarks.record import COLUMNS, merge, verified_commit
from benchmarks.tables import pages, with_tables
from sdrsic.decoding.summarizer import SummarizerSettings
from sdrsic.encoders.weights import EncoderSettings
from sdrsic.models import MODELS
from sdrsic.runtime.errors import SdrsicError
from sdrsic.topics.lda import LdaSettings
from sdrsic.training.guidance import GuidanceSettings
from sdrsic.training.self_critical import TuningSettings

ROOT = Path(__file__).parents[2]


def test_tables_in_the_docs_are_those_of_the_metrics(monkeypatch):
    monkeypatch.chdir(ROOT)
    for page in pages():
        assert with_tables(page.read_text()) == page.read_text(), "run `python -m benchmarks.tables`"


def test_every_setting_is_documented():
    names = re.findall(r"`([\w.]+)`", (ROOT / "docs/params.md").read_text())
    documented = {part for name in names for part in name.split(".")}
    decoders = [kind.Settings for kind in MODELS.values()]
    for settings in (*decoders, LdaSettings, GuidanceSettings, EncoderSettings, SummarizerSettings, TuningSettings):
        assert set(settings.model_fields) - documented == set()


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
