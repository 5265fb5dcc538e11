"""What a dataset holds and what is odd about it: repeated captions, copies across splits, likely typos."""

import gzip
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import cache
from importlib.resources import files
from typing import Any

from sdrsic.data.captions.entries import EXAMPLES, Entry, Problem, noted
from sdrsic.data.dataset import Dataset, split_problems
from sdrsic.formats.dataset import HELD_OUT, SPLITS
from sdrsic.results.files import printable
from sdrsic.runtime.errors import some

WORD = re.compile(r"[^\s!-/:-@\[-`{-~\u2010-\u2027\u3001\u3002]+")  # \w would cut Hindi's words at each vowel
RARE, COMMONER = 2, 10  # a typo occurs at most so often, and its word at least so many times more
LENGTHS = range(4, 30)
# English words that are neither nouns, verbs, adjectives nor adverbs, which are all that the dictionary has.
FUNCTION_WORDS = """against albeit although amid amidst among amongst anybody anyone anything because beside could
    during everybody everyone everything from hers herself himself into itself myself oneself onto others ought ours
    shall should since something than that their theirs them themselves these they this those toward towards unless
    until unto upon versus what when where whereas whether which whilst whom whose with without would your yours"""

FORMAT = 1
SHOWN = 200  # characters of a caption

BAR = 30  # characters of the longest bar


