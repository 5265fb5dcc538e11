"""Keeping a caption to its tags: which of them it is told to name, and a search that names no others."""

from collections.abc import Iterable, Sequence
from math import prod

import torch
import torch.nn.functional as F
from torch import Tensor

from sdrsic.decoding.search import Step
from sdrsic.formats.things import most_specific, phrases, with_implied
from sdrsic.formats.vocabulary import COMMA, END, PAD, Vocabulary
from sdrsic.metrics.confidence import content_words
from sdrsic.models.layers import State
from sdrsic.models.tagged import Phrases

OMISSION_PENALTY = 6.0  # a caption loses this much log-probability for each wanted tag that it does not name


class Naming:
    """This holds a model's tags, with the phrases of its vocabulary that name them."""

    def __init__(self, names: Sequence[str], vocabulary: Vocabulary, device: torch.device) -> None:
        self.names, self.device, self._places = names, device, {name: place for place, name in enumerate(names)}
        known = {
            words: tag for words, tag in phrases(tuple(names)).items() if words and vocabulary.ids.keys() >= set(words)
        }
        self.phrases = [(vocabulary.encode(words), self._places[tag]) for words, tag in known.items()]
        self._nameable, naming = set(known.values()), {word for words in known for word in words}
        filler = [word == COMMA or not content_words(word) for word in vocabulary.words]
        self._filler = torch.tensor(filler, device=device)  # (V,)
        self._once = ~self._filler & torch.tensor([word not in naming for word in vocabulary.words], device=device)

    def marked(self, tags: Sequence[Iterable[str]]) -> Tensor:
        """Return (B, K), with 1 for each of each image's tags."""
        rows = [[name in own for name in self.names] for own in map(set, tags)]
        return torch.tensor(rows, dtype=torch.float32, device=self.device).reshape(len(tags), len(self.names))

    def sure(self, probabilities: Sequence[float], threshold: float) -> list[str]:
        """Return the tags that reach the threshold, the likeliest first, or else the likeliest one alone.

        Only tags that the vocabulary can name count, so the list is empty if it can name none.
        """
        ranked = sorted(zip(self.names, probabilities, strict=True), key=lambda tag: -tag[1])
        nameable = [(name, probability) for name, probability in ranked if name in self._nameable]
        least = min([threshold, *(probability for _, probability in nameable[:1])])
        return [name for name, probability in nameable if probability >= least]

    def likely_together(self, sure: Sequence[str], probabilities: Sequence[float], least: float) -> list[str]:
        """Leave out the last of the sure tags until the chance that all the rest are there reaches ``least``."""
        kept = list(sure)
        while len(kept) > 1 and self.chance_of(kept, probabilities) < least:
            kept.pop()
        return kept

    def chance_of(self, tags: Sequence[str], probabilities: Sequence[float]) -> float:
        """Return the chance that all these tags are there, taking those that no other implies to be independent."""
        return prod(probabilities[self._places[tag]] for tag in most_specific(tags))

    def keeping_to(
        self, step: Step, first: State, finder: Phrases, wanted: Tensor, sure: Sequence[Sequence[str]]
    ) -> tuple[Step, State]:
        """Wrap a search so that it names the ``wanted`` tags (B, K), no tag that is not ``sure``, and nothing twice."""

        def constrained(words: Tensor, state: State) -> tuple[Tensor, State]:
            written, (unnamed, left) = torch.cat([state[0], words[:, None]], 1), state[1:3]
            just_named = finder(written[:, -finder.length :])[:, None]  # (N, 1)
            unnamed, left = unnamed.scatter(1, just_named, False), left.scatter(1, just_named, 0)
            would_name = finder.by_ending(written[:, 1 - finder.length :])  # (N, E)
            goes_on = (would_name == just_named) & (would_name != alone)  # as "trees" does after "palm"
            allowed = unnamed.gather(1, would_name) | (would_name == len(self.names)) | goes_on
            log_probs, rest = step(words, state[3:])
            log_probs[:, END] -= OMISSION_PENALTY * left.sum(1)
            log_probs.scatter_(1, torch.cat([finder.endings * ~allowed, self._repeats(written)], 1), -torch.inf)
            return log_probs, (written, unnamed, left, *rest)

        unnamed, left = (F.pad(part, (0, 1)) for part in (self.marked([*map(with_implied, sure)]), wanted))
        written = torch.full((len(wanted), finder.length), PAD, device=self.device)
        alone = finder.by_ending(written[:1, 1:])
        return constrained, (written, unnamed.bool(), left, *first)

    def _repeats(self, written: Tensor) -> Tensor:
        """Return the words that may not come next because they would repeat a word or a pair, with PAD between them.

        A word may come again if it is a filler, such as "a", or helps to name a thing. A pair may come again if both
        its words are fillers.
        """
        before, after = written[:, :-1], written[:, 1:]
        pair = (before == written[:, -1:]) & ~(self._filler[before] & self._filler[after])
        stutter = after == written[:, -1:]
        return after.masked_fill(~(pair | stutter | self._once[after]), PAD)


def worth_naming(tags: Sequence[str]) -> list[str]:
    """Leave out each tag that another implies, except that a kind of roof keeps "buildings", which is its noun."""
    kept = most_specific(tag for tag in tags if not tag.endswith(" roofs"))
    return [tag for tag in tags if tag in kept or tag.endswith(" roofs")]
