"""Captions that stop in mid-phrase, as in "a harbor with a". CIDEr rewards them, since they start a common n-gram."""

ARTICLES = ("a", "an", "the", "its", "some", "many", "several")
LINKS = ("and", "or", "is", "are", "of", "with", "in", "on", "at", "to", "by", "for", "from", "near", "next", "between")
DANGLING = frozenset(ARTICLES + LINKS)


def is_broken(caption: str) -> bool:
    return caption.rpartition(" ")[2] in DANGLING
