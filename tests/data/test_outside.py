import json

import pytest

from sdrsic.data.predictions import by_split
from sdrsic.runtime.errors import SdrsicError

SPLITS = {"train": {"a.tif": 0}, "val": {"b.tif": 1, "c.tif": 2}, "test": {"d.tif": 3, "e.tif": 4}}


def taken(tmp_path, ids):
    (tmp_path / "r.json").write_text(json.dumps([{"image_id": i, "caption": f"A River, {i}."} for i in ids]))
    return by_split(tmp_path / "r.json", SPLITS, "ucm")


def test_results_are_matched_tokenized_and_put_in_the_splits_order(tmp_path):
    assert taken(tmp_path, [4, "d.tif", 0]) == {
        "test": [
            {"image_id": 3, "file_name": "d.tif", "caption": "a river d.tif"},
            {"image_id": 4, "file_name": "e.tif", "caption": "a river 4"},
        ]
    }
    assert list(taken(tmp_path, range(5))) == ["val", "test"]


@pytest.mark.parametrize(
    ("ids", "message"), [([3], "1 of ucm's 2 test images: e.tif"), ([1, 3, 4], "val images: c.tif"), ([3, 4, 9], "9")]
)
def test_a_part_of_a_split_or_an_unknown_image_is_refused(tmp_path, ids, message):
    with pytest.raises(SdrsicError, match=message):
        taken(tmp_path, ids)
