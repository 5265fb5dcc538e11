"""Habits of a model's captions that its scores hide."""

from collections.abc import Collection, Iterable, Sequence

from sdrsic.metrics.base import DECIMALS

ARTICLES = ("a", "an", "the", "its", "some", "many", "several")
LINKS = ("and", "or", "is", "are", "of", "with", "in", "on", "at", "to", "by", "for", "from", "near", "next", "between")
DANGLING = frozenset(ARTICLES + LINKS)


def diagnose(captions: Sequence[str], training: Collection[str]) -> dict[str, float]:
    """Return the percentage of captions that are distinct, copied from the ``training`` captions, or broken off.

    Each is a way to raise a score without describing better: CIDEr rewards an ending such as "a harbor with a", since
    it starts a common n-gram.
    """
    counts = {
        "distinct": len(set(captions)),
        "copied": sum(caption in training for caption in captions),
        "broken": sum(map(EndingChecker(training).is_broken, captions)),
    }
    return {name: round(100 * count / len(captions), DECIMALS) for name, count in counts.items()}


class EndingChecker:
    """A dangling word may end a caption if the last two words end one in training, as "passed by" does in Sydney's."""

    def __init__(self, training: Iterable[str]) -> None:
        self._known = {_last_two(caption) for caption in training}

    def is_broken(self, caption: str) -> bool:
        return caption.rpartition(" ")[2] in DANGLING and _last_two(caption) not in self._known


def _last_two(caption: str) -> tuple[str, ...]:
    return tuple(caption.split()[-2:])
