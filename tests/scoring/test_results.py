import json
from pathlib import Path

import pytest

from sdrsic.core.errors import SdrsicError
from sdrsic.datasets.layouts import Entry
from sdrsic.scoring.results import match_entries, read_results

ENTRIES = [Entry(name, number, "test", ["text"]) for number, name in enumerate(["1.tif", "x/a.tif", "y/a.tif"])]


@pytest.mark.parametrize(("image", "name"), [("1", "x/a.tif"), ("y/a.tif", "y/a.tif"), ("C:\\imgs\\1.tif", "1.tif")])
def test_an_image_is_found_by_number_name_or_path(image, name):
    assert [entry.name for entry in match_entries([image], ENTRIES, Path("refs"))] == [name]


@pytest.mark.parametrize(
    ("ids", "message"), [(["9"], "no captions for the image_id 9"), (["a.tif"], "several"), (["0", "1.tif"], "both")]
)
def test_unknown_ambiguous_and_repeated_images_are_refused(ids, message):
    with pytest.raises(SdrsicError, match=message):
        match_entries(ids, ENTRIES, Path("refs"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"annotations": []}, "not COCO results"),
        ([{"image_id": 1, "caption": None}], "entry 0 needs"),
        ([{"image_id": 1, "caption": "a"}, {"image_id": "1", "caption": "b"}], "two captions for image 1"),
    ],
)
def test_bad_results_are_refused(tmp_path, content, message):
    (tmp_path / "results.json").write_text(json.dumps(content))
    with pytest.raises(SdrsicError, match=message):
        read_results(tmp_path / "results.json")


def test_a_known_file_name_outranks_the_id(tmp_path):
    results = [{"image_id": float(n), "file_name": f"{n}.tif", "caption": "a"} for n in (1, 2)]
    (tmp_path / "results.json").write_text(json.dumps(results))
    assert list(read_results(tmp_path / "results.json", {"1.tif"})) == ["1.tif", "2"]
