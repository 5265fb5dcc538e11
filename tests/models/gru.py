"""A user's own decoder that reads only the pooled features."""

from torch import nn

import sdrsic


class Gru(sdrsic.OwnDecoder):
    class Settings(sdrsic.OwnDecoder.Settings):
        dropout: float = 0.5

    def __init__(self, settings, features, words):
        super().__init__()
        self.image, self.embedding = nn.Linear(features, settings.width), nn.Embedding(words, settings.width)
        self.cell, self.dropout = nn.GRUCell(settings.width, settings.width), nn.Dropout(settings.dropout)
        self.output = nn.Linear(settings.width, words)

    def begin(self, features):
        return (self.image(self.dropout(features)).tanh(),)

    def step(self, words, state):
        hidden = self.cell(self.embedding(words), state[0])
        return self.output(self.dropout(hidden)), (hidden,)


DECODER = Gru
