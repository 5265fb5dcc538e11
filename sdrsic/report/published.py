"""The scores that papers report on the official test splits, which assets/published.csv lists."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from sdrsic.report.results import read_csv
from sdrsic.report.standalone import ASSETS

TEST_IMAGES = {"sydney": 58, "ucm": 210, "rsicd": 1093, "flickr8k": 1000, "flickr30k": 1000}  # in the official splits
PAPER_TABLES = {"sydney": ("II", "V"), "ucm": ("III", "VI"), "rsicd": ("IV", "VII")}  # of encoders, and of methods
SOURCES = {
    "methods": "Sumbul, Nayak and Demir 2021, Table {1}: NIC and SD-RSIC with the best encoder",
    "encoders": "Sumbul, Nayak and Demir 2021, Table {0}",
    "rerun": "A public rerun of those authors' code (memento0ageru1/SD-RSIC on GitHub)",
    "later": "Later vision-language models: the SkyEyeGPT paper's table, and RS-LLaVA at second hand",
    "topics": "Zhou, Mao and Wang 2017, Tables 1 and 2, with VGG",
}
SCORING = (
    "Published rows were not all scored as ours are. The rerun of SD-RSIC's code compares lower-case captions with "
    "capitalised references, which probably explains the paper's low UCM and Sydney figures, so beating them proves "
    "little. Its row under standard scoring is the fair one. SkyEyeGPT's high BLEU beside low CIDEr suggests another "
    "scorer. All of them apply only to the official test split."
)


class Published(NamedTuple):
    source: str
    model: str
    encoder: str
    scores: dict[str, float]


def published(dataset: str) -> list[Published]:
    """Return the published scores on the dataset that has this name."""
    found = []
    for row in read_csv(ASSETS / "published.csv"):
        if row.pop("dataset") == dataset.lower():
            about = row.pop("source"), row.pop("model"), row.pop("encoder")
            found.append(Published(*about, {metric: float(value) for metric, value in row.items() if value}))
    return found


def why_unofficial(dataset: str, audit: Mapping[str, Any]) -> str:
    """Say why a dataset's split cannot be the official one of that name. The text is empty if it can be."""
    if audit["split_seed"] is not None:
        return "sdrsic drew all or part of this one"
    images = audit["splits"]["test"]
    official = TEST_IMAGES.get(dataset.lower(), images)
    return f"that has {official:,} test images where this one has {images:,}" if images != official else ""


def cite(dataset: str, source: str) -> str:
    return SOURCES[source].format(*PAPER_TABLES.get(dataset.lower(), ()))


def same_encoder(theirs: str, ours: str) -> bool:
    """Tell whether a paper's name for an encoder means torchvision's, as InceptionV3 means inception_v3."""
    return theirs.lower() == ours.lower().replace("_", "")
