"""The things that a caption names and that are not there, and those that are there and that it misses.

The first count is CHAIR's (Rohrbach et al. 2018), and the second is its counterpart. What is there comes from a
dataset's tags, or else from the things of formats/things.csv that the references name.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from sdrsic.formats.things import THINGS, UNSURE, most_specific, named_in, read_marks, tag_called, with_implied

Tags = Mapping[str, Sequence[str]]  # by image name. A tag that ends in "?" is unsure

AMOUNTS = ("few trees", "many trees", "many cars", "dense buildings")  # people disagree on these, so the thing counts
LISTED = frozenset(THINGS).difference(AMOUNTS)
FEWEST_NAMING = 0.6  # the share of references that must name a listed thing, for the list to suit a dataset


class Verdict(NamedTuple):
    """The things of one image and its caption. A general thing is left out beside a specific one that implies it."""

    named: Collection[str] = ()
    hallucinated: Collection[str] = ()
    there: Collection[str] = ()
    missed: Collection[str] = ()


def share_naming(references: Sequence[Sequence[str]]) -> float:
    """Return the share of the reference captions that name at least one listed thing."""
    counts = Counter(chain(*references))
    return sum(count for text, count in counts.items() if named_in(text)) / max(counts.total(), 1)


def against_references(captions: Sequence[str], references: Sequence[Sequence[str]]) -> list[Verdict]:
    """Judge each caption by the listed things that any of its image's references name."""
    things = {text: _things_in(text, LISTED) for text in {*captions, *chain(*references)}}
    there = (set[str]().union(*(things[text] for text in texts)) for texts in references)
    return [_verdict(things[caption], present) for caption, present in zip(captions, there, strict=True)]


def against_tags(captions: Sequence[str], images: Sequence[str], tags: Tags) -> list[Verdict]:
    """Judge each caption by its image's tags. An image without any is not judged.

    ``tags`` are those of the whole dataset. A thing that none of its images is tagged with is not judged either.
    """
    names = thing_names(mark.removesuffix(UNSURE) for mark in chain(*tags.values()))
    judged = set(names.values())

    def judge(caption: str, marks: Sequence[str]) -> Verdict:
        there, unsure = read_marks(names[mark.removesuffix(UNSURE)] + UNSURE * mark.endswith(UNSURE) for mark in marks)
        return _verdict(_things_in(caption, judged) - unsure, there & judged) if marks else Verdict()

    return [judge(caption, tags.get(image, ())) for caption, image in zip(captions, images, strict=True)]


def thing_names(tags: Iterable[str]) -> dict[str, str]:
    """Return the listed thing that each of a dataset's tags stands for, as "airplane" does for "airplanes".

    Any other tag stands for itself. So do tags that the list would merge, such as "bus" and "truck".
    """
    listed = {tag: tag_called(tag) or tag_called(tag.replace("-", " ")) or tag for tag in sorted(set(tags))}
    spellings = Counter(thing for thing, _ in {(thing, tag.removesuffix("s")) for tag, thing in listed.items()})
    return {tag: thing if spellings[thing] == 1 else tag for tag, thing in listed.items()}


def _things_in(text: str, judged: Collection[str]) -> set[str]:
    """Return the judged things that a text names or implies. "Tennis court" also names a dataset's own "court"."""
    own = sorted(tag for tag in judged if tag not in THINGS)
    named = named_in(text, (*THINGS, *own))
    last_words = (name.split()[-1] for name in named)
    kinds = {tag for word in last_words if word in text and (tag := tag_called(word, own))}
    return with_implied([*named, *kinds]).intersection(judged)


def _verdict(claimed: set[str], present: set[str]) -> Verdict:
    named, there = set(most_specific(claimed)), set(most_specific(present))
    return Verdict(named, named - present, there, there - claimed)
