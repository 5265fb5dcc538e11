"""Each training image's summary, and the few of its word probabilities that the loss needs.

Whole distributions would take 26 GB on RSICD. Eq. 5 only ever reads the probability of the target word, and
the mixing of logits is served by each step's likeliest words.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors.numpy import load_file, save
from torch import Tensor

from sdrsic.decoding.search import beam_search
from sdrsic.decoding.summarizer import Summarizer
from sdrsic.formats.dataset import Captions
from sdrsic.formats.vocabulary import END, PAD, Ragged, Vocabulary
from sdrsic.models.layers import State
from sdrsic.runtime.files import read_versioned, write_bytes, write_json
from sdrsic.runtime.progress import progress
from sdrsic.training.likelihood import fold

FORMAT = 1
TOP = 5
ARRAYS = ("target_probs", "top_words", "top_probs")


@dataclass
class Summaries:
    """This holds each training image's summary, and the summarizer's probabilities at each step of it.

    The distribution at step k follows the summarizer's own first k words. It is zero past the summary's end.
    """

    texts: dict[str, str]  # image name -> summary
    words: list[str]  # what the ids in `top_words` stand for
    target_probs: np.ndarray  # P^s_k of each word of the folded pairs, laid out like `Pairs.captions.values`
    top_words: np.ndarray  # (images, steps, TOP)
    top_probs: np.ndarray  # (images, steps, TOP)

    def save(self, folder: Path) -> None:
        write_bytes(folder / "probabilities.safetensors", save({name: getattr(self, name) for name in ARRAYS}))
        write_json(folder / "summaries.json", {"format": FORMAT, "summaries": self.texts, "words": self.words})

    @classmethod
    def load(cls, folder: Path) -> Self:
        about = read_versioned(folder / "summaries.json", FORMAT)
        return cls(about["summaries"], about["words"], **load_file(folder / "probabilities.safetensors"))


def stack(captions: list[str]) -> list[str]:
    """Return all of an image's captions as one text, each closed by a full stop as the corpus's sentences are."""
    return [word for caption in captions for word in (*caption.split(), ".")]


@torch.no_grad()
def summarize_captions(summarizer: Summarizer, captions: Captions) -> Summaries:
    """Summarize each image's captions greedily, and record at each step the probabilities that the loss reads."""
    stacks = [stack(texts) for texts in captions.values()]
    words = summarizer.vocabulary.extended(word for text in stacks for word in text)
    pairs = fold(captions, words)
    first_pair = np.searchsorted(pairs.images, np.arange(len(stacks) + 1))
    shape = len(stacks), summarizer.settings.target_length, TOP
    target_probs = np.zeros(len(pairs.captions.values), np.float32)
    top_words, top_probs = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
    texts = [""] * len(stacks)

    def summarize(images: np.ndarray, sources: np.ndarray) -> None:
        step, first = summarizer.steps(sources)
        steps = iter(range(shape[1]))

        def recording(previous: Tensor, state: State) -> tuple[Tensor, State]:
            log_probs, state = step(previous, state)
            k, live = next(steps), images[state[0].cpu().numpy()]
            row, pair = np.array([(r, p) for r, i in enumerate(live) for p in range(*first_pair[i : i + 2])]).T
            reaches = pairs.captions.lengths[pair] > k
            row, token = row[reaches], pairs.captions.starts[pair[reaches]] + k
            target_probs[token] = log_probs[row, pairs.captions.values[token]].exp().cpu().numpy()
            top = log_probs.topk(TOP)
            top_words[live, k], top_probs[live, k] = top.indices.cpu().numpy(), top.values.exp().cpu().numpy()
            return log_probs, state

        for image, (ids, _) in zip(images, beam_search(recording, first, beam=1, max_length=shape[1]), strict=True):
            texts[image] = words.decode(ids)

    with progress("Summarizing", len(stacks)) as advance:
        for images, sources in summarizer.batches(stacks, words):
            summarize(images, sources)
            advance(len(images))

    used, places = np.unique(top_words, return_inverse=True)
    table = [words.words[index] for index in used]
    named = dict(zip(captions, texts, strict=True))
    return Summaries(named, table, target_probs, places.reshape(shape).astype(np.int32), top_probs)


def random_references(captions: Captions, seed: int) -> Summaries:
    """Let a random one of each image's own captions stand in for its summary, as an ablation.

    Step k gives all its probability to the drawn caption's word k. A repeated caption is likelier to be drawn.
    """
    rng = np.random.default_rng(seed)
    drawn = {name: texts[rng.integers(len(texts))] for name, texts in captions.items()}
    words = Vocabulary(word for texts in captions.values() for text in texts for word in text.split())
    pairs = fold(captions, words)
    chosen = Ragged.of([[*words.encode(text.split()), END] for text in drawn.values()]).padded()
    chosen = np.pad(chosen, [(0, 0), (0, pairs.captions.lengths.max() - chosen.shape[1])], constant_values=PAD)

    pair = np.repeat(np.arange(len(pairs)), pairs.captions.lengths)
    step = np.arange(len(pair)) - pairs.captions.starts[pair]
    hits = chosen[pairs.images[pair], step] == pairs.captions.values
    top = chosen[:, :, None]
    return Summaries(drawn, words.words, hits.astype(np.float32), top.astype(np.int32), (top != PAD).astype(np.float32))


def summary_figures(summaries: Summaries, captions: Captions) -> dict[str, float]:
    """Return the summaries' mean length, and the percentage that only drop words from their image's first caption."""
    first_only, lengths = [], []
    for name, texts in captions.items():
        first, summary = iter(texts[0].split()), summaries.texts[name].split()
        first_only.append(all(word in first for word in summary))
        lengths.append(len(summary))
    return {
        "words_per_summary": round(float(np.mean(lengths)), 2),
        "first_caption_only": round(100 * float(np.mean(first_only)), 2),
    }
