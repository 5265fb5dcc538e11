"""Flickr8k, Flickr30k, COCO and UCM, in files shaped like the published ones."""

import json

import pytest

from sdrsic.data.captions.annotations import read_annotations
from sdrsic.runtime.errors import SdrsicError
from tests.data.folders import load, picture, write

SPLITS = {"1.jpg": "train", "2.jpg": "val", "3.jpg": "val", "4.jpg": "test"}
CAPTIONS = ['A café , with a sign saying "open" .', "A #2 bus | tram"]
ROWS = [(name, number, caption) for name in SPLITS for number, caption in enumerate(CAPTIONS)]
TOKENS = "".join(f"{name}#{number}\t{caption}\n" for name, number, caption in ROWS)
BARS = "image_name| comment_number| comment\n" + "".join(f"{n}| {i}| {c}\n" for n, i, c in ROWS)
KAGGLE = "image,caption\n" + "".join('{},"{}"\n'.format(n, c.replace('"', '""')) for n, _, c in ROWS)
LISTS = {"train.txt": "1\n", "val.txt": "2\n3\n", "test.txt": "4\n"}


def read(folder):
    return {entry.name: (entry.split, entry.captions) for entry in load(folder).entries}


def images(folder):
    return {f"{folder}/{name}": picture(number) for number, name in enumerate(SPLITS)}


def karpathy(dataset, entries):
    return json.dumps({"dataset": dataset, "images": entries})


EXPECTED = {name: (split, CAPTIONS) for name, split in SPLITS.items()}


def test_flickr8k_leaves_out_what_no_split_lists(tmp_path):
    text = {
        "Flickr8k.token.txt": TOKENS + "9.jpg.1#0\tNo image .\n",
        "Flickr8k.lemma.txt": TOKENS.replace("saying", "say"),
        "ExpertAnnotations.txt": "1.jpg\t2.jpg#1\t1\t1\t2\n",
        "Flickr_8k.trainImages.txt": "1.jpg\n",
        "Flickr_8k.devImages.txt": "2.jpg\n3.jpg\n",
        "Flickr_8k.testImages.txt": "4.jpg\n",
    }
    write(tmp_path / "Flickr8k_text", text)
    assert read(write(tmp_path, images("Flicker8k_Dataset") | images("__MACOSX/Flicker8k_Dataset"))) == EXPECTED
    assert [str(problem) for problem in load(tmp_path).problems] == [
        "1 image is in no split's list, and left out: 9.jpg.1"
    ]


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("results_20130124.token", TOKENS),
        ("results.csv", BARS.replace("4.jpg| 0| ", "4.jpg| 0   ")),
        ("results.csv", BARS.replace("| 0| ", "|0|").replace("| comment", "|comment")),
        ("captions.txt", KAGGLE),
        ("captions.txt", "image,caption\n" + "".join(f"{n},{c}\n" for n, _, c in ROWS)),
    ],
)
def test_every_flickr_caption_file_reads_alike(tmp_path, name, text, saved):
    assert read(write(tmp_path, {name: saved(text)} | LISTS | images("images"))) == EXPECTED
    assert [entry.captions for entry in read_annotations(tmp_path / name)] == [CAPTIONS] * 4


def test_flickr30k_takes_its_splits_from_karpathys_file(tmp_path):
    write(tmp_path, {"results.csv": BARS} | images("flickr30k_images"))
    entries = [{"filename": n, "split": s, "sentences": [{"raw": c} for c in CAPTIONS]} for n, s in SPLITS.items()]
    assert read(write(tmp_path, {"dataset_flickr30k.json": karpathy("flickr30k", entries)})) == EXPECTED


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.token": TOKENS + "5.jpg A caption\n"}, "line 9 should be IMAGE#N"),
        ({"test.txt": "4\n7\n"}, r"test\.txt lists '7', which has no caption"),
        ({"val.txt": "1\n"}, "which is in the train split too"),
    ],
)
def test_bad_flickr_files_are_refused(tmp_path, files, message):
    with pytest.raises(SdrsicError, match=message):
        read(write(tmp_path, {"a.token": TOKENS} | LISTS | images("images") | files))


@pytest.mark.parametrize("path", ["val2014/COCO_val2014_{:012}.jpg", "train2017/{:012}.jpg"])
def test_coco_has_karpathys_splits_and_five_references(tmp_path, path):
    own = json.dumps({"annotations": [{"image_id": 1, "caption": "A cat."}]})
    files = {f"annotations/captions_{split}2014.json": own for split in ("train", "val")}
    write(
        tmp_path,
        files | {"annotations/instances_val2014.json": "not read"} | {path.format(n): picture(n) for n in range(4)},
    )

    sentences = [{"raw": f"Caption {number}"} for number in range(7)]
    entries = [
        {
            "filepath": "val2014",
            "filename": f"COCO_val2014_{n:012}.jpg",
            "cocoid": n,
            "split": s,
            "sentences": sentences,
        }
        for n, s in enumerate(["restval", "val", "val", "test"])
    ]
    found = load(write(tmp_path, {"dataset_coco.json": karpathy("coco", entries)}))
    assert [(entry.split, len(entry.captions)) for entry in found.entries] == [(split, 5) for split in SPLITS.values()]
    assert list(found.paths.values()) == [path.format(n) for n in range(4)]
    assert len(read(write(tmp_path, {"dataset_coco.json": karpathy("mine", entries)})).popitem()[1][1]) == 7


def test_ucm_finds_its_images_in_uc_merceds_class_folders(tmp_path):
    paths = {
        "1.tif": "agricultural/agricultural00.tif",
        "100.tif": "agricultural/agricultural99.tif",
        "101.tif": "airplane/airplane00.tif",
        "2100.tif": "tenniscourt/tenniscourt99.tif",
    }
    entries = [{"filename": name, "sentences": [{"raw": "Land ."}]} for name in paths]
    files = {f"UCMerced_LandUse/Images/{path}": picture(number) for number, path in enumerate(paths.values())}
    found = load(write(tmp_path, files | {"dataset.json": karpathy("UCM", entries)}))
    assert found.paths == {name: f"UCMerced_LandUse/Images/{path}" for name, path in paths.items()}
