"""From raw captions to one file of tokenized captions per split, and the training split's vocabulary."""

from collections import Counter
from pathlib import Path

from pydantic import Field

from sdrsic.core.errors import SdrsicError
from sdrsic.core.params import Settings
from sdrsic.datasets.tables import HELD_OUT, read_captions, read_splits, write_captions, write_vocabulary
from sdrsic.text.tokenizer import tokenize, without_brackets
from sdrsic.text.vocabulary import SPECIALS, Vocabulary


class VocabularySettings(Settings):
    min_count: int = Field(default=1, ge=1)


def tokenize_dataset(ingested: Path, out: Path, settings: VocabularySettings) -> Vocabulary:
    raw, splits = read_captions(ingested / "captions.json"), read_splits(ingested / "splits.json")
    for split in HELD_OUT:  # references stay as pycocoevalcap would see them, even the empty ones
        write_captions(out / f"{split}.json", {name: list(map(tokenize, raw[name])) for name in splits[split]})

    train = {
        name: [caption for text in raw[name] if (caption := without_brackets(tokenize(text)))]
        for name in splits["train"]
    }
    counts = Counter(word for captions in train.values() for caption in captions for word in caption.split())
    vocabulary = Vocabulary.from_counts(counts, settings.min_count)
    if len(vocabulary) == len(SPECIALS):
        raise SdrsicError(f"No training word occurs {settings.min_count} times. Lower vocabulary.min_count.")
    write_captions(out / "train.json", train)
    write_vocabulary(out / "vocabulary.json", vocabulary)
    return vocabulary
