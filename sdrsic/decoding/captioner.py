"""A network with its settings, vocabulary and search: features in, captions out, kept as a model folder."""

import copy
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import chain, compress
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from sdrsic.decoding.consensus import PoolConsensus, sample_consensus
from sdrsic.decoding.ensemble import Ensemble, Topical, ensemble_of
from sdrsic.decoding.search import Step, beam_search, penalising_repeats
from sdrsic.decoding.speedups import accelerated
from sdrsic.formats.features import About, Features
from sdrsic.formats.model_folder import ABOUT, CONFIDENCE, MATCH, NGRAMS, WEIGHTS, read_about, read_tensors, write_model
from sdrsic.formats.vocabulary import END, PAD, START, UNKNOWN, Ragged, Vocabulary
from sdrsic.metrics.cider import Rarity, Texts
from sdrsic.metrics.confidence import content_words
from sdrsic.models import MODELS, parse_model
from sdrsic.models.base import Decoder, DecoderSettings, ModelSettings, Network, Schedule, Sizes
from sdrsic.models.calibration import Calibration
from sdrsic.models.layers import State
from sdrsic.models.match import Match
from sdrsic.models.own import trusted_code
from sdrsic.models.retrieval import Retriever
from sdrsic.models.topic import TopicSettings
from sdrsic.runtime.devices import to_device
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.progress import progress, say

BATCH = 256  # images captioned at once
SAMPLES_AT_ONCE = 2048
FITTED_AT_ONCE = 64  # more of them would leave large holes of many sizes in the process's memory
TRAINING_ONLY = {*Schedule.model_fields, "min_distinct_captions", "selection", "start", "calibrate"}

Pool = Sequence[Sequence[str]]  # each training image's captions


class Written(NamedTuple):
    caption: str
    ease: float  # the geometric mean of its words' probabilities, or the cosine that found it
    agreement: float = 0  # of a consensus: the mean share of the samples that have each of its content words


def pool_vocabulary(pool: Pool) -> Vocabulary:
    return Vocabulary.from_counts(Counter(word for text in set(chain(*pool)) for word in text.split()))


