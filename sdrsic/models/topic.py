"""The topic-specific captioner (Zhou, Mao and Wang 2017), whose equation numbers these are. K counts the topics."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from sdrsic.models.base import Decoder, DecoderSettings, Factors, Penalty, Power, Rate, Share, Sizes, register_model
from sdrsic.models.layers import PAD, State, WordLSTM, unpadded


class TopicSettings(DecoderSettings):
    SEARCH: ClassVar[tuple[str, ...]] = (*DecoderSettings.SEARCH, "repeat_penalty", "stress")

    learning_rate: Rate = 5e-4
    dropout: Share = 0.5  # of the word embeddings, the LSTM's output and H
    feature_dropout: Share = 0.5
    # The paper's search has none of these three aids.
    length_power: Power = 1.0
    repeat_penalty: Penalty = 3.0  # off the log-probability of a content word already written
    stress: Factors = [1.0, 1.25, 1.5, 1.75]


@register_model("topic")
class TopicDecoder(Decoder):
    Settings = TopicSettings
    family = "topic"

    def __init__(self, settings: TopicSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        width = settings.width
        self.image_width = 3 * width  # the LSTM's state after the image, and H
        self.phi = nn.Buffer(torch.zeros(sizes.topics, sizes.words))  # each topic's distribution over the words
        self.threshold = nn.Buffer(torch.ones(()))  # the probability from which a topic counts as found
        self.feature_dropout, self.dropout = nn.Dropout(settings.feature_dropout), nn.Dropout(settings.dropout)
        self.image = nn.Linear(sizes.features, width)
        self.embedding = nn.Embedding(sizes.words, width)
        self.lstm = WordLSTM(width, width)
        self.predictor = nn.Linear(width, sizes.topics)
        self.mix_image, self.mix_topic = nn.Linear(width, width), nn.Linear(width, width)
        nn.init.ones_(self.mix_image.bias)  # a product of two small factors would give neither a gradient
        # Eq. 14's softmax over [m_t, H], as the sum of two products.
        self.output, self.topic_output = nn.Linear(width, sizes.words), nn.Linear(width, sizes.words, bias=False)

    def see(self, features: Tensor) -> Tensor:
        """Return the LSTM's output I after reading the image, beside its cell, as (B, 2W)."""
        return torch.cat(self.lstm.begin(self.image(self.feature_dropout(self.standardize(features)))), 1)

    def predict(self, seen: Tensor) -> Tensor:
        """Return the topics' logits (B, K), which are Eq. 5 before its sigmoid."""
        return self.predictor(seen.chunk(2, 1)[0])

    def about(self, seen: Tensor, topics: Tensor, stress: float = 1) -> Tensor:
        """Embed (B, 3W) each image under its topic, whose distance from the mean topic is multiplied by ``stress``."""
        topic = self.phi.mean(0).lerp(self.phi[topics], stress) @ self.embedding.weight  # Eq. 7
        return torch.cat([seen, self.mix_image(seen.chunk(2, 1)[0]) * self.mix_topic(topic)], 1)  # Eq. 8

    def embed(self, features: Tensor) -> Tensor:
        """Embed each image under its likeliest topic."""
        seen = self.see(features)
        return self.about(seen, self.predict(seen).argmax(1))

    def begin(self, images: Tensor) -> State:
        """Return what H adds to every word's logits (B, V), and then the LSTM's state."""
        hidden, cell, mixed = images.chunk(3, 1)
        return self.topic_output(self.dropout(mixed)), hidden, cell

    def step(self, words: Tensor, state: State) -> tuple[Tensor, State]:
        topical, recurrent = state[0], self.lstm.step(self.embedding.weight, words, state[1:])  # Eq. 9 to 13
        return self.output(recurrent[0]) + topical, (topical, *recurrent)  # Eq. 14

    def forward(self, images: Tensor, words: Tensor) -> Tensor:
        """A word's embedding has one dropout mask for the whole batch."""
        state = self.begin(images)
        hidden, _ = self.lstm.read(self.dropout(self.embedding.weight), words, state[1:])  # Eq. 9 to 13
        caption = (words != PAD).nonzero()[:, 0]  # (N,) the row that each word belongs to
        return self.output(self.dropout(unpadded(hidden, words))) + state[0].index_select(0, caption)  # Eq. 14