def audit(dataset: Dataset) -> dict[str, Any]:
    """Return the content of audit.json."""
    entries, infos = dataset.entries, dataset.infos.values()
    captions = Counter(text for entry in entries for text in entry.captions)
    vocabulary, lengths = Counter[str](), set[int]()
    for text, count in captions.items():
        vocabulary.update(own := words(text) * count)
        lengths.add(len(own) // count)
    splits = Counter(entry.split for entry in entries)
    distinct = Counter(len(set(entry.captions)) for entry in entries)
    near = [f"{a[:SHOWN]} / {b[:SHOWN]}" for entry in entries for a, b in near_repeats(entry.captions)]
    seen = _seen_in_training(entries)
    problems = [
        *dataset.problems,
        *split_problems(dataset),
        *_image_problems(dataset),
        *_caption_problems(entries, near, seen.get("test", []), vocabulary),
    ]
    return {
        "format": FORMAT,
        "annotations": dataset.annotations.files,
        "images": len(entries),
        "captions": captions.total(),
        "splits": {split: splits[split] for split in SPLITS} if set(splits) != {None} else {},
        "split_seed": dataset.seed,
        "distinct_captions": {str(count): images for count, images in sorted(distinct.items())},
        "unique_captions": len(captions),
        "commonest_captions": [{"caption": t, "count": n} for t, n in captions.most_common(EXAMPLES) if n > 1],
        "near_repeats": len(near),
        "seen_in_training": {split: _share(texts, entries, split) for split, texts in seen.items()},
        "vocabulary": len(vocabulary),
        "words_per_caption": {
            "min": min(lengths),
            "mean": round(vocabulary.total() / captions.total(), 2),
            "max": max(lengths),
        },
        "images_read": len(infos),
        "sizes": _tally(f"{info.width}x{info.height}" for info in infos),
        "bands": _tally(str(info.bands) for info in infos),
        "dtypes": _tally(info.dtype for info in infos),
        "problems": list(map(asdict, problems)),
    }


def _tally(values: Iterable[str]) -> dict[str, int]:
    return dict(Counter(values).most_common())


def _seen_in_training(entries: list[Entry]) -> dict[str, list[str]]:
    train = {text for entry in entries if entry.split == "train" for text in entry.captions}
    present = [split for split in HELD_OUT if train and any(entry.split == split for entry in entries)]
    return {s: [text for e in entries if e.split == s for text in e.captions if text in train] for s in present}


def _share(seen: list[str], entries: list[Entry], split: str) -> dict[str, float]:
    total = sum(len(entry.captions) for entry in entries if entry.split == split)
    return {"captions": total, "seen": len(seen), "percent": round(100 * len(seen) / total, 1)}


def _caption_problems(entries: list[Entry], near: list[str], seen: list[str], counts: Counter[str]) -> list[Problem]:
    same = [entry.name for entry in entries if len(entry.captions) > 1 and len(set(entry.captions)) == 1]
    short = [f"{e.name}: {text}" for e in entries for text in e.captions if sum(map(len, words(text[:SHOWN]))) == 1]
    spaced = [entry.name for entry in entries for text in entry.captions if "  " in text]
    misspelt = [f"{typo} ({word})" for typo, word in typos(counts).items()]
    commonest = [text[:SHOWN] for text, count in Counter(seen).most_common() for _ in range(count)]
    return [
        *noted("repeated_captions", same, "{} [image has|images have] one caption several times, and no other."),
        *noted("near_repeats", near, "{} [caption is|captions are] within a word of another of the same image."),
        *noted(
            "test_captions_in_training", commonest, "{} test [caption also occurs|captions also occur] in training."
        ),
        *noted("likely_typos", misspelt, "{} rare [word looks like a typo|words look like typos]."),
        *noted("one_character_captions", short, "{} [caption is|captions are] one character long."),
        *noted("double_spaces", spaced, "{} [caption has|captions have] double spaces, which tokenizing removes."),
    ]


def _image_problems(dataset: Dataset) -> list[Problem]:
    alike = defaultdict(list)
    for entry in dataset.entries:
        if entry.name in dataset.hashes:
            alike[dataset.hashes[entry.name]].append(entry)
    across, within = list[str](), list[str]()
    for group in (group for group in alike.values() if len(group) > 1):
        first = {entry.split: entry for entry in reversed(group)}
        shown = reversed(first.values()) if len(first) > 1 else group[:3]
        (across if len(first) > 1 else within).append(" = ".join(f"{entry.name} ({entry.split})" for entry in shown))
    return [
        *noted("identical_images_across_splits", across, "{} [image has|images have] a copy in another split."),
        *noted("identical_images", within, "{} [image has|images have] a copy in the same split."),
        *_unusual("unusual_sizes", {name: f"{i.width}x{i.height}" for name, i in dataset.infos.items()}),
        *_unusual("unusual_bands", {name: f"{i.bands}-band {i.dtype}" for name, i in dataset.infos.items()}),
    ]


def _unusual(kind: str, values: dict[str, str]) -> list[Problem]:
    """Report the images that differ from the majority. If there is no majority, none is unusual."""
    usual = next((value for value, count in Counter(values.values()).items() if 2 * count > len(values)), None)
    odd = [f"{name} ({value})" for name, value in values.items() if usual and value != usual]
    return noted(kind, odd, f"{{}} [image is|images are] not {usual}, as most are.")


def printed(audit: Mapping[str, Any]) -> list[str]:
    """Return the lines that `sdrsic audit` prints."""
    lengths, seed = audit["words_per_caption"], audit["split_seed"]
    splits = ", ".join(f"{count:,} {split}" for split, count in audit["splits"].items()) or "none given"
    seen = ", ".join(f"{share['percent']}% of {split} captions" for split, share in audit["seen_in_training"].items())
    facts = {
        "Annotations": some(audit["annotations"]),
        "Images": f"{audit['images']:,}, of which {audit['images_read']:,} were read",
        "Split": splits if seed is None else f"{splits}, made with seed {seed}",
        "Captions": f"{audit['captions']:,}, of which {audit['unique_captions']:,} differ",
        "Words": f"{audit['vocabulary']:,} differ",
        "Words a caption": f"{lengths['min']} to {lengths['max']}, {lengths['mean']} on average",
        "Seen in training": seen,
        **{name.capitalize(): _counts(audit[name]) for name in ("sizes", "bands")},
        "Pixel types": _counts(audit["dtypes"]),
    }
    lines = [f"{name:18}{value}" for name, value in facts.items() if value]
    lines += ["", "Images by their number of distinct captions"]
    for distinct, images in audit["distinct_captions"].items():
        lines.append(f"{distinct:>4}{images:>10,}  {'#' * round(BAR * images / audit['images'])}".rstrip())
    lines += ["", "Problems" if audit["problems"] else "No problems were found."]
    for problem in audit["problems"]:
        lines += [f"  {problem['message']}", *(f"      {example}" for example in problem["examples"][:3])]
    return list(map(printable, lines))


def _counts(counts: Mapping[str, int]) -> str:
    return some([f"{value} ({count:,})" for value, count in counts.items()], 4)


def words(caption: str) -> list[str]:
    """Split a caption into words by a plain pattern, which is quicker than the tokenizer."""
    return WORD.findall(caption.casefold())


def near_repeats(captions: Sequence[str]) -> list[tuple[str, str]]:
    """Pair each distinct caption with an earlier one that differs from it by at most a word, if there is one."""
    split = [(caption, words(caption)) for caption in dict.fromkeys(captions)]
    found = []
    for place, (caption, own) in enumerate(split):
        if earlier := next((other for other, theirs in split[:place] if one_edit_apart(own, theirs)), None):
            found.append((caption, earlier))
    return found


def one_edit_apart(a: Sequence[str], b: Sequence[str]) -> bool:
    """Tell whether the two differ only by one added, dropped or changed item, or by two swapped neighbours."""
    if abs(len(a) - len(b)) > 1:
        return False
    at = next((index for index, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
    a, b = a[at:], b[at:]
    return a[1:] == b[1:] or a[1:] == b or a == b[1:] or (a[:2] == b[1::-1] and a[2:] == b[2:])


def typos(counts: Mapping[str, int]) -> dict[str, str]:
    """Map each likely typo to its word. A typo is rare, is not English, and is one letter from a common word.

    The typos of the commonest words come first, since they are the surest.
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
