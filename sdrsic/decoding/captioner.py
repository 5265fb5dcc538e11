"""A captioner: a decoder with its vocabulary, its search and its heads. It turns features into rows' columns."""

import copy
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import chain, compress
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from sdrsic.decoding.consensus import PoolConsensus, sample_consensus
from sdrsic.decoding.ensemble import Ensemble, Topical, ensemble_of
from sdrsic.decoding.heads import HEADS
from sdrsic.decoding.heads.base import Head, Reading, Written
from sdrsic.decoding.heads.confidence import Confidence
from sdrsic.decoding.heads.match import MatchHead
from sdrsic.decoding.heads.neighbours import Neighbours
from sdrsic.decoding.heads.tags import Tagger
from sdrsic.decoding.naming import Naming, worth_naming
from sdrsic.decoding.search import Step, beam_search, penalising_repeats
from sdrsic.decoding.speedups import accelerated
from sdrsic.encoders.networks import is_device_error
from sdrsic.formats.features import EncoderInfo, Features
from sdrsic.formats.model_folder import ABOUT, NGRAMS, WEIGHTS, head_file, read_about, read_tensors, write_model
from sdrsic.formats.things import named_in
from sdrsic.formats.vocabulary import COMMA, END, PAD, START, UNKNOWN, Ragged, Vocabulary, without_commas
from sdrsic.metrics.cider import Rarity, Texts
from sdrsic.metrics.confidence import content_words
from sdrsic.models import MODELS, parse_model
from sdrsic.models.base import Decoder, DecoderSettings, ModelSettings, Network, Schedule, Sizes
from sdrsic.models.layers import State
from sdrsic.models.own import trusted_code
from sdrsic.models.retrieval import Retriever
from sdrsic.models.tagged import WHOLE, Request, TaggedLSTM, TaggedSettings
from sdrsic.models.topic import TopicSettings
from sdrsic.runtime.devices import to_device
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.progress import progress, say

BATCH = 256  # images captioned at once
SAMPLES_AT_ONCE = 2048
MATCHED_AT_ONCE = 64  # more of them would leave large holes of many sizes in the process's memory
TRAINING_ONLY = {*Schedule.model_fields, "min_distinct_captions", "selection", "start", "calibrate", "tags"}

Pool = Sequence[Sequence[str]]  # each training image's captions
Tags = Sequence[Sequence[str]]  # some tags of each image
SomeHead = TypeVar("SomeHead", bound=Head)


def pool_vocabulary(pool: Pool) -> Vocabulary:
    return Vocabulary.from_texts(set(chain(*pool)))


