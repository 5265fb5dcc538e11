import json
import shutil

import pytest

from sdrsic.core.errors import SdrsicError
from sdrsic.datasets.annotations import read_annotations
from sdrsic.datasets.ingest import ingest
from sdrsic.datasets.tables import read_captions
from sdrsic.datasets.tokens import VocabularySettings, tokenize_dataset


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
        (lambda images: images[3].update(filename="gone.png"), r"lacks 1 of the 50 images.*gone\.png"),
        (lambda images: images[3].update(filename="../raw/imgs/demo_3.png"), "lacks 1 of"),
        (lambda images: images[3].update(filename="demo_4.png"), r"lists demo_4\.png twice"),
        (lambda images: images[3].pop("filename"), r"images\[3\] has no `filename`"),
        (lambda images: images[3].update(split="holdout"), "has the split 'holdout'"),
        (lambda images: images[3].pop("split"), r"no split is given for demo_3\.png"),
        (lambda images: images[3].update(sentences=["text"]), "needs `sentences`"),
        (lambda images: images[3].update(sentences=[{"raw": " ."}]), r"no caption is given for demo_3\.png"),
        (lambda images: [image.update(split="train") for image in images], "no image in the val split"),
        (lambda images: [image.update(split="test") for image in images[9:]], "has one val image"),
    ],
)
def test_bad_annotations_are_refused_before_anything_is_written(folder, tmp_path, change, message):
    edit(folder, change)
    with pytest.raises(SdrsicError, match=message):
        ingest(folder, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda folder: (folder / "dataset.json").unlink(), "holds no annotations"),
        (lambda folder: (folder / "dataset.json").write_text('{"images": ['), "not valid JSON.*line 1"),
        (lambda folder: (folder / "newer.json").write_text("{,"), r"newer\.json is not valid JSON"),
        (lambda folder: shutil.copy(folder / "dataset.json", folder / "copy.json"), "several annotation files"),
        (lambda folder: shutil.copytree(folder / "imgs", folder / "more"), r"could be imgs/demo_0\.png or more/"),
        (lambda folder: (folder / "pics").symlink_to((folder / "imgs").rename(folder.parent / "x")), "pics is a link"),
    ],
)
def test_bad_folders_are_refused(folder, tmp_path, change, message):
    change(folder)
    with pytest.raises(SdrsicError, match=message):
        ingest(folder, tmp_path / "out")
