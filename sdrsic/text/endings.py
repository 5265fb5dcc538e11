"""Captions that stop in mid-phrase, as in "a harbor with a". CIDEr rewards them, since they start a common n-gram."""

from collections.abc import Iterable

ARTICLES = ("a", "an", "the", "its", "some", "many", "several")
LINKS = ("and", "or", "is", "are", "of", "with", "in", "on", "at", "to", "by", "for", "from", "near", "next", "between")
DANGLING = frozenset(ARTICLES + LINKS)


class Endings:
    """A dangling word may end a caption if the last two words end one in training, as "passed by" does in Sydney's."""

    def __init__(self, training: Iterable[str]) -> None:
        self._known = {_last_two(caption) for caption in training}

    def is_broken(self, caption: str) -> bool:
        return caption.rpartition(" ")[2] in DANGLING and _last_two(caption) not in self._known


def _last_two(caption: str) -> tuple[str, ...]:
    return tuple(caption.split()[-2:])