class Captioner:
    """A network with its vocabulary and its heads, which can be saved as a model folder and loaded again."""

    def __init__(
        self,
        settings: ModelSettings,
        vocabulary: Vocabulary,
        encoder: EncoderInfo,
        width: int,
        device: torch.device,
        topics: Sequence[Sequence[str]] = (),
        pool: Pool = (),
        tag_names: Sequence[str] = (),
    ) -> None:
        """Start with random weights and no heads. ``width`` counts the features; ``topics`` has each one's words."""
        self.settings, self.vocabulary, self.encoder, self.width = settings, vocabulary, encoder, width
        self.device, self.topics, self.pool = device, [tuple(words) for words in topics], pool
        self.tag_names, self.naming = list(tag_names), Naming(tag_names, vocabulary, device)
        self.heads: list[Head] = []
        self.rarity: Rarity | None = None  # of the training captions' n-grams, by which a consensus weighs them
        self.training: dict[str, Any] = {}  # where the weights came from
        self.tile_metres: float | None = None  # the side of the ground that it suits
        kind = settings.network_class()
        self.attends, self.can_look, self.code = kind.attends, kind.can_look(), kind.code
        ids = [[vocabulary.encode(text.split()) for text in texts] for texts in pool]
        cell_width = encoder.get("cell_width", 0)
        sizes = Sizes(width, len(vocabulary), len(topics), cell_width, ids, len(tag_names), self.naming.phrases)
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

    @property
    def tagger(self) -> Tagger | None:
        return self._head(Tagger)

    @property
    def match(self) -> MatchHead | None:
        return self._head(MatchHead)

    @property
    def calibration(self) -> Confidence | None:
        return self._head(Confidence)  # type: ignore[type-abstract]

    def _head(self, kind: type[SomeHead]) -> SomeHead | None:
        return next((head for head in self.heads if isinstance(head, kind)), None)

    @property
    def follows_tags(self) -> bool:
        """Whether its decoder is told which tags to name."""
        return isinstance(self.settings, TaggedSettings) and self.settings.follow_tags and bool(self.tag_names)

    def searching(self, settings: ModelSettings) -> Self:
        """Return the same networks under another search."""
        other = copy.copy(self)
        other.settings = settings
        return other

    @torch.no_grad()
    def describe(self, features: Tensor) -> list[dict[str, Any]]:
        """Return each image's ``caption``, its ``confidence``, and the other columns that the heads give.

        Without a head for it, the confidence is only how readily the caption was written.
        """
        reading = self.reading(features)
        rows = [{"caption": one.caption, "confidence": round(one.fluency, 4)} for one in reading.written]
        for head in self.heads:
            for column, cells in zip(head.columns, head.read(reading), strict=True):
                rows = [row | {column: cell} for row, cell in zip(rows, cells, strict=True)]
        return rows

    def caption_scored(self, features: Tensor) -> list[tuple[str, float]]:
        return [(row["caption"], row["confidence"]) for row in self.describe(features)]

    def caption(self, features: Tensor) -> list[str]:
        return [one.caption for one in self.reading(features).written]

    def caption_all(self, features: Features) -> Iterator[str]:
        """Yield each image's caption, without punctuation as the metrics want it."""
        return (caption for caption, _ in self.score_all(features))

    def score_all(self, features: Features) -> Iterator[tuple[str, float]]:
        """Yield each image's caption, without punctuation as the metrics want it, and its confidence."""
        with progress("Captioning", len(features)) as advance:
            for block in features.blocks(BATCH):
                yield from ((without_commas(text), chance) for text, chance in self.caption_scored(features[block]))
                advance(len(block))

    @torch.no_grad()
    def reading(self, features: Tensor) -> Reading:
        """Find each image's tags, and then write or retrieve its caption."""
        tags = self.tagger.probabilities(features) if self.tagger else features[:, :0]
        if isinstance(self.network, Retriever):
            candidates, cosines = self.network.retrieve(features)
            chosen = (own[0] if len(own) == 1 else self._pool_consensus.choose(own) for own in candidates)
            captions = [self.vocabulary.decode(self.network.captions[number]) for number in chosen]
            written = list(map(Written, captions, cosines.clamp(0, 1).tolist()))
        elif self.tagger and self.follows_tags:
            sure = self.sure_tags(tags, together=True)
            written = self.write_about(features, sure, sure, WHOLE)
        else:
            written = self.search(self.decoder.embed(features), self.match.images(features) if self.match else None)
        return Reading(self, features, tags, written)

    def sure_tags(self, probabilities: Tensor, together: bool = False) -> list[list[str]]:
        """Return each image's sure tags, the likeliest first: all of them, or as many as one caption may name."""
        assert isinstance(self.settings, TaggedSettings)
        naming, threshold, least = self.naming, self.settings.sure, self.settings.least_chance * together
        return [naming.likely_together(naming.sure(row, threshold), row, least) for row in probabilities.tolist()]

    @torch.no_grad()
    def write_about(self, features: Tensor, wanted: Tags, sure: Tags, kind: int) -> list[Written]:
        """Write captions of one ``kind`` that name the first few ``wanted`` tags, and none that is not ``sure``."""
        assert isinstance(self.settings, TaggedSettings)
        asked = [worth_naming(tags)[: self.settings.most_tags] for tags in wanted]
        return self.search(self.told(features, asked, [kind] * len(asked)), sure=sure)

    def told(self, features: Tensor, tags: Tags, kinds: Sequence[int]) -> Tensor:
        """Return the embeddings that tell the decoder to name these tags, in these kinds of caption."""
        assert isinstance(self.network, TaggedLSTM)
        return self.network.embed(features, Request(self.naming.marked(tags), features.new_tensor(kinds).long()))

    @cached_property
    def _pool_consensus(self) -> PoolConsensus:
        assert isinstance(self.network, Retriever)
        return PoolConsensus(self.network.captions, self.network.of_image)

    @torch.no_grad()
    def search(self, images: Tensor, places: Tensor | None = None, sure: Tags = ()) -> list[Written]:
        """Write a caption from each of a decoder's embeddings, naming only its ``sure`` tags if those are given.

        A consensus prefers the captions that lie near the images' ``places`` in the match's space, and those that
        agree with the captions of the training images there, if the model keeps its neighbours.
        """
        how = self.search_settings
        if not how.consensus:
            beams = beam_search(*self.steps(images, sure), how.beam, how.max_length, how.length_power)
            return [Written(self.vocabulary.decode(ids), math.exp(mean)) for ids, mean in beams]
        assert self.rarity is not None
        size, neighbours, found = max(SAMPLES_AT_ONCE // how.consensus, 1), self._head(Neighbours), []
        for part in (slice(start, start + size) for start in range(0, len(images), size)):
            cosines = None if places is None else partial(self._cosines, places[part])
            references = neighbours.references(places[part]) if neighbours and places is not None else None
            steps = self.steps(images[part], sure[part])
            found += sample_consensus(*steps, how.consensus, how.max_length, self.rarity, cosines, references)
        return [self._agreed(*one) for one in found]

    def _agreed(self, ids: list[int], mean: float, shares: list[float]) -> Written:
        caption = self.vocabulary.decode(ids)
        claimed = list(compress(shares, map(content_words, caption.split())))
        return Written(caption, math.exp(mean), sum(claimed) / max(len(claimed), 1))

    def _cosines(self, places: Tensor, texts: Texts) -> np.ndarray:
        assert self.match
        ids, images = (to_device(np.ascontiguousarray(part), self.device) for part in texts)
        vectors = torch.cat([self.match.texts(part) for part in ids.split(MATCHED_AT_ONCE)])
        return (vectors * places[images]).sum(1).cpu().numpy()

    def steps(self, images: Tensor, sure: Tags = ()) -> tuple[Step, State]:
        """Return what a search starts from: a step that writes real words only, and the first state."""
        decoder, unwritten = self.decoder, self.vocabulary.sources

        def step(words: Tensor, state: State) -> tuple[Tensor, State]:
            logits, state = decoder.step(words, state)
            return words_only(logits.log_softmax(1), words, unwritten), state

        if isinstance(decoder, Topical) and isinstance(self.settings, TopicSettings):
            # H favours the topic's words alike at every step, written or not, which the penalty offsets.
            return penalising_repeats(step, decoder.begin(images), self.settings.repeat_penalty * decoder.phi.any(0))
        if isinstance(decoder, TaggedLSTM) and sure:
            return self.naming.keeping_to(
                step, decoder.begin(images), decoder.phrases, images[:, -decoder.tags :], sure
            )
        return step, decoder.begin(images)

    @torch.no_grad()
    def look(self, features: Tensor, captions: Sequence[str]) -> list[np.ndarray]:
        """Return where each caption's words looked, as (words, side, side) with each map summing to 1."""
        texts, side = list(map(self.vocabulary.read, captions)), self.encoder["grid"]
        words = to_device(Ragged.of([[START, *ids] for ids in texts]).padded(), self.device)
        if self.follows_tags:
            images = self.told(features, [named_in(text, self.tag_names) for text in captions], [WHOLE] * len(texts))
        else:
            images = self.decoder.embed(features)
        maps, comma = self.decoder.look(images, words).cpu().numpy(), self.vocabulary.ids.get(COMMA)
        places = ([place for place, word in enumerate(ids) if word != comma] for ids in texts)
        return [one[own].reshape(-1, side, side) for one, own in zip(maps, places, strict=True)]

    def save(self, folder: Path, halved: bool = False) -> None:
        """Write the model folder. With ``halved``, the learnt weights are kept in 16 bits."""
        heads = {head_file(head.name): head for head in self.heads}
        about = {
            "settings": self.settings.model_dump(exclude=TRAINING_ONLY),
            "encoder": self.encoder,
            "feature_width": self.width,
            **({"tile_metres": self.tile_metres} if self.tile_metres else {}),
            "training": self.training | self.settings.model_dump(include=TRAINING_ONLY),
            **({"tags": self.tag_names} if self.tag_names else {}),
            **({"pool": self.pool} if self.pool else {"topics": self.topics, "vocabulary": self.vocabulary.words}),
            "parts": sorted(heads),
        }
        files = {
            file: one.state_dict() | {name: learnt.detach().half() for name, learnt in one.named_parameters() if halved}
            for file, one in ({WEIGHTS: self.network} | heads).items()
        }
        ngrams = {name: torch.tensor(part) for name, part in self.rarity._asdict().items()} if self.rarity else {}
        write_model(folder, about, files | {NGRAMS: ngrams}, self.code)

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> Self:
        about = read_about(folder)
        try:
            architecture, training, pool = about["settings"]["architecture"], about["training"], about.get("pool", ())
            code = b"" if architecture in MODELS else trusted_code(folder, architecture)
            values = about["settings"] | {name: training[name] for name in TRAINING_ONLY if name in training}
            settings = parse_model(values, "settings", folder / ABOUT, code)
            vocabulary = pool_vocabulary(pool) if pool else Vocabulary(about["vocabulary"])
            encoder, topics, tags = dict(about["encoder"]), about.get("topics", ()), about.get("tags", ())
            captioner = cls(settings, vocabulary, encoder, about["feature_width"], device, topics, pool, tags)
            weights, ngrams = read_tensors(folder, about)
            captioner.network.eval().load_state_dict(weights)
            if ngrams:
                captioner.rarity = Rarity(ngrams["hashes"].numpy(), ngrams["values"].numpy(), ngrams["unseen"].item())
            kinds = {head_file(kind.name): kind for kind in HEADS}
            if unknown := set(about.get("parts", ())) - set(kinds):
                raise SdrsicError(f"{folder} has a part that this sdrsic cannot use, {min(unknown)}. Upgrade sdrsic.")
            for file in (file for file in kinds if file in about.get("parts", ())):
                head = kinds[file].untrained(captioner).restore(load_file(folder / file))
                captioner.heads.append(accelerated(head, device))
        except (
            KeyError,
            TypeError,
            ValueError,
            AttributeError,
            RuntimeError,
            SafetensorError,
            FileNotFoundError,
        ) as error:
            if is_device_error(error):
                raise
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
