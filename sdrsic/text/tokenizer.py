"""The one tokenizer for training and scoring: spaCy's, with the Penn Treebank rules that pycocoevalcap applies."""

import re
import unicodedata
from functools import cache, lru_cache
from typing import Any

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
