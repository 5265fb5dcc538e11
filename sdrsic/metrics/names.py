"""The names and titles of the scores. Training imports none of this, so adding a score retrains no model."""

from collections.abc import Collection

from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.params import PARAMS
from sdrsic.runtime.progress import wording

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
DIAGNOSTIC_TITLES = {"distinct": "Distinct", "copied": "Copied", "broken": "Broken"}
TOPIC_TITLES = {"topic_consistency": "Consistency", "topic_f1": "Topic F1", "one_recall": "One-recall"}
NO_JAVA = wording("METEOR needs Java: install it (`apt install default-jre-headless` or `brew install openjdk`)")


def parse_metrics(names: object) -> Collection[str]:
    """Check and return the ``metrics`` of params.yaml."""
    if not isinstance(names, list) or not names or not all(str(name) in TITLES for name in names):
        raise SdrsicError(f"{PARAMS}: metrics is {names!r}: it should list some of {', '.join(TITLES)}.")
    return names
