"""An ablation: one of each image's own captions, drawn at random, stands in for its summary."""

import numpy as np

from sdrsic.formats.dataset import Captions
from sdrsic.formats.vocabulary import END, PAD, Ragged, Vocabulary
from sdrsic.guidance.summaries import Summaries
from sdrsic.training.pairs import fold


def random_references(captions: Captions, seed: int) -> Summaries:
    """Step k gives all its probability to the drawn caption's word k. A repeated caption is likelier to be drawn."""
    rng = np.random.default_rng(seed)
    drawn = {name: texts[rng.integers(len(texts))] if texts else "" for name, texts in captions.items()}
    words = Vocabulary(word for texts in captions.values() for text in texts for word in text.split())
    pairs = fold(captions, words)
    chosen = Ragged.of([[*words.encode(text.split()), END] for text in drawn.values()]).padded(np.arange(len(drawn)))
    chosen = np.pad(chosen, [(0, 0), (0, pairs.captions.lengths.max() - chosen.shape[1])], constant_values=PAD)

    pair = np.repeat(np.arange(len(pairs)), pairs.captions.lengths)
    step = np.arange(len(pair)) - pairs.captions.starts[pair]
    hits = chosen[pairs.images[pair], step] == pairs.captions.values
    top = chosen[:, :, None]
    return Summaries(drawn, words.words, hits.astype(np.float32), top.astype(np.int32), (top != PAD).astype(np.float32))
