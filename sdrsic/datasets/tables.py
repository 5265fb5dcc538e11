"""The files that ingestion and tokenizing write. They are kept apart so that an edit reruns only what it affects."""

from pathlib import Path

from sdrsic.core.files import read_versioned, write_json
from sdrsic.text.vocabulary import Vocabulary

FORMAT = 1
SPLITS = ("train", "val", "test")
HELD_OUT = ("val", "test")

Captions = dict[str, list[str]]  # image name -> its captions
Splits = dict[str, dict[str, int | str]]  # split -> image name -> its `image_id` in COCO results


def splits_in(predictions: Path) -> list[str]:
    """The splits that a folder of predictions has. Outside ones may lack the validation split."""
    return [split for split in HELD_OUT if split == "test" or (predictions / f"{split}.json").exists()]


def write_captions(path: Path, captions: Captions) -> None:
    write_json(path, {"format": FORMAT, "captions": captions}, indent=0)


def read_captions(path: Path) -> Captions:
    return dict(read_versioned(path, FORMAT)["captions"])


def write_splits(path: Path, splits: Splits) -> None:
    write_json(path, {"format": FORMAT, "splits": splits}, indent=0)


def read_splits(path: Path) -> Splits:
    return dict(read_versioned(path, FORMAT)["splits"])


def write_vocabulary(path: Path, vocabulary: Vocabulary) -> None:
    write_json(path, {"format": FORMAT, "words": vocabulary.words}, indent=0)


def read_vocabulary(path: Path) -> Vocabulary:
    return Vocabulary(read_versioned(path, FORMAT)["words"])
