"""A user's own decoder: the class that they extend, its file, and what makes a full ``Decoder`` of it."""

import hashlib
import os
import sys
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from sdrsic.formats.model_folder import DECODER
from sdrsic.models.base import Decoder, DecoderSettings, Sizes
from sdrsic.models.layers import PAD, State
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.params import DECODERS
from sdrsic.runtime.progress import wording

TRUST = "SDRSIC_TRUST_CODE"
_workspace = ContextVar[Path | None]("workspace", default=None)  # whose decoders are the user's own


class OwnDecoder(nn.Module, ABC):
    """Write ``__init__(self, settings, features, words)``, ``begin`` and ``step``. They serve training and search."""

    Settings: ClassVar[type[DecoderSettings]] = DecoderSettings

    @abstractmethod
    def begin(self, features: Tensor) -> tuple[Tensor, ...]:
        """Return the first state, a tuple of tensors with B rows each, from standardised features (B, F)."""

    @abstractmethod
    def step(self, words: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Read the last words (B,) and the state, and return the next word's logits (B, V) and the next state."""


class Unrolled(Decoder):
    """Trains an ``OwnDecoder`` by taking its steps along the true captions."""

    own_class: ClassVar[Any]

    def __init__(self, settings: DecoderSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        self.image_width, self.words = sizes.features, sizes.words
        self.file = DECODERS / f"{settings.architecture}.py"
        self.own = self.own_class(settings, sizes.features, sizes.words)

    def embed(self, features: Tensor) -> Tensor:
        return self.standardize(features)

    def begin(self, images: Tensor) -> State:
        return self._checked(self.own.begin(images), len(images), "begin")

    def step(self, words: Tensor, state: State) -> tuple[Tensor, State]:
        result, shape = self.own.step(words, state), (len(words), self.words)
        if not isinstance(result, tuple) or len(result) != 2 or getattr(result[0], "shape", None) != shape:
            raise SdrsicError(f"{self.file}: `step` should return (logits, state), with logits of shape {shape}.")
        return result[0], self._checked(result[1], len(words), "step")

    def forward(self, images: Tensor, words: Tensor) -> Tensor:
        state, rows, logits, places = self.begin(images), torch.arange(len(words), device=words.device), [], []
        for place, column in enumerate(words.T):
            going_on = (column[rows] != PAD).nonzero()[:, 0]
            if len(rows := rows[going_on]):
                scores, state = self.step(column[rows], tuple(part.index_select(0, going_on) for part in state))
                logits.append(scores)
                places.append(rows * words.shape[1] + place)
        return torch.cat(logits).index_select(0, torch.cat(places).argsort())

    def _checked(self, state: object, rows: int, method: str) -> State:
        parts = state if isinstance(state, tuple) else ()
        if not parts or not all(isinstance(part, Tensor) and part.shape[:1] == (rows,) for part in parts):
            raise SdrsicError(f"{self.file}: the state from `{method}` should be a tuple of tensors with {rows} rows.")
        return parts


@cache
def settings_class(architecture: str, code: bytes) -> type[DecoderSettings]:
    """Run a decoder's file, and return its settings' class, which builds that decoder."""
    file = str(DECODERS / f"{architecture}.py")
    module = ModuleType(f"sdrsic_decoder_{hashlib.sha256(code).hexdigest()[:16]}")
    sys.modules[module.__name__] = module  # where pydantic and dataclasses look up its names
    try:
        exec(compile(code, file, "exec"), vars(module))
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        where = wording(f"{file}, line {lines[-1]}") if lines else file
        raise SdrsicError(f"{where}: {type(error).__name__}: {error}") from None

    own = getattr(module, "DECODER", None)
    if not isinstance(own, type) or not issubclass(own, OwnDecoder):
        raise SdrsicError(f"{file} should end with `DECODER = YourClass`, a subclass of sdrsic.OwnDecoder.")
    if own.__abstractmethods__:
        raise SdrsicError(f"{file}: {own.__name__} lacks the method `{min(own.__abstractmethods__)}`.")
    if not isinstance(own.Settings, type) or not issubclass(own.Settings, DecoderSettings):
        raise SdrsicError(f"{file}: {own.__name__}.Settings should be a subclass of sdrsic.OwnDecoder.Settings.")
    decoder = type(own.__name__, (Unrolled,), {"own_class": own, "code": code})
    return type("Settings", (own.Settings,), {"__module__": module.__name__, "network_class": lambda _: decoder})


@contextmanager
def decoders_of(root: Path) -> Iterator[None]:
    """Within the block, look for the user's own decoders in this workspace, and not in the working directory."""
    token = _workspace.set(root)
    try:
        yield
    finally:
        _workspace.reset(token)


def workspace_code(architecture: object) -> bytes:
    """Return the content of decoders/NAME.py, or nothing if there is no such file."""
    path = (_workspace.get() or Path()) / DECODERS / f"{architecture}.py"
    return path.read_bytes() if str(architecture).isidentifier() and path.is_file() else b""


def trusted_code(folder: Path, architecture: object) -> bytes:
    """Return a model folder's code. It may come from anyone, so the user must have the same code or allow it."""
    path = folder / DECODER
    code = path.read_bytes() if path.is_file() else b""
    if code and code != workspace_code(architecture) and os.environ.get(TRUST) != "1":
        raise SdrsicError(
            f"{folder} has a decoder of its own, and opening it would run {path}, which differs from every file in "
            f"./{DECODERS}. Go to the workspace that trained it, or read that file and set {TRUST}=1."
        )
    return code
