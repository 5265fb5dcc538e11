"""Habits that raise a score without describing better. Each is a percentage of the captions."""

from collections.abc import Collection, Sequence

from sdrsic.text.endings import Endings


def habits(captions: Sequence[str], training: Collection[str]) -> dict[str, float]:
    """``training`` is the set of the training split's captions. All text must be tokenized."""
    counts = {
        "distinct": len(set(captions)),
        "copied": sum(caption in training for caption in captions),
        "broken": sum(map(Endings(training).is_broken, captions)),
    }
    return {name: round(100 * count / len(captions), 2) for name, count in counts.items()}
