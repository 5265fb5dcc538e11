import json
import os
import shutil

import pytest

from sdrsic.data.captions.annotations import read_annotations
from sdrsic.data.dataset import DatasetSettings
from sdrsic.data.ingest import ingest
from sdrsic.data.tokenizer import VocabularySettings, tokenize_dataset
from sdrsic.formats.dataset import read_by_image, read_captions
from sdrsic.runtime.errors import SdrsicError
from tests.data.folders import delimited, write


@pytest.fixture
def folder(dataset, tmp_path):
    return shutil.copytree(dataset, tmp_path / "raw")


def edit(folder, change, encoding="utf-8"):
    content = json.loads((folder / "dataset.json").read_bytes())
    change(content["images"])
    (folder / "dataset.json").write_text(json.dumps(content), encoding)


def test_demo_repeats_captions_as_the_real_sets_do(dataset):
    entries = read_annotations(dataset)
    assert {len(entry.captions) for entry in entries} == {5}
    assert {len(set(entry.captions)) for entry in entries} == {1, 2, 3}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_image_list_ignores_order_captions_splits_and_debris(folder, tmp_path, encoding):
    assert [len(names) for names in ingest(folder, tmp_path / "a").values()] == [40, 5, 5]
    edit(folder, lambda images: (images[0].update(split="Valid", sentences=[{"raw": "é"}]), images.reverse()), encoding)
    shutil.copytree(folder, folder / "__MACOSX")
    (folder / "notes.json").write_text("{}")
    assert ingest(folder, tmp_path / "b")["val"]["demo_0.png"] == 0
    assert (tmp_path / "a/images.csv").read_bytes() == (tmp_path / "b/images.csv").read_bytes()


def test_vocabulary_comes_from_the_raw_training_captions_alone(folder, tmp_path):
    def change(images):
        images[0]["sentences"] = [{"raw": "Meadow \ud83d.", "tokens": ["medow"]}, {"raw": " ."}]
        images[8]["sentences"] = images[9]["sentences"] = [{"raw": "heldout"}, {"raw": " ."}]

    edit(folder, change)
    ingest(folder, tmp_path)
    words = tokenize_dataset(tmp_path, tmp_path, VocabularySettings()).words
    assert {"meadow", "medow", "heldout"} & set(words) == {"meadow"}
    assert read_captions(tmp_path / "train.json")["demo_0.png"] == ["meadow"]
    assert read_captions(tmp_path / "test.json")["demo_9.png"] == ["heldout", ""]
    assert "meadow" not in tokenize_dataset(tmp_path, tmp_path, VocabularySettings(min_count=2)).words


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda images: images[3].update(filename="gone.png"), r"1 image is missing:\n  gone\.png"),
        (lambda images: images[3].update(filename="../outside.png"), "1 image is missing"),
        (lambda images: images[3].update(filename="demo_4.png"), r"lists demo_4\.png twice"),
        (lambda images: images[3].pop("filename"), r"images\[3\] has no `filename`"),
        (lambda images: images[3].update(split="holdout"), "has the split 'holdout'"),
        (lambda images: images[3].pop("split"), r"1 image has no split.*--split fill.*demo_3\.png"),
        (lambda images: images[3].update(sentences=["text"]), "needs `sentences`"),
        (lambda images: images[3].update(filename="a\x1b]0;x.png"), r"name 'a\\x1b\]0;x\.png'"),
        (lambda images: images[3].update(filename="imgs/DEMO_4.png"), "both stand for imgs/demo_4"),
        (lambda images: images[3].update(sentences=[{"raw": "a" * 5001}]), "5,001 characters, and the limit is 5,000"),
        (lambda images: images[3].update(sentences=[{"raw": "a"}] * 201), "201 captions, and the limit is 200"),
        (lambda images: [image.update(split="train") for image in images], "No image is in the val or test split"),
        (lambda images: [image.update(split="test") for image in images[9:]], "is one val image"),
    ],
)
def test_bad_annotations_are_refused_before_anything_is_written(folder, tmp_path, change, message):
    edit(folder, change)
    shutil.copy(folder / "imgs/demo_3.png", tmp_path / "outside.png")
    with pytest.raises(SdrsicError, match=message):
        ingest(folder, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda folder: (folder / "dataset.json").unlink(), "holds no annotations"),
        (lambda folder: (folder / "dataset.json").write_text('{"images": ['), "not valid JSON.*line 1"),
        (lambda folder: (folder / "newer.json").write_text("{,"), r"newer\.json is not valid JSON"),
        (lambda folder: os.truncate(folder / "dataset.json", 501 * 10**6), "holds 501 MB, and the limit"),
        (lambda folder: shutil.copy(folder / "dataset.json", folder / "copy.json"), "several annotation files"),
        (lambda folder: shutil.copytree(folder / "imgs", folder / "more"), r"could be imgs/demo_0\.png or more/"),
        (lambda folder: (folder / "pics").symlink_to((folder / "imgs").rename(folder.parent / "x")), "pics is a link"),
    ],
)
def test_bad_folders_are_refused(folder, tmp_path, change, message):
    change(folder)
    with pytest.raises(SdrsicError, match=message):
        ingest(folder, tmp_path / "out")


