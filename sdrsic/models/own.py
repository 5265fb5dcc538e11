"""A user's own decoder: the class that they extend, its file, and what makes a full ``Decoder`` of it."""

import inspect
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sdrsic.formats.model_folder import DECODER
from sdrsic.models.base import Decoder, DecoderSettings, Sizes
from sdrsic.models.layers import PAD, Blocks, CellStandardizer, State
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.own_code import own_class, read_own
from sdrsic.runtime.params import DECODERS

TRUST = "SDRSIC_TRUST_CODE"
IGNORED = -100  # the target that torch's losses skip by default
_workspace = ContextVar[Path | None]("workspace", default=None)  # whose decoders are the user's own


class OwnDecoder(nn.Module, ABC):
    """The base of your own decoder. Write ``__init__(self, settings, features, words)``, ``begin`` and ``step``.

    With ``uses_cells = True``, ``__init__`` is also given the width of a cell, and ``begin`` the cells themselves.
    ``loss`` and ``look`` are optional.
    """

    Settings: ClassVar[type[DecoderSettings]] = DecoderSettings
    uses_cells: ClassVar[bool] = False

    @abstractmethod
    def begin(self, features: Tensor, *cells: Tensor) -> tuple[Tensor, ...]:
        """Return the first state, a tuple of tensors with B rows each.

        The pooled features (B, F) and any cells (B, G, C) are standardised. The cells come in reading order.
        """

    @abstractmethod
    def step(self, words: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Read the last words (B,) and the state, and return the next word's logits (B, V) and the next state."""

    def loss(self, logits: Tensor, targets: Tensor, state: tuple[Tensor, ...]) -> Tensor:
        """Return each caption's loss (B,), summed over its words. By default it is the cross-entropy.

        ``logits`` is (B, T, V). Past a caption's end, ``targets`` (B, T) is -100, which torch's losses ignore.
        ``state`` is each caption's state after its last step.
        """
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none").view_as(targets).sum(1)

    def look(self, state: tuple[Tensor, ...]) -> Tensor:
        """Return the attention (B, G) of the step that gave this state. If you write this, sdrsic can draw it."""
        raise NotImplementedError


class Unrolled(Decoder):
    """Trains an ``OwnDecoder`` by taking its steps along the true captions."""

    own_class: ClassVar[Any]

    def __init__(self, settings: DecoderSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        self.image_width, self.words = sizes.features, sizes.words
        self.file = DECODERS / f"{settings.architecture}.py"
        self.cells = CellStandardizer(sizes.features, sizes.cell_width) if self.attends else None
        arguments = (settings, sizes.features, sizes.words, *[sizes.cell_width] * self.attends)
        self.own = self.own_class(*arguments)

    @classmethod
    def can_look(cls) -> bool:
        return cls.attends and cls.own_class.look is not OwnDecoder.look

    def prepare(self, features: Blocks, words: Sequence[Sequence[int]]) -> None:
        super().prepare(features, words)
        if self.cells:
            self.cells.prepare(features)

    def embed(self, features: Tensor) -> Tensor:
        pooled = self.standardize(features)
        return torch.cat([pooled, self.cells(features).flatten(1)], 1) if self.cells else pooled

    def begin(self, images: Tensor) -> State:
        pooled, rest = images[:, : self.image_width], images[:, self.image_width :]
        cells = [rest.unflatten(1, (-1, len(self.cells.mean)))] if self.cells else []
        return self._checked(self.own.begin(pooled, *cells), len(images), "begin")

    def step(self, words: Tensor, state: State) -> tuple[Tensor, State]:
        result, shape = self.own.step(words, state), (len(words), self.words)
        if not isinstance(result, tuple) or len(result) != 2 or getattr(result[0], "shape", None) != shape:
            raise SdrsicError(f"{self.file}: `step` should return (logits, state), with logits of shape {shape}.")
        return result[0], self._checked(result[1], len(words), "step")

    def forward(self, images: Tensor, words: Tensor) -> Tensor:
        return self._unroll(images, words, lambda logits, _: logits)[0]

    def read(self, images: Tensor, words: Tensor, targets: Tensor) -> tuple[Tensor, Tensor | None]:
        if self.own_class.loss is OwnDecoder.loss:
            return self(images, words), None
        logits, ends = self._unroll(images, words, lambda logits, _: logits)
        order = torch.cat([rows for rows, _ in ends]).argsort()
        last = tuple(torch.cat(parts)[order] for parts in zip(*(state for _, state in ends), strict=True))
        given = _padded(logits, words), targets.masked_fill(targets == PAD, IGNORED), last
        own = self._shaped(self.own.loss(*given), (len(words),), "loss")
        return logits, own - OwnDecoder.loss(self.own, *given)

    def look(self, images: Tensor, words: Tensor) -> Tensor:
        assert self.cells
        cells = (images.shape[1] - self.image_width) // len(self.cells.mean)

        def attention(logits: Tensor, state: State) -> Tensor:
            return self._shaped(self.own.look(state), (len(logits), cells), "look")

        return _padded(self._unroll(images, words, attention)[0], words)

    def _unroll(
        self, images: Tensor, words: Tensor, take: Callable[[Tensor, State], Tensor]
    ) -> tuple[Tensor, list[tuple[Tensor, State]]]:
        """Step along padded captions, dropping each at its end.

        Return what ``take`` gives of every step's logits and state, as (N, ·) caption by caption, and the numbers of
        the captions that end at each step, with their states.
        """
        state, rows = self.begin(images), torch.arange(len(words), device=words.device)
        lengths, taken, places, ends = (words != PAD).sum(1), [], [], []
        for place in range(int(lengths.max())):
            logits, state = self.step(words[rows, place], state)
            taken.append(take(logits, state))
            places.append(rows * words.shape[1] + place)
            if (ended := lengths[rows] == place + 1).any():
                ends.append((rows[ended], tuple(part[ended] for part in state)))
                going_on = (~ended).nonzero()[:, 0]
                rows, state = rows[going_on], tuple(part.index_select(0, going_on) for part in state)
        return torch.cat(taken).index_select(0, torch.cat(places).argsort()), ends

    def _shaped(self, result: Any, shape: tuple[int, ...], method: str) -> Tensor:
        if not isinstance(result, Tensor) or result.shape != shape:
            raise SdrsicError(
                f"{self.file}: `{method}` should return a tensor of shape {shape}, a row for each caption."
            )
        return result

    def _checked(self, state: object, rows: int, method: str) -> State:
        parts = state if isinstance(state, tuple) else ()
        if not parts or not all(isinstance(part, Tensor) and part.shape[:1] == (rows,) for part in parts):
            raise SdrsicError(f"{self.file}: the state from `{method}` should be a tuple of tensors with {rows} rows.")
        return parts


def _padded(rows: Tensor, words: Tensor) -> Tensor:
    """Spread rows (N, ·) over the places (B, T) where ``words`` has a word, with zeros elsewhere."""
    return rows.new_zeros(*words.shape, rows.shape[1]).index_put((words != PAD,), rows)


def settings_class(architecture: str, code: bytes) -> type[DecoderSettings]:
    """Run a decoder's file, and return its settings' class, which builds that decoder."""
    file = DECODERS / f"{architecture}.py"
    own = own_class(code, file, "DECODER", OwnDecoder)
    if not isinstance(own.Settings, type) or not issubclass(own.Settings, DecoderSettings):
        raise SdrsicError(f"{file}: {own.__name__}.Settings should be a subclass of sdrsic.OwnDecoder.Settings.")
    _require_arguments(own, file)
    decoder = type(own.__name__, (Unrolled,), {"own_class": own, "code": code, "attends": bool(own.uses_cells)})
    return type("Settings", (own.Settings,), {"__module__": own.__module__, "network_class": lambda _: decoder})


def _require_arguments(own: type[OwnDecoder], file: Path) -> None:
    """Refuse a class whose methods cannot take what they will be given, which depends on ``uses_cells``."""
    given = {"__init__": ["settings", "features", "words"], "begin": ["features"]}
    for (method, names), further in zip(given.items(), ("cell_width", "cells"), strict=True):
        arguments = ["self", *names, *[further] * bool(own.uses_cells)]
        try:
            inspect.signature(getattr(own, method)).bind(*arguments)
        except TypeError:
            raise SdrsicError(
                f"{file}: as `uses_cells` is {bool(own.uses_cells)}, `{method}` should take ({', '.join(arguments)})."
            ) from None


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
    return read_own((_workspace.get() or Path()) / DECODERS, architecture)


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
