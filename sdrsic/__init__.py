"""Captions, tags and search for aerial and satellite images.

    import sdrsic

    sdrsic.load().caption("photo.tif")
    sdrsic.index("imagery", "city")
    rows = sdrsic.search("city", "swimming pools")

The names in ``__all__`` are the whole public API; every submodule is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sdrsic.api.change import change
from sdrsic.api.datasets import audit
from sdrsic.api.indexes import index, search
from sdrsic.api.layers import find, layers, overview, trust
from sdrsic.api.maps import draw_map as map
from sdrsic.api.models import caption, load
from sdrsic.api.rows import read, to_geodataframe, write
from sdrsic.api.scores import compare, score
from sdrsic.api.training import train
from sdrsic.api.workspaces import Workspace
from sdrsic.runtime.errors import SdrsicError

if TYPE_CHECKING:
    from sdrsic.decoding.topics import TopicCaption
    from sdrsic.indexing.index import Index
    from sdrsic.inference.model import Model
    from sdrsic.metrics.own import OwnMetric
    from sdrsic.models.own import OwnDecoder

__all__ = [
    "Index",
    "Model",
    "OwnDecoder",
    "OwnMetric",
    "SdrsicError",
    "TopicCaption",
    "Workspace",
    "audit",
    "caption",
    "change",
    "compare",
    "find",
    "index",
    "layers",
    "load",
    "map",
    "overview",
    "read",
    "score",
    "search",
    "to_geodataframe",
    "train",
    "trust",
    "write",
]

_LAZY = {
    "Index": "indexing.index",
    "Model": "inference.model",
    "OwnDecoder": "models.own",
    "OwnMetric": "metrics.own",
    "TopicCaption": "decoding.topics",
}


def __getattr__(name: str) -> Any:
    """Import a class only when it is asked for, since most of them need torch."""
    if name in _LAZY:
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
