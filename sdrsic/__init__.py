"""Captions for aerial and satellite images.

    import sdrsic

    model = sdrsic.load("data/models/ucm-resnet50-sdrsic-news-0")
    model.caption("photo.tif")

The names in ``__all__`` are the whole public API; every submodule is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sdrsic.runtime.errors import SdrsicError

if TYPE_CHECKING:
    from sdrsic.api import Model, load
    from sdrsic.captioners.own import OwnDecoder
    from sdrsic.topical.captions import TopicCaption

__all__ = ["Model", "OwnDecoder", "SdrsicError", "TopicCaption", "load"]


def __getattr__(name: str) -> Any:
    """Import torch only once a model is asked for."""
    if name in __all__:
        return getattr(import_module("sdrsic.captioners.own" if name == "OwnDecoder" else "sdrsic.api"), name)
    raise AttributeError(f"module 'sdrsic' has no attribute {name!r}")
