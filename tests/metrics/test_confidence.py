import numpy as np
import pytest

from sdrsic.metrics.confidence import calibration_error, coverage_curve, is_right
from sdrsic.metrics.recall import recalls

REFERENCES = ["two white planes are parked at an airport", "a plane near a terminal"]


@pytest.mark.parametrize(
    ("caption", "right"),
    [
        ("some planes are beside the terminals", True),
        ("three white planes near a terminal", True),  # three of four
        ("three red planes near a terminal", False),
        ("there are some", False),
        ("", False),
    ],
)
def test_a_caption_is_right_if_the_references_have_most_of_its_content_words(caption, right):
    assert is_right(caption, REFERENCES) is right


def test_calibration_error_and_coverage_of_a_worked_example():
    chances, right = np.array([1, 0.9, 0.9, 0.92, 0.2, 0.2]), np.array([1, 1, 0, 1, 1, 0])
    assert calibration_error(chances, right) == pytest.approx((0.72 + 0.6) / 6)
    curve = coverage_curve(chances, right)
    assert (curve[1.0], curve[0.5]) == (pytest.approx(4 / 6), 1)


def test_recall_both_ways_counts_only_a_captions_own_image():
    fits = np.eye(12).repeat(2, 0)  # two captions for each image
    fits[0] = np.r_[0.5, np.ones(6), np.zeros(5)] * 0.9  # six other images fit the first caption better
    fits[2, 11] = 2  # and the last image prefers another's caption
    found = recalls(fits, np.arange(12).repeat(2))
    assert [found[f"text_to_image_r{k}"] for k in (1, 5, 10)] == pytest.approx([2200 / 24, 2300 / 24, 100])
    assert [found[f"image_to_text_r{k}"] for k in (1, 5, 10)] == pytest.approx([1100 / 12, 100, 100])
    assert found["mean_recall"] == pytest.approx(96.53, abs=0.005)
