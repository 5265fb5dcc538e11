"""Captions for aerial and satellite images.

    import sdrsic

    sdrsic.load().caption("photo.tif")
    model = sdrsic.train("my_images", start="ready")

The names in ``__all__`` are the whole public API; every submodule is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sdrsic.api.datasets import audit
from sdrsic.api.indexes import index, search
from sdrsic.api.maps import draw_map as map
from sdrsic.api.models import load
from sdrsic.api.rows import read, to_geodataframe, write
from sdrsic.api.scores import compare, score
from sdrsic.api.training import train
from sdrsic.api.workspaces import Workspace
from sdrsic.runtime.errors import SdrsicError

if TYPE_CHECKING:
    from sdrsic.decoding.topics import TopicCaption
    from sdrsic.inference.model import Model
    from sdrsic.models.own import OwnDecoder

__all__ = ["Model", "OwnDecoder", "SdrsicError", "TopicCaption", "index", "load", "map", "score", "search", "train"]
__all__ += ["read", "to_geodataframe", "write"]
__all__ += ["Workspace", "audit", "compare"]

_NEED_TORCH = {"Model": "inference.model", "OwnDecoder": "models.own", "TopicCaption": "decoding.topics"}


def __getattr__(name: str) -> Any:
    """Import torch only once a model is asked for."""
    if name in _NEED_TORCH:
        return getattr(import_module(f"{__name__}.{_NEED_TORCH[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