class Captioner:
    def __init__(
        self,
        settings: ModelSettings,
        vocabulary: Vocabulary,
        encoder: About,
        width: int,
        device: torch.device,
        topics: Sequence[Sequence[str]] = (),
        pool: Pool = (),
    ) -> None:
        """With random weights. ``width`` is the features'; ``topics`` has each topic's words, for a topic model."""
        self.settings, self.vocabulary, self.encoder, self.width = settings, vocabulary, encoder, width
        self.device, self.topics, self.pool = device, [tuple(words) for words in topics], pool
        self.rarity: Rarity | None = None  # of the training captions' n-grams, by which a consensus weighs them
        self.training: dict[str, Any] = {}  # where the weights came from
        self.match: Match | None = None
        self.calibration: Calibration | None = None
        self.tile_metres: float | None = None  # the side of the ground that it suits
        kind = settings.network_class()
        self.attends, self.code = kind.attends, kind.code
        ids = [[vocabulary.encode(text.split()) for text in texts] for texts in pool]
        sizes = Sizes(width, len(vocabulary), len(topics), encoder.get("cell_width", 0), ids)
        several = isinstance(settings, DecoderSettings) and settings.members > 1
        self.network: Network = accelerated((ensemble_of(kind) if several else kind)(settings, sizes), device)

    @property
    def decoder(self) -> Decoder:
        assert isinstance(self.network, Decoder)
        return self.network

    @property
    def search_settings(self) -> DecoderSettings:
        assert isinstance(self.settings, DecoderSettings)
        return self.settings

    @property
    def members(self) -> list[Network]:
        return list(self.network.members) if isinstance(self.network, Ensemble) else [self.network]

    def searching(self, settings: ModelSettings) -> Self:
        """The same network under another search."""
        other = copy.copy(self)
        other.settings = settings
        return other

    def caption(self, features: Tensor) -> list[str]:
        return [one.caption for one in self.write(features)]

    def caption_all(self, features: Features) -> Iterator[str]:
        return (caption for caption, _ in self.score_all(features))

    def score_all(self, features: Features) -> Iterator[tuple[str, float]]:
        with progress("Captioning", len(features)) as advance:
            for block in features.blocks(BATCH):
                yield from self.caption_scored(features[block])
                advance(len(block))

    @torch.no_grad()
    def caption_scored(self, features: Tensor) -> list[tuple[str, float]]:
        """A caption for each row of features, and the chance that it is right; or, uncalibrated, its ease."""
        written = self.write(features)
        scores = [one.ease for one in written]
        if self.calibration:
            scores = self.calibration.chance(self.signs(self.calibration, features, written)).tolist()
        return [(one.caption, score) for one, score in zip(written, scores, strict=True)]

    @property
    def tag_names(self) -> list[str]:
        return []

    def describe(self, features: Tensor) -> list[dict[str, Any]]:
        """Return the columns that the heads give for each row of features."""
        return [{"caption": text, "confidence": round(chance, 4)} for text, chance in self.caption_scored(features)]

    def signs(self, calibration: Calibration, features: Tensor, written: Sequence[Written]) -> Tensor:
        captions, ease, agreement = zip(*written, strict=True)
        fit = features.new_zeros(len(features))
        if self.match:
            ids = Ragged.of([[*self.vocabulary.encode(text.split()), END] for text in captions])
            texts = self.match.texts(to_device(ids.padded(np.arange(len(ids))), self.device))
            fit = (texts * self.match.images(features)).sum(1)
        claims = [len(content_words(caption)) for caption in captions]
        return calibration.signs(features, fit, *map(features.new_tensor, (ease, agreement, claims)))

    @torch.no_grad()
    def write(self, features: Tensor) -> list[Written]:
        if not isinstance(self.network, Retriever):
            return self.search(self.decoder.embed(features), self.match.images(features) if self.match else None)
        candidates, cosines = self.network.retrieve(features)
        chosen = (numbers[0] if len(numbers) == 1 else self._pool_consensus.choose(numbers) for numbers in candidates)
        captions = [self.vocabulary.decode(self.network.captions[number]) for number in chosen]
        return list(map(Written, captions, cosines.clamp(0, 1).tolist()))

    @cached_property
    def _pool_consensus(self) -> PoolConsensus:
        assert isinstance(self.network, Retriever)
        return PoolConsensus(self.network.captions, self.network.of_image)

    @torch.no_grad()
    def search(self, images: Tensor, places: Tensor | None = None) -> list[Written]:
        """The same from a decoder's embeddings. A consensus heeds the images' ``places`` in the match's space."""
        how = self.search_settings
        if not how.consensus:
            beams = beam_search(*self.steps(images), how.beam, how.max_length, how.length_power)
            return [Written(self.vocabulary.decode(ids), math.exp(mean)) for ids, mean in beams]
        assert self.rarity is not None
        size, found = max(SAMPLES_AT_ONCE // how.consensus, 1), []
        for part in (slice(start, start + size) for start in range(0, len(images), size)):
            fit = None if places is None else partial(self._fit, places[part])
            found += sample_consensus(*self.steps(images[part]), how.consensus, how.max_length, self.rarity, fit)
        return [self._agreed(*one) for one in found]

    def _agreed(self, ids: list[int], mean: float, shares: list[float]) -> Written:
        caption = self.vocabulary.decode(ids)
        claimed = list(compress(shares, map(content_words, caption.split())))
        return Written(caption, math.exp(mean), sum(claimed) / max(len(claimed), 1))

    def _fit(self, places: Tensor, texts: Texts) -> np.ndarray:
        assert self.match
        ids, images = (to_device(np.ascontiguousarray(part), self.device) for part in texts)
        vectors = torch.cat([self.match.texts(part) for part in ids.split(FITTED_AT_ONCE)])
        return (vectors * places[images]).sum(1).cpu().numpy()

    def steps(self, images: Tensor) -> tuple[Step, State]:
        """What a search starts from: a step that writes real words only, and the first state."""
        decoder, unwritten = self.decoder, self.vocabulary.sources

        def step(words: Tensor, state: State) -> tuple[Tensor, State]:
            logits, state = decoder.step(words, state)
            return words_only(logits.log_softmax(1), words, unwritten), state

        if isinstance(decoder, Topical) and isinstance(self.settings, TopicSettings):
            # H favours the topic's words alike at every step, written or not, which the penalty offsets.
            return penalising_repeats(step, decoder.begin(images), self.settings.repeat_penalty * decoder.phi.any(0))
        return step, decoder.begin(images)

    @torch.no_grad()
    def look(self, features: Tensor, captions: Sequence[str]) -> list[np.ndarray]:
        """If it ``attends``, where each caption's words looked: (words, side, side), each map summing to 1."""
        ids = Ragged.of([[START, *self.vocabulary.encode(text.split())][:-1] for text in captions])
        words, side = to_device(ids.padded(np.arange(len(ids))), self.device), self.encoder["grid"]
        maps = self.decoder.look(self.decoder.embed(features), words).cpu().numpy()
        return [one[:length].reshape(-1, side, side) for one, length in zip(maps, ids.lengths, strict=True)]

    def save(self, folder: Path, halved: bool = False) -> None:
        """``halved`` keeps the networks' weights in 16 bits."""
        about = {
            "settings": self.settings.model_dump(exclude=TRAINING_ONLY),
            "encoder": self.encoder,
            "feature_width": self.width,
            **({"tile_metres": self.tile_metres} if self.tile_metres else {}),
            "training": self.training | self.settings.model_dump(include=TRAINING_ONLY),
            **({"pool": self.pool} if self.pool else {"topics": self.topics, "vocabulary": self.vocabulary.words}),
        }
        ngrams = {name: torch.tensor(part) for name, part in self.rarity._asdict().items()} if self.rarity else {}
        networks = {WEIGHTS: self.network} | ({MATCH: self.match} if self.match else {})
        files = {file: (copy.deepcopy(one).half() if halved else one).state_dict() for file, one in networks.items()}
        files |= {NGRAMS: ngrams, CONFIDENCE: self.calibration._asdict() if self.calibration else {}}
        write_model(
            folder, about | {"parts": sorted(file for file in (MATCH, CONFIDENCE) if files.get(file))}, files, self.code
        )

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> Self:
        about = read_about(folder)
        try:
            architecture, training, pool = about["settings"]["architecture"], about["training"], about.get("pool", ())
            code = b"" if architecture in MODELS else trusted_code(folder, architecture)
            values = about["settings"] | {name: training[name] for name in TRAINING_ONLY if name in training}
            settings = parse_model(values, "settings", folder / ABOUT, code)
            vocabulary = pool_vocabulary(pool) if pool else Vocabulary(about["vocabulary"])
            encoder, topics = dict(about["encoder"]), about.get("topics", ())
            captioner = cls(settings, vocabulary, encoder, about["feature_width"], device, topics, pool)
            weights, ngrams = read_tensors(folder, about)
            captioner.network.eval().load_state_dict(weights)
            if ngrams:
                captioner.rarity = Rarity(ngrams["hashes"].numpy(), ngrams["values"].numpy(), ngrams["unseen"].item())
            if MATCH in about.get("parts", ()):
                captioner.match = accelerated(Match(captioner.width, len(vocabulary)), device).eval()
                captioner.match.load_state_dict(load_file(folder / MATCH))
            if CONFIDENCE in about.get("parts", ()):
                captioner.calibration = Calibration(**load_file(folder / CONFIDENCE, str(device)))
        except torch.OutOfMemoryError:
            raise
        except (KeyError, TypeError, ValueError, AttributeError, RuntimeError, SafetensorError, FileNotFoundError):
            raise SdrsicError(
                f"{folder} is damaged: its files are incomplete or do not belong together. "
                "Copy it again, or restore it with `dvc checkout`."
            ) from None
        captioner.training, captioner.tile_metres = training, about.get("tile_metres")
        return captioner


def say_cut(settings: ModelSettings, lengths: Counter[int], folder: Path) -> None:
    """Tell the user if captions that a model wrote reached its limit. ``lengths`` counts them by their words."""
    if isinstance(settings, DecoderSettings) and (cut := lengths[settings.max_length]):
        say(
            f"{folder.name}: {cut:,} of {lengths.total():,} captions stop at the limit of {settings.max_length} words, "
            "and may be cut short. To allow more, raise the model's `max_length` in params.yaml and run "
            "`sdrsic repro`. That does not train it again."
        )


def words_only(scores: Tensor, previous: Tensor, sources: Sequence[int] = ()) -> Tensor:
    """Rule out special tokens, and the end of a caption that has no word yet, from (N, V) scores, in place."""
    scores[:, END].masked_fill_(previous == START, -torch.inf)
    return scores.index_fill_(1, previous.new_tensor([PAD, START, UNKNOWN, *sources]), -torch.inf)
