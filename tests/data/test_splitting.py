from collections import Counter

import pytest

from sdrsic.data.dataset import DatasetSettings
from sdrsic.data.ingest import read_dataset
from sdrsic.runtime.errors import SdrsicError
from tests.data.folders import delimited, load, picture, pictures, write


def folder_of(folder, count, table="a.csv", **columns):
    rows = [(f"{n}.png", "land", *(value(n) for value in columns.values())) for n in range(count)]
    return write(folder, {table: delimited([("image", "caption", *columns), *rows])} | pictures(row[0] for row in rows))


def splits(folder, **options):
    return {int(entry.name[:-4]): entry.split for entry in read_dataset(folder, DatasetSettings(**options)).entries}


def test_twenty_images_split_16_2_2_even_in_a_lone_train_file(tmp_path):
    assert Counter(splits(folder_of(tmp_path, 20, "train.csv")).values()) == {"train": 16, "val": 2, "test": 2}
    assert splits(tmp_path, split_seed=load(tmp_path).seed) == splits(tmp_path)


def test_images_with_the_same_pixels_stay_together_whatever_their_files(tmp_path):
    write(folder_of(tmp_path, 60), {f"{n + 30}.png": picture(n, "BMP") for n in range(30)})
    found = splits(tmp_path)
    assert [found[n] for n in range(30)] == [found[n + 30] for n in range(30)]


def test_groups_stay_together(tmp_path):
    found = splits(folder_of(tmp_path, 60, Scene=lambda n: n // 3), group_by="scene")
    assert len({(n // 3, split) for n, split in found.items()}) == 20


def test_folders_serve_as_groups(tmp_path):
    names = [f"scene{n // 3}/{n}.png" for n in range(30)]
    write(tmp_path, pictures(names) | {name[:-3] + "txt": "land" for name in names})
    assert len({(entry.name[:6], entry.split) for entry in load(tmp_path, group_by="folder").entries}) == 10


def test_a_partial_split_is_refused_filled_or_replaced(tmp_path):
    folder_of(tmp_path, 40, split=lambda n: "test" if n < 10 else "train")
    with pytest.raises(SdrsicError, match=r"No image is in the val split.*--split fill"):
        splits(tmp_path)
    filled = splits(tmp_path, split="fill")
    assert [n for n in range(40) if filled[n] == "test"] == list(range(10))
    assert 2 <= Counter(filled.values())["val"] <= 4
    assert Counter(splits(tmp_path, split="new").values())["test"] <= 5


@pytest.mark.parametrize(
    ("count", "columns", "options", "message"),
    [
        (3, {}, {}, "Add images"),
        (20, {"city": lambda n: n % 2}, {"group_by": "city"}, "2 groups are too few"),
        (20, {}, {"group_by": "city"}, "no column 'city'"),
        (20, {"city": str, "split": lambda n: "train"}, {"group_by": "city"}, "has a split already"),
    ],
)
def test_a_split_that_cannot_be_made_is_refused(tmp_path, count, columns, options, message):
    with pytest.raises(SdrsicError, match=message):
        splits(folder_of(tmp_path, count, **columns), **options)
