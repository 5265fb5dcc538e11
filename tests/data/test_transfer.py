import pytest

from sdrsic.data.transfer import check_transfer
from sdrsic.formats.dataset import SPLITS, write_image_list, write_splits
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import write_json


def ingested(folder, imagery=None, **contents):
    """Write a dataset in which each letter of a split's text is one image's content."""
    splits = {split: {f"{folder.name}_{letter}.png": 0 for letter in contents[split]} for split in SPLITS}
    write_splits(folder / "splits.json", splits)
    names = {name: name for images in splits.values() for name in images}
    write_image_list(folder / "images.csv", folder, names, lambda path: path.stem[-1])
    write_json(folder / "imagery.json", {"format": 1, **(imagery or {})})
    return folder


def test_a_test_image_that_the_source_trains_on_is_refused_under_any_name(tmp_path):
    source = ingested(tmp_path / "ucm", train="abc", val="d", test="e")
    target = ingested(tmp_path / "mine", train="c", val="a", test="bef")
    with pytest.raises(SdrsicError, match=r"mine shares 1 of its images with the training split of ucm: mine_b\.png"):
        check_transfer(source, target, "nic-from-ucm", allow_seen=False)
    allowed = check_transfer(source, target, "nic-from-ucm", allow_seen=True)
    assert allowed["seen_images"] == {"val": 1, "test": 1}
    assert ["1 of the test images" in allowed["notes"][0], "1 of the validation" in allowed["notes"][1]] == [True] * 2


def test_other_bands_or_scales_are_noted_and_other_tile_sizes_are_not(tmp_path):
    source = ingested(tmp_path / "ucm", {"tile": 256}, train="a", val="b", test="c")
    alike = ingested(tmp_path / "rsicd", {"tile": 224}, train="a", val="b", test="c")
    assert check_transfer(source, alike, "it", False) == {"seen_images": {"val": 0, "test": 0}, "notes": []}
    deep = ingested(tmp_path / "deep", {"bands": [4, 3, 2], "scale": [0, 3000]}, train="d", val="e", test="f")
    assert check_transfer(source, deep, "it", False)["notes"] == [
        "it was trained on images read with their own colours, "
        "and is tested on images read with the bands 4,3,2 and the scale 0,3000."
    ]
