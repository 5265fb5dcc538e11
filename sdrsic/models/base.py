"""What every model provides, and the registry of them.

Shapes: B images, F features, T steps, N words in a batch, V words in the vocabulary, W a model's width, G cells.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self, TypeVar

from pydantic import Field, model_validator
from torch import Tensor

from sdrsic.models.layers import Blocks, Standardizer, State
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.params import PARAMS, Settings

Count = Annotated[int, Field(ge=1)]
FewCount = Annotated[int, Field(ge=1, le=1000)]
Share = Annotated[float, Field(ge=0, lt=1)]
Rate = Annotated[float, Field(gt=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Penalty = Annotated[float, Field(ge=0)]
Power = Annotated[float, Field(ge=0, le=2)]
Margin = Annotated[float, Field(gt=0, le=2)]
Counts = Annotated[list[FewCount], Field(min_length=1)]
Factors = Annotated[list[Annotated[float, Field(gt=0, le=10)]], Field(min_length=1)]


class Schedule(Settings):
    """How a model is optimised. The defaults are the SD-RSIC paper's, where it gives one."""

    epochs: Count = 40
    batch_size: Count = 100
    optimizer: Literal["adam", "adagrad"] = "adam"
    learning_rate: Rate = 1e-3
    decay: Rate = 0.8
    decay_patience: Count = 8
    stop_patience: Count = 12
    clip_norm: Positive = 5.0
    min_steps: int = Field(default=0, ge=0)  # epochs go through a small dataset again and again, to take this many
    anneal: bool = False  # lower the rate to nothing over all the epochs and keep the last, with no patience


class ModelSettings(Schedule):
    """A block under ``models`` in params.yaml."""

    SEARCH: ClassVar[tuple[str, ...]] = ()  # the settings that training does not read

    architecture: str
    min_distinct_captions: Count = 3  # of the validation images that select the epoch
    match: int = Field(default=0, ge=0)  # epochs for an image-text match, which search and the confidence use
    tags: int = Field(default=6, ge=0)  # epochs for the tags, which come from a `tags` column or else the captions
    calibrate: bool = True  # without this the captions are corrections, and the start's confidence is kept
    selection: dict[str, Any] = {}  # the search that selects the epoch, where it differs from the default one

    def network_class(self) -> type["Network"]:
        return MODELS[self.architecture]

    def selecting(self, name: str = "model", file: Path = PARAMS) -> Self:
        """Return these settings with the search that selects the epoch."""
        allowed = [key for key in self.SEARCH if key != "consensus"]
        if unknown := [key for key in self.selection if key not in allowed]:
            known = f"Known: {', '.join(allowed)}." if allowed else "This model has no search."
            raise SdrsicError(f"{file}: {name}.selection.{unknown[0]} is not a known parameter. {known}")
        return self.parse(self.model_dump(exclude=set(self.SEARCH)) | self.selection, f"{name}.selection", file)


class DecoderSettings(ModelSettings):
    SEARCH: ClassVar[tuple[str, ...]] = ("beam", "max_length", "length_power", "consensus")

    width: Count = 512
    members: int = Field(default=1, ge=1, le=100)  # of an ensemble
    start: str = ""  # a model folder, or `ready`, whose weights it starts from
    beam: FewCount = 4
    max_length: FewCount = 40
    length_power: Power = 0.0  # search divides a score by its length to this power
    consensus: int = Field(default=0, ge=0, le=1000)  # choose among this many samples, in place of the beam search
    neighbours: int = Field(default=0, ge=0, le=1000)  # similar training images, whose captions judge those samples

    @model_validator(mode="after")
    def _neighbours_need_a_match(self) -> Self:
        if self.neighbours and not self.match:
            raise ValueError("`neighbours` are found with the image-text match, so set `match` too, such as to 8")
        return self


class Sizes(NamedTuple):
    """What a model takes from its data."""

    features: int
    words: int
    topics: int = 0
    cell_width: int = 0
    pool: Sequence[Sequence[Sequence[int]]] = ()  # each training image's captions, for a model that retrieves them
    tags: int = 0
    phrases: Sequence[tuple[Sequence[int], int]] = ()  # each run of words that names a tag, with the tag's place


class Network(Standardizer, ABC):
    """A model of captions. It writes them, as a ``Decoder``, or picks them, as a ``retrieval.Retriever``."""

    Settings: ClassVar[type[ModelSettings]]
    family: ClassVar[str] = "plain"  # its list under grid.models
    attends: ClassVar[bool] = False  # it reads the grid of features
    code: ClassVar[bytes] = b""  # the file that a user's own decoder came from

    def __init__(self, settings: Any, sizes: Sizes) -> None:
        super().__init__(sizes.features)

    @classmethod
    def can_look(cls) -> bool:
        """Return whether the model can show where it looked for each word."""
        return cls.attends

    def prepare(self, features: Blocks, words: Sequence[Sequence[int]]) -> None:
        """Learn whatever stays fixed in training, from the training images and the words that describe each."""
        self.fit_statistics(features())


class Decoder(Network):
    """Writes a caption word by word. Training calls ``forward``; a search calls ``begin`` and then ``step``."""

    def __init__(self, settings: DecoderSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        self.image_width = settings.width  # of the leading columns of `embed`, which sum the image up

    @abstractmethod
    def embed(self, features: Tensor) -> Tensor:
        """Return all that the decoder is told of each image, as (B, ·)."""

    @abstractmethod
    def begin(self, images: Tensor) -> State:
        """Return the state before the first word."""

    @abstractmethod
    def step(self, words: Tensor, state: State) -> tuple[Tensor, State]:
        """Read the last words (B,), and return the next word's logits (B, V) and the next state."""

    @abstractmethod
    def forward(self, images: Tensor, words: Tensor) -> Tensor:
        """Return the logits (N, V) of what follows each of the padded ``words`` (B, T), caption by caption."""

    def read(self, images: Tensor, words: Tensor, targets: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the logits of ``forward``, and whatever the model adds to each caption's cross-entropy, as (B,).

        ``targets`` (B, T) are the padded words that should follow.
        """
        return self(images, words), None

    def look(self, images: Tensor, words: Tensor) -> Tensor:
        """Return the attention (B, T, G) with which each next word is written, if the model ``can_look``."""
        raise NotImplementedError


Kind = TypeVar("Kind", bound=type[Network])
MODELS: dict[str, type[Network]] = {}


def register_model(architecture: str) -> Callable[[Kind], Kind]:
    """Make a class available as ``architecture: NAME`` in params.yaml. The tests cover every registered model."""

    def register(kind: Kind) -> Kind:
        MODELS[architecture] = kind
        return kind

    return register
