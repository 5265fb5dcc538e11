"""The scores' names, titles and directions. Training imports none of this, so adding a score retrains no model."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import read_json
from sdrsic.runtime.own_code import read_own
from sdrsic.runtime.params import PARAMS
from sdrsic.runtime.progress import wording

SCORERS = Path("scorers")  # the workspace's folder of the user's own metrics


class ScoreInfo(NamedTuple):
    """What a table needs in order to show a score."""

    title: str
    lower_is_better: bool = False
    meaning: str = ""  # for the notes under a table. The scores that every paper reports have none

    @property
    def sign(self) -> int:
        """Multiply a score or a difference by this, and higher is better."""
        return -1 if self.lower_is_better else 1


BUILT_IN = {
    "bleu1": ScoreInfo("BLEU-1"),
    "bleu2": ScoreInfo("BLEU-2"),
    "bleu3": ScoreInfo("BLEU-3"),
    "bleu4": ScoreInfo("BLEU-4"),
    "meteor": ScoreInfo("METEOR"),
    "rouge_l": ScoreInfo("ROUGE-L"),
    "cider": ScoreInfo("CIDEr"),
    "semantic": ScoreInfo("Semantic", False, "How close the captions are to their references in meaning, up to 100."),
    "hallucinated": ScoreInfo(
        "Hallucinated",
        True,
        "The percentage of the things named that the image's tags lack, or its references if there are no tags. "
        "References leave out much that is there, so against them many true things count too.",
    ),
    "missed": ScoreInfo(
        "Missed",
        True,
        "The percentage of the things in the image's tags, or in its references if there are no tags, that the "
        "caption does not name.",
    ),
    "image_text": ScoreInfo(
        "Image-text",
        False,
        "The cosine ×100 between a caption and its image. One encoder, the first of the grid, judges every model.",
    ),
}
TITLES = {name: info.title for name, info in BUILT_IN.items()}
STANDARD = ("bleu1", "bleu2", "bleu3", "bleu4", "meteor", "rouge_l", "cider")
TEXT_ONLY = (*STANDARD, "semantic")  # these compare a caption with its references, and know nothing of the image
DIAGNOSTIC_TITLES = {"distinct": "Distinct", "copied": "Copied", "broken": "Broken"}
TOPIC_TITLES = {"topic_consistency": "Consistency", "topic_f1": "Topic F1", "one_recall": "One-recall"}
TAKEN = {*BUILT_IN, *DIAGNOSTIC_TITLES, *TOPIC_TITLES, "bleu"}  # BLEU's statistics are stored under the last
NO_JAVA = wording("METEOR needs Java: install it (`apt install default-jre-headless` or `brew install openjdk`)")


def parse_metrics(names: object, root: Path = Path(), where: str = f"{PARAMS}: metrics") -> list[str]:
    """Check a list of metrics without running any of the user's code, and return it in the order of a table."""
    known = f"some of {', '.join(BUILT_IN)}, or the NAME of a file {SCORERS}/NAME.py"
    if not isinstance(names, list) or not names or not all(isinstance(name, str) for name in names):
        raise SdrsicError(f"{where} is {names!r}: it should list {known}.")
    for name in names:
        if (own := read_own(root / SCORERS, name)) and name in TAKEN:
            raise SdrsicError(f"{SCORERS}/{name}.py has the name of a built-in score. Rename it.")
        if not own and name not in BUILT_IN:
            raise SdrsicError(f"{where} has {name!r}: it should list {known}.")
    return in_order(names)


def in_order(names: Iterable[str]) -> list[str]:
    """Put the built-in scores first, in their usual order, and then the user's own as they are given."""
    given = list(names)
    return [name for name in dict.fromkeys([*BUILT_IN, *given]) if name in given]


def stored_info(score_files: Iterable[Path]) -> dict[str, ScoreInfo]:
    """Describe the built-in scores, and the user's own that these files of metrics/scores hold. No user's code runs."""
    own = {name: info for path in score_files for name, info in read_json(path).get("own", {}).items()}
    return BUILT_IN | {name: ScoreInfo(**info) for name, info in own.items()}