def test_bad_images_are_listed_together_and_skipped_on_request(folder, tmp_path, capsys):
    (folder / "imgs/demo_1.png").unlink()
    os.truncate(folder / "imgs/demo_2.png", 200)
    (folder / "imgs/demo_3.png").write_text("<html>Not found</html>")
    with pytest.raises(SdrsicError, match=r"(?s)missing:.*demo_1.*2 images cannot be read:.*demo_2.*demo_3.*--skip-"):
        ingest(folder, tmp_path / "out")
    assert len(ingest(folder, tmp_path / "out", DatasetSettings(skip_unreadable=True))["train"]) == 37
    assert "Skipping: 1 image is missing: demo_1.png" in capsys.readouterr().err
    for name in ("images.csv", "captions.json"):
        assert "demo_2.png" not in (tmp_path / "out" / name).read_text()
    assert str(tmp_path) not in (tmp_path / "out/audit.json").read_text()


def test_empty_captions_are_dropped_with_a_count(folder, tmp_path, capsys):
    def change(images):
        images[0]["sentences"] = [{"raw": text} for text in ("", " \n", None, "<start> a <UNK> field <end>")]
        images[1]["sentences"] = [{"raw": ""}, {"raw": " ."}]

    edit(folder, change)
    assert "demo_1.png" not in ingest(folder, tmp_path)["train"]
    assert read_captions(tmp_path / "captions.json")["demo_0.png"] == ["a field"]
    said = capsys.readouterr().err
    assert "4 empty captions are dropped" in said
    assert "1 image has no caption, and is left out: demo_1.png" in said


def test_an_image_whose_captions_have_only_marks_is_not_trained_on(folder, tmp_path, capsys):
    edit(folder, lambda images: images[0].update(sentences=[{"raw": "<img>"}]))
    ingest(folder, tmp_path)
    tokenize_dataset(tmp_path, tmp_path, VocabularySettings())
    train = read_captions(tmp_path / "train.json")
    assert len(train) == 39 and all(train.values()) and "only marks: demo_0.png." in capsys.readouterr().err


def test_a_weighed_file_replaces_the_tags_of_an_image_too(folder, tmp_path):
    write(folder, {"fixes.csv": delimited([("image", "caption", "tags"), ("demo_8.png", "a pond", "pond")])})
    ingest(folder, tmp_path, DatasetSettings(weigh={"fixes.csv": 3}))
    tokenize_dataset(tmp_path, tmp_path, VocabularySettings())
    assert read_captions(tmp_path / "train.json")["demo_8.png"] == ["a pond"]
    kept = [read_by_image(tmp_path / "train.json", key) for key in ("tags", "weights")]
    assert kept == [{"demo_8.png": ["pond"]}, {"demo_8.png": 3}]
