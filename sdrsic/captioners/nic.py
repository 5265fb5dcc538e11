"""NIC (Vinyals et al. 2015), which is step 1 of SD-RSIC: an LSTM whose first input is the image."""

from typing import ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from sdrsic.captioners.interface import CaptionerSettings, Decoder, Sizes
from sdrsic.formats.vocabulary import PAD, START
from sdrsic.sequence.dropout import Dropout
from sdrsic.sequence.lstm import project_context, project_inputs, run_lstm, step_lstm
from sdrsic.sequence.packing import Packing
from sdrsic.sequence.search import Rows, Step


class NicSettings(CaptionerSettings):
    dropout: float = Field(default=0.5, ge=0, lt=1)  # of the LSTM's output
    feature_dropout: float = Field(default=0.5, ge=0, lt=1)
    image_input: Literal["first", "every_step"] = "first"  # as in the paper, or as in its authors' code


class Nic(Decoder):
    Settings: ClassVar[type[CaptionerSettings]] = NicSettings

    def __init__(self, settings: NicSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        features, words, width = sizes.features, sizes.words, settings.width
        self.every_step = settings.image_input == "every_step"
        self.feature_dropout = Dropout(settings.feature_dropout)
        self.image = nn.Linear(features, width)
        self.embedding = nn.Embedding(words, width)
        self.lstm = nn.LSTM(width + self.context_width(settings), width)
        self.dropout = Dropout(settings.dropout)
        self.output = nn.Linear(width, words)

    def context_width(self, settings: NicSettings) -> int:
        return settings.width * self.every_step

    def context(self, images: Tensor) -> Tensor | None:
        """What every gate receives at every step, if anything."""
        return images if self.every_step else None

    def embed(self, features: Tensor) -> Tensor:
        return self.image(self.feature_dropout(self.standardize(features)))  # e_i, (B, W)

    def forward(self, images: Tensor, captions: np.ndarray, packing: Packing) -> Tensor:
        return self.output(self.dropout(self.read(images, captions, packing)))  # Eq. 4, (N, V)

    def read(self, images: Tensor, captions: np.ndarray, packing: Packing) -> Tensor:
        """Eq. 2 and 3, (N, W). The LSTM reads the image, the start token, and each word but the last."""
        reading = Packing((captions != PAD).sum(1) + 1, packing.device)  # the B images, then `packing`
        previous = np.where(packing.step == 0, START, captions[packing.sequence, packing.step - 1])  # (N,)
        words, rows = np.unique(previous, return_inverse=True)
        table = torch.cat([images[:, : self.lstm.hidden_size], self.embedding(packing.send(words))])
        rows = np.concatenate([reading.order, len(images) + rows])
        hidden, _ = run_lstm(self.lstm, table, packing.send(rows), reading, context=self.context(images))
        return hidden[len(images) :]

    def start(self, images: Tensor) -> tuple[Step, Rows]:
        def step(words: Tensor, state: Rows) -> tuple[Tensor, Rows]:
            state = self.advance(words, state)
            return self.output(state[0]).log_softmax(1), state

        return step, self.begin(images)

    def begin(self, images: Tensor) -> Rows:
        """The LSTM's output and cell after the image, and what the context adds to its gates."""
        given = self.context(images)
        context = [] if given is None else [project_context(self.lstm, given)]
        gates = sum(context, project_inputs(self.lstm, images[:, : self.lstm.hidden_size]))
        return *step_lstm(self.lstm, gates, None), *context

    def advance(self, words: Tensor, state: Rows) -> Rows:
        hidden, cell, *context = state
        distinct, rows = words.unique(return_inverse=True)
        gates = sum(context, project_inputs(self.lstm, self.embedding(distinct)).index_select(0, rows))
        return *step_lstm(self.lstm, gates, (hidden, cell)), *context


DECODER = Nic
