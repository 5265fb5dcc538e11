"""The one tokenizer for training and scoring: spaCy's, with the Penn Treebank rules that pycocoevalcap applies."""

import re
import unicodedata
from collections import Counter
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from pydantic import Field

from sdrsic.formats.dataset import HELD_OUT, read_captions, read_splits, write_captions, write_vocabulary
from sdrsic.formats.vocabulary import SPECIALS, Vocabulary
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.params import Settings

# pycocoevalcap removes punctuation, but keeps brackets under these names.
BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
PUNCTUATION = re.compile(r"""['"`.,:;?!-]+""")
PLAIN = str.maketrans(
    dict.fromkeys("\u2018\u2019", "'")
    | dict.fromkeys("\u201c\u201d\u00ab\u00bb", '"')
    | dict.fromkeys("\u2013\u2014\u2026`", " ")
    | dict.fromkeys(map(chr, [*range(32), 127]), " ")
    | dict.fromkeys("\u00ad\u200b\ufeff", "")
)
ABBREVIATIONS = ("mr.", "mrs.", "ms.", "dr.", "st.", "mt.", "jr.", "ave.", "rd.", "ft.", "etc.", "vs.", "inc.")
CLITIC = r"(?:'(?:s|re|ve|ll|d|m)|n't)"
SEPARATE = r"""[][(){}<>"!?;|=*+%$#&@~^\\]"""


@cache
def _spacy_tokenizer() -> Any:
    import spacy
    from spacy.util import compile_infix_regex, compile_prefix_regex, compile_suffix_regex

    tokenizer: Any = spacy.blank("en").tokenizer
    whole = [*ABBREVIATIONS, *BRACKETS.values(), "'s", "'re", "'ve", "'ll", "'d", "'m", "n't"]
    tokenizer.rules = {word: [{"ORTH": word}] for word in whole} | {"cannot": [{"ORTH": "can"}, {"ORTH": "not"}]}
    tokenizer.url_match = None
    tokenizer.token_match = re.compile(r"(?:[a-z]\.){2,}$|-?\.?\d+(?:[.,:]\d+)*$").match  # u.s., 1,000, -3.5
    tokenizer.prefix_search = compile_prefix_regex([SEPARATE, "[-'.,:/_]"]).search
    tokenizer.suffix_search = compile_suffix_regex([SEPARATE, "[-'.,:/_]", rf"(?<=\w){CLITIC}"]).search
    tokenizer.infix_finditer = compile_infix_regex(
        [SEPARATE, r"\.\.+|--+", r"(?<!\d)[,:]|[,:](?!\d)", r"(?<=[a-z])\.(?=\d)|(?<=\d)\.(?=[a-z])"]
    ).finditer
    return tokenizer


@lru_cache(maxsize=1 << 17)
def _split(chunk: str) -> tuple[str, ...]:
    tokens = (token.text for token in _spacy_tokenizer()(chunk))
    return tuple(BRACKETS.get(token, token) for token in tokens if not PUNCTUATION.fullmatch(token))


def tokenize(text: str) -> str:
    """Lower-case words, joined by single spaces, without punctuation. Tokenizing twice changes nothing."""
    chunks = unicodedata.normalize("NFC", text.encode(errors="ignore").decode()).translate(PLAIN).lower().split()
    return " ".join(word for chunk in chunks for word in _split(chunk))


def without_brackets(caption: str) -> str:
    """A tokenized caption fit to learn from: no model should write ``-lrb-``."""
    return " ".join(word for word in caption.split() if word not in BRACKETS.values())


class VocabularySettings(Settings):
    min_count: int = Field(default=1, ge=1)


def tokenize_dataset(ingested: Path, out: Path, settings: VocabularySettings) -> Vocabulary:
    """Write one file of tokenized captions per split, and the training split's vocabulary."""
    raw, splits = read_captions(ingested / "captions.json"), read_splits(ingested / "splits.json")
    for split in HELD_OUT:  # references stay as pycocoevalcap would see them, even the empty ones
        write_captions(out / f"{split}.json", {name: list(map(tokenize, raw[name])) for name in splits[split]})

    train = {
        name: [caption for text in raw[name] if (caption := without_brackets(tokenize(text)))]
        for name in splits["train"]
    }
    counts = Counter(word for captions in train.values() for caption in captions for word in caption.split())
    vocabulary = Vocabulary.from_counts(counts, settings.min_count)
    if len(vocabulary) == len(SPECIALS):
        raise SdrsicError(f"No training word occurs {settings.min_count} times. Lower vocabulary.min_count.")
    write_captions(out / "train.json", train)
    write_vocabulary(out / "vocabulary.json", vocabulary)
    return vocabulary
