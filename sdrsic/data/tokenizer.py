"""The one tokenizer for training and scoring. It gives the Penn Treebank tokens that pycocoevalcap gets from Java.

At each place in a caption, the rule that matches the most text makes the next token. It differs on purpose where that
program loses text: every line break is a space, accents are composed, and the letters of every script are kept.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from pathlib import Path

from pydantic import Field

from sdrsic.formats.dataset import HELD_OUT, read_by_image, read_captions, read_splits, write_captions, write_vocabulary
from sdrsic.formats.vocabulary import AT_COMMA, COMMA, SPECIALS, Vocabulary
from sdrsic.runtime.errors import SdrsicError, some
from sdrsic.runtime.params import Settings
from sdrsic.runtime.progress import say

# pycocoevalcap removes punctuation, but keeps brackets under these names.
BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
QUOTES = "\"'`\u2018\u2019\u201b\u201c\u201d\u2039\u203a\u00ab\u00bb"
PUNCTUATION = re.compile(rf"[{QUOTES}.,:;?!\u2010-\u2015\u2024-\u2027]|''|-{{1,4}}|&(?:quot|apos|nbsp|[mn]dash);")
RENAMED = {"&amp;": "&", "&lt;": "<", "&gt;": ">", "£": "#", "€": "$", "¤": "$", "¢": "cents", **BRACKETS}
RENAMED |= {"¼": "1/4", "½": "1/2", "¾": "3/4", "⅓": "1/3", "⅔": "2/3"}
INSIDE = str.maketrans({" ": "\u00a0", "(": BRACKETS["("], ")": BRACKETS[")"]})  # as written within a longer token
MARK = re.compile(r"-[lr][rsc]b-|</?\w+/?>")

# Abbreviations keep their full stop. Those that can end a sentence keep it even before a letter.
CLOSING = (
    "jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec|mon|tues?|wed|thu|thurs|fri|ala|ariz|calif|colo|conn|ct|dak|fla|ga|"
    "ind|kan|ky|md|mich|minn|mo|mont|neb|nev|okla|penn|tenn|va|vt|wisc?|wyo|inc|cos?|corp|pp?t[ye]s?|ltd|plc|bancorp|"
    r"bhd|assn|univ|intl|sys|tel|est|ext|sq|jr|sr|bros|(?:ed|ph)\.d|esq|etc|al|seq|bldg|blvd|rd|rt"
)
STATES = "Ark|Az|Del|Ill|La|Mass|Miss|Ore|Pa|Tex|Wash"  # without their capital they are words
TITLES = (
    "mrs?|ms|drs?|profs?|sens?|reps?|attys?|lt|col|gen|messrs|govs?|adm|rev|maj|sgt|cpl|pvt|capt|ste?|ave|pres|lieut|"
    "hon|brig|co?mdr|pfc|spc|supts?|det|mt|ft|adj|adv|assoc|ens|mlle|mme|msgr|sfc|vs|alex|wm|jos|cie|cf|treas|ph|dept|"
    "invt|elec|natl|m[ft]g"
)
NUMBERED = "ca|figs?|prop|nos?|art|pp|op"
OPENERS = (  # before these, a single letter's full stop ends a sentence
    "A|About|According|Additionally|After|An|As|At|But|Earlier|He|Her|Here|However|If|In|It|Last|Many|More|Now|Once|"
    "One|Other|Our|She|Since|So|Some|Such|That|The|Their|Then|There|These|They|This|We|What|When|While|Yet|You"
)

RAISED = "\u2070\u00b9\u00b2\u00b3\u2074-\u2079"
LOWERED = "\u2080-\u2089"
ACCENTS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0981-\u0dff\u0e31-\u0e4e"  # and vowel signs
LETTER = rf"(?:[^\W\d_{RAISED}{LOWERED}\u00bc-\u00be\u2150-\u218f\u2460-\u24ff{ACCENTS}]|[{ACCENTS}])"
ALPHANUMERIC = rf"(?:{LETTER}|\d)"
APOSTROPHE = "['\u2019]"
CLITIC = rf"{APOSTROPHE}(?i:[msd]|re|ve|ll)"
NOT = rf"[nN]{APOSTROPHE}[tT]"
ACRONYM = r"[A-Za-z](?:\.[A-Za-z])+"
WORD = rf"{LETTER}{ALPHANUMERIC}*(?:[.!?]{LETTER}{ALPHANUMERIC}*)*"
PART = rf"(?:[dDoOlL]{APOSTROPHE}{ALPHANUMERIC})?{ALPHANUMERIC}+"
COMPOUND = rf"{PART}(?:[-_\u2010\u2011]{PART})*"
MEASURE = rf"[A-Za-z0-9][A-Za-z0-9.,]*(?:-(?:{ACRONYM}\.|[A-Za-z0-9]+))+"
COMPANY = r"[A-Z]+(?:(?:&amp;|[+&])[A-Z]+)+"
SLASHED = r"[A-Za-z0-9]+(?:-[A-Za-z]+){0,2}"
NAME = r"[A-Za-z][A-Za-z0-9_:.-]*"
TAG = rf"""<(?:[!?][A-Za-z-][^>]*|{NAME}(?: +{NAME}(?: *= *(?:'[^']*'|"[^"]*"))?)* */?|/{NAME}) *>"""  # such as <unk>
URL_PATH = r'[^ "<>|()]+[^ "<>|.!?(){},-]'
JOINED = r"(?i:can(?=not)|gon(?=na)|wan(?=na)|got(?=ta)|lem(?=me)|gim(?=me))"

# A rule's `after` is text that must follow. It counts towards the length of the match, but is no part of the token.
RULES = tuple(
    re.compile(rule)
    for rule in (
        TAG,
        r"&(?:amp|lt|gt|quot|apos|nbsp|[mn]dash|#\d+);",
        rf"{JOINED}(?P<after>(?i:not|na|ta|me))",
        rf"{WORD}(?P<after>{CLITIC})",
        rf"[A-Za-z]*[A-MO-Za-mo-z](?P<after>{NOT})",
        WORD,
        rf"{APOSTROPHE}(?i:n{APOSTROPHE}|em|[2-9]0s|till?|cause|(?:n|\d\d)(?= ))|\u2019[nN]",
        rf"[lLdDjJ]{APOSTROPHE}|[yY]{APOSTROPHE}(?={LETTER})|(?i:c'mon|ol')",
        rf"[A-HJ-XZn]{APOSTROPHE}{LETTER}{{2,}}",
        rf"{LETTER}+[aeiouyAEIOUY]{APOSTROPHE}[aeiouA-Z]{LETTER}*",  # ma'am
        r"'[tT](?P<after>(?i:is|was))",
        r'(?i:https?)://[^ "<>|(){}]+[^ "<>|.!?(){},-]',
        rf"""www\.(?:[^ "<>|.!?(){{}},]+\.)+[A-Za-z]{{2,4}}(?:/{URL_PATH})?""",
        rf"""(?:[^ "`'|!(){{}}$,-_]+\.)+(?:com|net|org|edu)(?:/{URL_PATH})?""",
        r"""<?[A-Za-z0-9][^ "<>|(){}]*@(?:[^ "<>|(){}.]+\.)*[^ "<>|(){}.]+>?""",
        rf"@[A-Za-z_][A-Za-z_0-9]*|#{LETTER}+",
        rf"(?:{CLITIC}|{NOT})(?P<after>[^A-Za-z])|\u2019(?i:[msd]|re|ve|ll)",
        r"\d{1,2}[-/]\d{1,2}[-/]\d{2,4}",
        r"[-+]?(?:\d*(?:[.:,]\d+)+|\d+)",
        rf"[\u207a\u207b\u208a\u208b]?(?:[{RAISED}]+|[{LOWERED}]+)",
        r"(?:\d{1,4}[- ])?\d{1,4}[/\u2044]\d{1,4}",
        r"(?i:-[lr][rsc]b-|pro-|anti-|s&p-500|c\+\+|[cf]#)",
        rf"{SLASHED}(?:/{SLASHED}){{1,2}}",
        r"[A-Z]*\$",
        rf"(?:(?i:{CLOSING})|{STATES}|{STATES.upper()})\.(?P<after>..|)",
        rf"(?:(?i:{TITLES})|{ACRONYM})\.",
        rf"[A-Za-z]\.(?! +(?:{OPENERS}|{OPENERS.upper()}|{TAG}) )",
        rf"(?i:{NUMBERED})\.(?P<after> ?\d)",
        rf"{ALPHANUMERIC}+(?:\.{ALPHANUMERIC}+)*\.(?i:jpe?g|png|gif|bmp|pdf|txt|html?|xml|zip|x)(?P<after>[ .?!,])",
        r"(?:\(\d{2,3}\) ?|\+{0,2}(?:\d{2,4}[- ])?\d{2,4}[- ])\d{3,4}[- ]?\d{3,5}",  # a telephone number
        r"[<>]?[:;=][-o*']?[()DPdpO\\{@|\[\]](?P<after>[^A-Za-z0-9])",  # a smiley
        r"[-^x=~<>']_[-^x=~<>']",  # and an upright one
        *(rf"{kind}(?:\.(?P<after>[,;:]))?" for kind in (WORD, COMPOUND, MEASURE, COMPANY)),
        r"-+|[?!]+|\*+|#+|@+|_+|<<|>>|''|\.{3,}|.",
    )
)
PLAIN = re.compile(rf" *(?!{JOINED})([A-Za-z]+)(?= )")  # most tokens, which need no rules


def _tokens(text: str) -> Iterator[str]:
    """Yield the tokens of a text, which must end in a space."""
    place = 0
    while place < len(text):
        if plain := PLAIN.match(text, place):
            yield plain[1]
            place = plain.end()
        elif text[place] == " ":
            place += 1
        else:
            longest = max(filter(None, (rule.match(text, place) for rule in RULES)), key=re.Match.end)
            end = longest.end() - len(longest.groupdict().get("after") or "")
            yield text[place:end]
            place = end


def _spelled(token: str) -> str:
    """Return a token in lower case. Punctuation and signs that the Treebank lacks, such as emoji, become empty."""
    if PUNCTUATION.fullmatch(token) or token.startswith("...") or (len(token) == 1 and _is_unknown(token)):
        return ""
    if re.fullmatch(f"{CLITIC}|{NOT}", token):
        token = token.replace("\u2019", "'")
    elif re.fullmatch(COMPANY, token):
        token = token.replace("&amp;", "&")
    return RENAMED.get(token) or token.translate(INSIDE).lower()


def _is_unknown(sign: str) -> bool:
    return not sign.isalpha() and (sign > "\uffff" or unicodedata.category(sign) == "Mn")


@lru_cache(maxsize=1 << 16)
def tokenize(text: str) -> str:
    """Return the tokens in lower case, joined by single spaces and without punctuation."""
    composed = unicodedata.normalize("NFC", text.replace("\u00ad", ""))  # a soft hyphen does not part a word
    spaced = composed if composed.isprintable() else "".join(c if c.isprintable() else " " for c in composed)
    return " ".join(filter(None, map(_spelled, _tokens(f"{spaced} "))))


def without_marks(caption: str) -> str:
    """Remove from a tokenized caption the marks that a model should not learn, such as ``-lrb-`` and ``<end>``."""
    return " ".join(word for word in caption.split() if not MARK.fullmatch(word))


class VocabularySettings(Settings):
    min_count: int = Field(default=1, ge=1)
    commas: bool = False  # keep the training captions' commas, so that the model writes them too


def _to_learn(caption: str, commas: bool) -> str:
    clauses = (without_marks(tokenize(clause)) for clause in (AT_COMMA.split(caption) if commas else [caption]))
    return f" {COMMA} ".join(filter(None, clauses))


def tokenize_dataset(ingested: Path, out: Path, settings: VocabularySettings) -> Vocabulary:
    """Write one file of tokenized captions per split, and the training split's vocabulary."""
    raw, splits = read_captions(ingested / "captions.json"), read_splits(ingested / "splits.json")
    tags, weights = (read_by_image(ingested / "captions.json", key) for key in ("tags", "weights"))
    train = {name: [own for text in raw[name] if (own := _to_learn(text, settings.commas))] for name in splits["train"]}
    if wordless := [name for name, texts in train.items() if not texts]:
        say(f"These images are not trained on, because their captions have only marks: {some(wordless)}.")
    train = {name: texts for name, texts in train.items() if texts}
    vocabulary = Vocabulary.from_texts(chain(*train.values()), settings.min_count)
    if len(vocabulary) == len(SPECIALS):
        raise SdrsicError(f"No training word occurs {settings.min_count} times. Lower vocabulary.min_count.")

    # References stay as pycocoevalcap would see them, even the empty ones.
    held_out = {split: {name: list(map(tokenize, raw[name])) for name in splits[split]} for split in HELD_OUT}
    for split, captions in (held_out | {"train": train}).items():
        own_tags = {name: tags[name] for name in captions if name in tags}
        own_weights = {name: weight for name, weight in weights.items() if name in captions}
        write_captions(out / f"{split}.json", captions, weights=own_weights, tags=own_tags)
    write_vocabulary(out / "vocabulary.json", vocabulary)
    return vocabulary
