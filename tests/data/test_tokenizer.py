import os
from pathlib import Path

import pytest
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from sdrsic.data.annotations import read_annotations
from sdrsic.data.tokenizer import tokenize, without_brackets
from sdrsic.metrics.meteor import has_java

CASES = {
    "There is a piece of farmland .": "there is a piece of farmland",
    "Plants on the ground. .": "plants on the ground",
    "A  T-junction,with blue-green water!": "a t-junction with blue-green water",
    "there's a bird\u2019s nest; it isn't big": "there 's a bird 's nest it is n't big",
    '"Two" cars (red) cannot park...': "two cars -lrb- red -rrb- can not park",
    "1,000 boats, 3.5 km off the U.S. coast": "1,000 boats 3.5 km off the u.s. coast",
    "roads/paths & trees -- 50% green": "roads/paths & trees 50 % green",
    "the planes' hangar: a café": "the planes hangar a café",
    " .": "",
}
needs_java = pytest.mark.skipif(not has_java(), reason="the PTB tokenizer needs Java")


def by_java(texts):
    return [tokens[0] for tokens in PTBTokenizer().tokenize(dict(enumerate([{"caption": t}] for t in texts))).values()]


@pytest.mark.parametrize(("text", "tokens"), CASES.items())
def test_tokens(text, tokens):
    assert tokenize(text) == tokens
    assert tokenize(tokens) == tokens


@needs_java
def test_the_cases_are_what_java_gives():
    assert by_java(CASES) == list(CASES.values())


@needs_java
@pytest.mark.skipif("SDRSIC_TEST_ANNOTATIONS" not in os.environ, reason="SDRSIC_TEST_ANNOTATIONS names no dataset")
def test_real_captions_are_tokenized_as_by_java():
    entries = read_annotations(Path(os.environ["SDRSIC_TEST_ANNOTATIONS"]))
    texts = sorted({text for entry in entries for text in entry.captions})
    differing = [text for text, tokens in zip(texts, by_java(texts), strict=True) if tokenize(text) != tokens]
    assert len(differing) <= len(texts) / 5000, differing


def test_what_breaks_pycocoevalcap_does_not_get_through():
    assert tokenize("a\rb\nc\u2028d|||e\0") == "a b c d | | | e"


def test_training_captions_have_no_brackets():
    assert without_brackets(tokenize("two (red) cars")) == "two red cars"
