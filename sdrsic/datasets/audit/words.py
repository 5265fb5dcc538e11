"""Captions that nearly repeat, and words that look like typos.

Words are split by a plain pattern, since loading the tokenizer would take longer than most audits.
"""

import gzip
import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files

WORD = re.compile(r"[^\s!-/:-@\[-`{-~\u2010-\u2027\u3001\u3002]+")  # \w would cut Hindi's words at each vowel
RARE, COMMONER = 2, 10  # a typo occurs at most so often, and its word at least so many times more
LENGTHS = range(4, 30)
# English words that are neither nouns, verbs, adjectives nor adverbs, which are all that the dictionary has.
FUNCTION_WORDS = """against albeit although amid amidst among amongst anybody anyone anything because beside could
    during everybody everyone everything from hers herself himself into itself myself oneself onto others ought ours
    shall should since something than that their theirs them themselves these they this those toward towards unless
    until unto upon versus what when where whereas whether which whilst whom whose with without would your yours"""


def words(caption: str) -> list[str]:
    return WORD.findall(caption.casefold())


def near_repeats(captions: Sequence[str]) -> list[tuple[str, str]]:
    """Each distinct caption that is at most a word away from an earlier one, with that one."""
    split = [(caption, words(caption)) for caption in dict.fromkeys(captions)]
    found = []
    for place, (caption, own) in enumerate(split):
        if earlier := next((other for other, theirs in split[:place] if one_edit_apart(own, theirs)), None):
            found.append((caption, earlier))
    return found


def one_edit_apart(a: Sequence[str], b: Sequence[str]) -> bool:
    """Whether at most one item is added, dropped or changed, or two neighbours are swapped."""
    if abs(len(a) - len(b)) > 1:
        return False
    at = next((index for index, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
    a, b = a[at:], b[at:]
    return a[1:] == b[1:] or a[1:] == b or a == b[1:] or (a[:2] == b[1::-1] and a[2:] == b[2:])


def typos(counts: Mapping[str, int]) -> dict[str, str]:
    """Rare words that are not English and are a letter away from a common word, each with that word.

    Those of the commonest words come first, as they are the surest.
    """
    common = defaultdict(list)
    for word, count in counts.items():
        if count >= COMMONER and word.isalpha() and len(word) < LENGTHS.stop:
            for form in _shortened(word):
                common[form].append(word)
    found = {}
    for word, count in counts.items():
        if count <= RARE and word.isalpha() and len(word) in LENGTHS:
            near = {other for form in _shortened(word) for other in common.get(form, ())}
            near = {other for other in near if counts[other] >= COMMONER * count and one_edit_apart(word, other)}
            if near and word not in _english():
                found[word] = max(sorted(near), key=counts.__getitem__)
    return dict(sorted(found.items(), key=lambda pair: (-counts[pair[1]], pair[0])))


def _shortened(word: str) -> set[str]:
    return {word[:place] + word[place + 1 :] for place in range(len(word) + 1)}


@cache
def _english() -> set[str]:
    data = files("spacy_lookups_data") / "data"
    forms, lemmas = (
        json.loads(gzip.decompress((data / f"en_lemma_{table}.json.gz").read_bytes())) for table in ("lookup", "index")
    )
    return {*FUNCTION_WORDS.split(), *forms, *(word for part in lemmas.values() for word in part)}
