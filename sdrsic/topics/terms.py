"""What LDA sees of a caption: the lemmas of its content words."""

from collections.abc import Iterable
from functools import cache


@cache
def _english() -> tuple[set[str], dict[str, str]]:
    from spacy.lang.en.stop_words import STOP_WORDS
    from spacy.util import load_language_data, registry

    return STOP_WORDS, dict(load_language_data(registry.lookups.get("en")["lemma_lookup"]))


def term(word: str) -> str | None:
    """A tokenized word's lemma, or None for a stop word or a symbol."""
    stop_words, lemmas = _english()
    lemma = lemmas.get(word, word).lower()
    is_word = word[0].isalnum() and any(map(str.isalpha, word))
    return lemma if is_word and word not in stop_words else None


def terms(caption: str) -> list[str]:
    return [lemma for word in caption.split() if (lemma := term(word))]


def lexicon(words: Iterable[str]) -> dict[str, str]:
    """These words' terms, each under every word that stands for it. With this, inference does without spaCy."""
    own = {word: lemma for word in words if (lemma := term(word))}
    known = set(own.values())
    return own | {word: lemma for word in (*_english()[1], *known) if (lemma := term(word)) and lemma in known}
