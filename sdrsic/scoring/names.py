"""The caption metrics by name."""

from collections.abc import Collection

from sdrsic.core.errors import SdrsicError
from sdrsic.core.params import PARAMS

TITLES = {
    "bleu1": "BLEU-1",
    "bleu2": "BLEU-2",
    "bleu3": "BLEU-3",
    "bleu4": "BLEU-4",
    "meteor": "METEOR",
    "rouge_l": "ROUGE-L",
    "cider": "CIDEr",
    "semantic": "Semantic",
}
STANDARD = tuple(name for name in TITLES if name != "semantic")  # that one needs a model, so it must be asked for
HABIT_TITLES = {"distinct": "Distinct", "copied": "Copied", "broken": "Broken"}
TOPIC_TITLES = {"topic_consistency": "Consistency", "topic_f1": "Topic F1", "one_recall": "One-recall"}
NO_JAVA = "METEOR needs Java: install it (`apt install default-jre-headless` or `brew install openjdk`)"


def parse_metrics(names: object) -> Collection[str]:
    if not isinstance(names, list) or not names or not all(str(name) in TITLES for name in names):
        raise SdrsicError(f"{PARAMS}: metrics is {names!r}: it should list some of {', '.join(TITLES)}.")
    return names
