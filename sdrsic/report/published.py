"""Published scores on the official test splits, from assets/published.csv, and where each comes from."""

from pathlib import Path
from typing import NamedTuple

from sdrsic.report.inputs import read_rows

ASSETS = Path(__file__).with_name("assets")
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
    found = []
    for row in read_rows(ASSETS / "published.csv"):
        if row.pop("dataset") == dataset.lower():
            about = row.pop("source"), row.pop("model"), row.pop("encoder")
            found.append(Published(*about, {metric: float(value) for metric, value in row.items() if value}))
    return found


def cite(dataset: str, source: str) -> str:
    return SOURCES[source].format(*PAPER_TABLES.get(dataset.lower(), ()))


def same_encoder(theirs: str, ours: str) -> bool:
    """The paper's InceptionV3 is torchvision's inception_v3."""
    return theirs.lower() == ours.lower().replace("_", "")
