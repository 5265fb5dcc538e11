"""Ways to raise a score without describing better: repeating a caption, copying one, or stopping in mid-phrase.

CIDEr rewards a broken ending such as "a harbor with a", since it starts a common n-gram. All text must be tokenized.
"""

from collections.abc import Collection, Iterable, Sequence

ARTICLES = ("a", "an", "the", "its", "some", "many", "several")
LINKS = ("and", "or", "is", "are", "of", "with", "in", "on", "at", "to", "by", "for", "from", "near", "next", "between")
DANGLING = frozenset(ARTICLES + LINKS)


def diagnose(captions: Sequence[str], training: Collection[str]) -> dict[str, float]:
    """The percentage of the captions that are distinct, copied from the set of ``training`` captions, or broken off."""
    counts = {
        "distinct": len(set(captions)),
        "copied": sum(caption in training for caption in captions),
        "broken": sum(map(EndingChecker(training).is_broken, captions)),
    }
    return {name: round(100 * count / len(captions), 2) for name, count in counts.items()}


class EndingChecker:
    """A dangling word may end a caption if the last two words end one in training, as "passed by" does in Sydney's."""

    def __init__(self, training: Iterable[str]) -> None:
        self._known = {_last_two(caption) for caption in training}

    def is_broken(self, caption: str) -> bool:
        return caption.rpartition(" ")[2] in DANGLING and _last_two(caption) not in self._known


def _last_two(caption: str) -> tuple[str, ...]:
    return tuple(caption.split()[-2:])
