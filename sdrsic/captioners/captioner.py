"""A decoder with its settings, vocabulary and encoder: features in, captions out, saved as a model folder."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from sdrsic.captioners.interface import CaptionerSettings, Sizes, decoder_class, parse_settings
from sdrsic.core.errors import SdrsicError, some
from sdrsic.core.files import read_versioned, write_bytes, write_json
from sdrsic.features.store import About, Features
from sdrsic.runtime import progress
from sdrsic.sequence.fit import Schedule
from sdrsic.sequence.search import Rows, beam_search
from sdrsic.text.vocabulary import PAD, START, UNKNOWN, Vocabulary

FORMAT = 1
ABOUT, WEIGHTS = "model.json", "weights.safetensors"
TRAINING_ONLY = {*Schedule.model_fields, "min_distinct_captions"}
BATCH = 256  # images searched at once


class Captioner:
    def __init__(
        self,
        settings: CaptionerSettings,
        vocabulary: Vocabulary,
        encoder: About,
        width: int,
        device: torch.device,
        topics: Sequence[Sequence[str]] = (),
    ) -> None:
        """``width`` is the features'. ``topics`` has each topic's words, for a decoder that takes a topic."""
        self.settings, self.vocabulary, self.encoder, self.width = settings, vocabulary, encoder, width
        self.topics = [tuple(words) for words in topics]
        sizes = Sizes(width, len(vocabulary), len(topics))
        self.decoder = decoder_class(settings.architecture)(settings, sizes).to(device)
        self._never = torch.tensor([PAD, START, UNKNOWN], device=device)

    @torch.no_grad()
    def caption(self, features: Tensor) -> list[str]:
        """The likeliest caption made of real words, for each row of features."""
        return self.search(self.decoder.embed(features))

    @torch.no_grad()
    def search(self, images: Tensor) -> list[str]:
        """The same from the decoder's embeddings."""
        settings, (step, first) = self.settings, self.decoder.start(images)

        def words_only(words: Tensor, state: Rows) -> tuple[Tensor, Rows]:
            log_probs, state = step(words, state)
            return log_probs.index_fill_(1, self._never, -torch.inf), state

        found = beam_search(words_only, first, settings.beam, settings.max_length, settings.length_power)
        return [self.vocabulary.decode(ids) for ids in found]

    def caption_all(self, features: Features) -> Iterator[str]:
        with progress("Captioning", len(features)) as advance:
            for block in features.blocks(BATCH):
                yield from self.caption(features[block])
                advance(len(block))

    def save(self, folder: Path, training: dict[str, Any]) -> None:
        """``training`` says where the model came from; loading does not need it."""
        weights = {name: value.cpu().clone() for name, value in self.decoder.state_dict().items()}
        write_bytes(folder / WEIGHTS, save(weights))
        about = {
            "format": FORMAT,
            "settings": self.settings.model_dump(exclude=TRAINING_ONLY),
            "encoder": self.encoder,
            "feature_width": self.width,
            "training": training | self.settings.model_dump(include=TRAINING_ONLY),
            "topics": self.topics,
            "vocabulary": self.vocabulary.words,
        }
        write_json(folder / ABOUT, about)

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> Self:
        path = folder / ABOUT
        if not path.is_file():
            inside = sorted(found.parent for found in folder.glob(f"*/{ABOUT}"))
            hint = f"Choose one of {some(inside)}." if inside else "`sdrsic repro` writes them under data/models."
            raise SdrsicError(f"{folder} is not a model folder: it has no {ABOUT}. {hint}")
        about = read_versioned(path, FORMAT)
        settings = parse_settings(about.get("settings"), "settings", path)
        try:
            vocabulary, topics = Vocabulary(about["vocabulary"]), about.get("topics", [])
            captioner = cls(settings, vocabulary, dict(about["encoder"]), about["feature_width"], device, topics)
            captioner.decoder.load_state_dict(load_file(folder / WEIGHTS))
        except (KeyError, TypeError, ValueError, RuntimeError, SafetensorError, FileNotFoundError):
            raise SdrsicError(
                f"{folder} is damaged: its {WEIGHTS} and {ABOUT} are incomplete or do not belong together. "
                "Copy it again, or restore it with `dvc checkout`."
            ) from None
        captioner.decoder.eval()
        return captioner
