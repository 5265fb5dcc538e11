import os
import random
import subprocess
from pathlib import Path

import pytest
from pycocoevalcap.tokenizer import ptbtokenizer

from sdrsic.data.captions.annotations import read_annotations
from sdrsic.data.tokenizer import tokenize, without_marks
from sdrsic.formats.vocabulary import SPECIALS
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
    "<s>a <UNK> near<unk>, 3 < 4</s>": "<s> a <unk> near <unk> 3 < 4 </s>",
    "at 0.5m/pixel, 30cm/px or 2.5-metre cells": "at 0.5 m/pixel 30cm/px or 2.5-metre cells",
    "45°N, 3km², 8 m³/s of CO₂": "45 ° n 3km ² 8 m ³ / s of co ₂",
    "an R&D park, a b&b, Q&amp;A": "an r&d park a b & b q&a",
    "½ of 1 1/2 lanes, 3×4, ±2, €5": "1/2 of 1\u00a01/2 lanes 3 × 4 ± 2 $ 5",
    "St. Mary's, No. 5 Elm Rd., no. approx. etc.": "st. mary 's no. 5 elm rd. no approx etc.",
    "roofs.Trees at 10 o'clock in the '90s!!": "roofs.trees at 10 o'clock in the '90s !!",
    "a lake \U0001f600 \u2014 \u201cblue\u201d\u2026": "a lake blue",
    " .": "",
}
WORDS = (
    "a A the The There It two some is are of near road Roads trees runway harbour grey T L U café Zürich São река "
    "cannot gonna isn't don\u2019t it's planes' o'clock I'm they're U.S. e.g. i.e. a.m. etc. vs. St. Mt. Ave. approx. "
    "sq. ft. No. fig. R&D AT&T b&b A320 I-95 B02 4x4 3D 2nd 1990s and/or w/ <unk> <UNK> <start> </s> <pad> [UNK] "
    "[CLS] <|endoftext|> <loc_12> <br/> &amp; &quot; #tag tile_07.jpg www.example.org https://example.org/a?b=1"
)
UNITS = [
    "",
    "",
    "m",
    " m",
    "km²",
    " m³",
    "m/pixel",
    " cm/px",
    "km/h",
    "%",
    "°",
    "°N",
    "° C",
    "'",
    '"',
    "-lane",
    "x",
    "+",
]
SIGNS = ["", "", "", "", "-", "+", "~", "±", "$", "£", "€", "#", "<", ">", "≈"]
GAPS = [" "] * 25 + [", ", ". ", " . ", " , ", "; ", ": ", "! ", "? ", " - ", " -- ", " & ", "... ", "  ", "\t", " × "]
GAPS += ["-", "-", "/", ",", ".", "_", "\u2013", "\u2014", "\u2026", "'s ", " = ", " | "]
PAIRS = ["{}"] * 25 + ["({})", "[{}]", "{{{}}}", '"{}"', "'{}'", "\u201c{}\u201d", "\u2018{}\u2019", "**{}**"]
needs_java = pytest.mark.skipif(not has_java(), reason="the PTB tokenizer needs Java")


def by_java(texts):
    """As pycocoevalcap calls it, but without a file in its folder, and with a word between captions.

    Otherwise the start of one caption decides how the end of the one before it is read.
    """
    jar = Path(ptbtokenizer.__file__).with_name(ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR)
    command = ["java", "-cp", jar, "edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]
    given = "".join(f"{text}\nnext\n" for text in texts)
    lines = subprocess.run(command, input=given, capture_output=True, encoding="utf-8", check=True).stdout.split("\n")
    return [
        " ".join(w for w in line.rstrip().split(" ") if w not in ptbtokenizer.PUNCTUATIONS) for line in lines[:-1:2]
    ]


def differences(texts):
    return {text: tokens for text, tokens in zip(texts, by_java(texts), strict=True) if tokenize(text) != tokens}


def made_up_caption(rng):
    def piece():
        whole = rng.randrange(10 ** rng.randint(1, 4))
        number = rng.choice([f"{whole}", f"{whole:,}", f"{whole / 10}", f"{whole}/4", f"{whole}:30"])
        measure = rng.choice(SIGNS) + number + rng.choice(UNITS)
        return rng.choice(PAIRS).format(measure if rng.random() < 0.2 else rng.choice(WORDS.split()))

    words = "".join(piece() + rng.choice(GAPS) for _ in range(rng.randrange(9)))
    return words + piece() + rng.choice(["", ".", " .", "!", "?!", "..."])


@pytest.mark.parametrize(("text", "tokens"), CASES.items())
def test_tokens(text, tokens):
    assert tokenize(text) == tokens


@needs_java
def test_the_cases_and_made_up_captions_are_tokenized_as_by_java():
    rng = random.Random(0)
    assert differences([*CASES, *(made_up_caption(rng) for _ in range(3000))]) == {}


@needs_java
@pytest.mark.skipif("SDRSIC_TEST_ANNOTATIONS" not in os.environ, reason="SDRSIC_TEST_ANNOTATIONS names no dataset")
def test_real_captions_are_tokenized_as_by_java():
    entries = read_annotations(Path(os.environ["SDRSIC_TEST_ANNOTATIONS"]))
    assert differences(sorted({" ".join(text.splitlines()) for entry in entries for text in entry.captions})) == {}


def test_what_breaks_pycocoevalcap_does_not_get_through():
    assert tokenize("a\rb\nc\u2028d|||e\0\ud800") == "a b c d | | | e"


def test_accents_are_composed_and_every_script_is_kept():
    assert tokenize("Cafe\u0301 सड़क \U00020bb7") == "café सड़क \U00020bb7"


def test_training_captions_have_no_brackets_and_no_special_tokens():
    assert without_marks(tokenize("two (red) cars")) == "two red cars"
    for special in SPECIALS:
        assert without_marks(tokenize(f"{special}two {special.upper()} cars{special}.")) == "two cars"
