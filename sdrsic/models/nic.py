"""NIC (Vinyals et al. 2015), which is step 1 of SD-RSIC: an LSTM whose first input is the image.

Equation numbers are those of SD-RSIC (Sumbul, Nayak and Demir 2021).
"""

from typing import Literal

from torch import Tensor, nn

from sdrsic.models.base import Decoder, DecoderSettings, Share, Sizes, register_model
from sdrsic.models.layers import State, WordLSTM, unpadded


class NicSettings(DecoderSettings):
    dropout: Share = 0.5  # of the LSTM's output
    feature_dropout: Share = 0.5
    image_input: Literal["first", "every_step"] = "first"  # as in the paper, or as in its authors' code


@register_model("nic")
class Nic(Decoder):
    Settings = NicSettings

    def __init__(self, settings: NicSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        width, self.every_step = settings.width, settings.image_input == "every_step"
        self.feature_dropout = nn.Dropout(settings.feature_dropout)
        self.image = nn.Linear(sizes.features, width)
        self.embedding = nn.Embedding(sizes.words, width)
        self.lstm = WordLSTM(2 * width if self.every_step else width, width)
        self.dropout = nn.Dropout(settings.dropout)
        self.output = nn.Linear(width, sizes.words)

    def embed(self, features: Tensor) -> Tensor:
        return self.image(self.feature_dropout(self.standardize(features)))  # (B, W)

    def begin(self, images: Tensor) -> State:
        """Eq. 2: the LSTM reads the image before any word."""
        return self.lstm.begin(images, images) if self.every_step else self.lstm.begin(images)

    def step(self, words: Tensor, state: State) -> tuple[Tensor, State]:
        state = self.lstm.step(self.embedding.weight, words, state)  # Eq. 3
        return self.output(state[0]), state  # Eq. 4, (B, V)

    def forward(self, images: Tensor, words: Tensor) -> Tensor:
        hidden, _ = self.lstm.read(self.embedding.weight, words, self.begin(images))  # Eq. 3, (B, T, W)
        return self.output(self.dropout(unpadded(hidden, words)))  # Eq. 4, (N, V)
