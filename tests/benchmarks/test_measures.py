import numpy as np
import pandas as pd
import pytest

from benchmarks.confidence import on_test_splits
from benchmarks.labelled import vhr_labels
from benchmarks.peer import shuffled
from benchmarks.precision import cider_statistics
from benchmarks.ranking import auroc, average_precision
from sdrsic.formats.dataset import write_captions
from sdrsic.runtime.files import write_json
from sdrsic.workspace.grid import Run
from sdrsic.workspace.paths import PREDICTIONS, TOKENS


def test_a_tie_is_half_a_win_in_the_auroc_and_a_loss_in_the_average_precision():
    assert auroc(np.array([3, 2]), np.array([2, 1])) == 3.5 / 4
    scores = np.array([9, 3, 2, 2, 1])
    assert average_precision(scores, np.array([np.nan, 1, 1, 0, 0])) == pytest.approx((1 + 2 / 3) / 2)
    assert np.isnan(average_precision(scores, np.zeros(5)))


def test_a_window_shows_a_thing_if_it_holds_half_of_its_box_or_is_half_filled_by_it():
    boxes = np.array([[90, 0, 110, 10, 1], [95, 0, 115, 10, 2], [100, 0, 120, 10, 3], [0, 50, 900, 900, 4]])
    np.testing.assert_equal(vhr_labels(boxes, np.array([0, 0, 100, 100]))[:5], [1, np.nan, 0, 1, 0])


def test_a_caption_with_commas_scores_as_one_without():
    references = [["Houses, trees and a road."], ["A river beside some fields."]]
    written = cider_statistics(["houses, trees and a road", "a river, beside some fields"], references)
    assert written[:, 0].tolist() == pytest.approx([10, 10])


def test_a_run_that_stores_no_confidence_is_left_out(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    nic, tagged = (Run("ucm", "resnet50", model, None, 0) for model in ("nic", "tagged"))
    write_captions(TOKENS / "ucm/test.json", {"a": ["a river"], "b": ["a road"]})
    write_json(PREDICTIONS / nic.name / "test.json", [{"file_name": name, "caption": "a river"} for name in "ab"])
    write_json(PREDICTIONS / nic.name / "confidence.json", {"a": 0.9, "b": 0.2})
    assert {name: own["auroc"] for name, own in on_test_splits([tagged, nic]).items()} == {"ucm nic": 1}
    assert f"{tagged.name} is left out" in capsys.readouterr().err


def test_the_judges_rows_are_shuffled_alike_whichever_model_ran_last():
    rows = pd.DataFrame({"image": [*range(20)] * 2, "model": ["ready"] * 20 + ["smolvlm"] * 20})
    assert shuffled(rows).equals(shuffled(rows[::-1]))
    assert set(shuffled(rows)["model"][::2]) == {"ready", "smolvlm"}
