"""A user's own decoder: the class that they extend, and what makes a full ``Decoder`` of it."""

import hashlib
import sys
import traceback
from abc import ABC, abstractmethod
from functools import cache
from types import ModuleType
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from sdrsic.captioners.interface import CaptionerSettings, Decoder, Sizes
from sdrsic.formats.vocabulary import START
from sdrsic.formats.workspace import DECODERS
from sdrsic.runtime.errors import SdrsicError
from sdrsic.sequence.packing import Packing
from sdrsic.sequence.search import Rows, Step


class OwnDecoder(nn.Module, ABC):
    """Write ``__init__(self, settings, features, words)``, ``begin`` and ``step``. They serve training and search."""

    Settings: ClassVar[type[CaptionerSettings]] = CaptionerSettings

    @abstractmethod
    def begin(self, features: Tensor) -> tuple[Tensor, ...]:
        """From standardised features (B, F), the first state: a tuple of tensors with B rows each."""

    @abstractmethod
    def step(self, words: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, tuple[Tensor, ...]]:
        """From the last words (B,) and the state, the next word's logits (B, V) and the next state."""


class Unrolled(Decoder):
    """Trains an ``OwnDecoder`` by taking its steps along the true captions."""

    own_class: ClassVar[Any]

    def __init__(self, settings: CaptionerSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        self.image_width, self.words = sizes.features, sizes.words
        self.file = DECODERS / f"{settings.architecture}.py"
        self.own = self.own_class(settings, sizes.features, sizes.words)

    def embed(self, features: Tensor) -> Tensor:
        return self.standardize(features)

    def forward(self, images: Tensor, captions: np.ndarray, packing: Packing) -> Tensor:
        previous = np.where(packing.step == 0, START, captions[packing.sequence, packing.step - 1])  # (N,)
        state, steps = self._begin(images.index_select(0, packing.send(packing.order))), []
        for words in packing.send(previous).split(packing.sizes):  # the longest captions come first, and end last
            logits, state = self._step(words, tuple(part[: len(words)] for part in state))
            steps.append(logits)
        return torch.cat(steps)

    def start(self, images: Tensor) -> tuple[Step, Rows]:
        def step(words: Tensor, state: Rows) -> tuple[Tensor, Rows]:
            logits, state = self._step(words, state)
            return logits.log_softmax(1), state

        return step, self._begin(images)

    def _begin(self, features: Tensor) -> Rows:
        return self._checked(self.own.begin(features), len(features), "begin")

    def _step(self, words: Tensor, state: Rows) -> tuple[Tensor, Rows]:
        result, shape = self.own.step(words, state), (len(words), self.words)
        if not isinstance(result, tuple) or len(result) != 2 or getattr(result[0], "shape", None) != shape:
            raise SdrsicError(f"{self.file}: `step` should return (logits, state), with logits of shape {shape}.")
        return result[0], self._checked(result[1], len(words), "step")

    def _checked(self, state: object, rows: int, method: str) -> Rows:
        parts = state if isinstance(state, tuple) else ()
        if not parts or not all(isinstance(part, Tensor) and part.shape[:1] == (rows,) for part in parts):
            raise SdrsicError(f"{self.file}: the state from `{method}` should be a tuple of tensors with {rows} rows.")
        return parts


@cache
def settings_class(architecture: str, code: bytes) -> type[CaptionerSettings]:
    """Run a decoder's file, and return its settings' class, which builds that decoder."""
    file = str(DECODERS / f"{architecture}.py")
    module = ModuleType(f"sdrsic_decoder_{hashlib.sha256(code).hexdigest()[:16]}")
    sys.modules[module.__name__] = module  # where pydantic and dataclasses look up its names
    try:
        exec(compile(code, file, "exec"), vars(module))
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        where = f"{file}, line {lines[-1]}" if lines else file
        raise SdrsicError(f"{where}: {type(error).__name__}: {error}") from None

    own = getattr(module, "DECODER", None)
    if not isinstance(own, type) or not issubclass(own, OwnDecoder):
        raise SdrsicError(f"{file} should end with `DECODER = YourClass`, a subclass of sdrsic.OwnDecoder.")
    if own.__abstractmethods__:
        raise SdrsicError(f"{file}: {own.__name__} lacks the method `{min(own.__abstractmethods__)}`.")
    if not isinstance(own.Settings, type) or not issubclass(own.Settings, CaptionerSettings):
        raise SdrsicError(f"{file}: {own.__name__}.Settings should be a subclass of sdrsic.OwnDecoder.Settings.")
    decoder = type(own.__name__, (Unrolled,), {"own_class": own, "code": code})
    return type("Settings", (own.Settings,), {"__module__": module.__name__, "decoder_class": lambda _: decoder})
