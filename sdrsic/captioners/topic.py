"""The topic-specific captioner (Zhou et al. 2017). Equation numbers are that paper's; K is the number of topics."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from sdrsic.captioners.interface import CaptionerSettings, Decoder, Sizes
from sdrsic.formats.vocabulary import START
from sdrsic.sequence.dropout import Dropout
from sdrsic.sequence.lstm import project_inputs, run_lstm, step_lstm
from sdrsic.sequence.packing import Packing
from sdrsic.sequence.search import Rows, Step


class TopicSettings(CaptionerSettings):
    learning_rate: float = Field(default=5e-4, gt=0, le=1)
    dropout: float = Field(default=0.5, ge=0, lt=1)  # of the word embeddings and of the LSTM's output
    feature_dropout: float = Field(default=0.5, ge=0, lt=1)
    # The paper's search has none of these three aids.
    length_power: float = Field(default=1, ge=0, le=2)
    repeat_penalty: float = Field(default=3, ge=0)  # off the log-probability of a content word already written
    stress: list[Annotated[float, Field(gt=0, le=10)]] = Field(default=[1, 1.25, 1.5, 1.75], min_length=1)

    def plain(self) -> "TopicSettings":
        return self.model_copy(update={"length_power": 0, "repeat_penalty": 0, "stress": [1], "consensus": 0})


class TopicDecoder(Decoder):
    Settings = TopicSettings
    phi: Tensor  # (K, V) each topic's distribution over the vocabulary
    threshold: Tensor  # the probability from which a topic counts as found

    def __init__(self, settings: TopicSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        width, self.repeat_penalty = settings.width, settings.repeat_penalty
        self.image_width = 3 * width  # the LSTM's state after the image, and H
        self.register_buffer("phi", torch.zeros(sizes.topics, sizes.words))
        self.register_buffer("threshold", torch.ones(()))
        self.feature_dropout, self.dropout = Dropout(settings.feature_dropout), Dropout(settings.dropout)
        self.image = nn.Linear(sizes.features, width)
        self.embedding = nn.Embedding(sizes.words, width)
        self.lstm = nn.LSTM(width, width)
        self.predictor = nn.Linear(width, sizes.topics)
        self.mix_image, self.mix_topic = nn.Linear(width, width), nn.Linear(width, width)
        nn.init.ones_(self.mix_image.bias)  # a product of two small factors would give neither a gradient
        # Eq. 14's softmax over [m_t, H], as the sum of two products: H's is taken once per caption.
        self.output, self.topic_output = nn.Linear(width, sizes.words), nn.Linear(width, sizes.words, bias=False)

    def see(self, features: Tensor) -> Tensor:
        """(B, 2W): the LSTM's output I after reading the image, and its cell."""
        images = self.image(self.feature_dropout(self.standardize(features)))
        enter, _, candidate, leave = project_inputs(self.lstm, images).chunk(4, 1)
        cell = enter.sigmoid() * candidate.tanh()
        return torch.cat([leave.sigmoid() * cell.tanh(), cell], 1)

    def predict(self, seen: Tensor) -> Tensor:
        """(B, K): Eq. 5, before its sigmoid."""
        return self.predictor(seen.chunk(2, 1)[0])

    def about(self, seen: Tensor, topics: Tensor, stress: float = 1) -> Tensor:
        """(B, 3W): each image under its topic (B,), whose distance from the mean topic is multiplied by ``stress``."""
        weights = self.phi.index_select(0, topics)
        topic = (weights if stress == 1 else self.phi.mean(0).lerp(weights, stress)) @ self.embedding.weight  # Eq. 7
        return torch.cat([seen, self.mix_image(seen.chunk(2, 1)[0]) * self.mix_topic(topic)], 1)  # Eq. 8

    def embed(self, features: Tensor) -> Tensor:
        """Each image under its likeliest topic."""
        seen = self.see(features)
        return self.about(seen, self.predict(seen).argmax(1))

    def forward(self, images: Tensor, captions: np.ndarray, packing: Packing) -> Tensor:
        """Eq. 9 to 14. A word has one dropout mask per batch, so that it is still projected only once."""
        hidden, cell, mixed = images.chunk(3, 1)
        previous = np.where(packing.step == 0, START, captions[packing.sequence, packing.step - 1])  # (N,)
        words, rows = np.unique(previous, return_inverse=True)
        table = self.dropout(self.embedding(packing.send(words)))
        hidden, _ = run_lstm(self.lstm, table, packing.send(rows), packing, (hidden, cell))
        topical = self.topic_output(self.dropout(mixed)).index_select(0, packing.send(packing.sequence))
        return self.output(self.dropout(hidden)).add_(topical)  # (N, V)

    def start(self, images: Tensor) -> tuple[Step, Rows]:
        """H favours the topic's words alike at every step, written or not, which the repeat penalty offsets."""
        hidden, cell, mixed = images.chunk(3, 1)
        topical, penalty = self.topic_output(mixed), -self.repeat_penalty * self.phi.any(0)  # (B, V), (V,)

        def step(words: Tensor, state: Rows) -> tuple[Tensor, Rows]:
            hidden, cell, image, written = state
            written = torch.cat([written, words[:, None]], 1)
            distinct, rows = words.unique(return_inverse=True)
            gates = project_inputs(self.lstm, self.embedding(distinct)).index_select(0, rows)
            hidden, cell = step_lstm(self.lstm, gates, (hidden, cell))
            log_probs = (self.output(hidden) + topical.index_select(0, image)).log_softmax(1)
            return log_probs.scatter_add_(1, written, penalty[written].float()), (hidden, cell, image, written)

        image = torch.arange(len(images), device=images.device)
        return step, (hidden, cell, image, image.new_empty(len(images), 0))


DECODER = TopicDecoder
