"""Annotation layouts.

Each is one module, listed here, with its files' ``SUFFIXES`` and a ``read(source)`` that gives None for another
layout's file. A file goes to the first that takes it. ``sidecars`` is apart, as its captions are in many files.
"""

from functools import cache
from importlib import import_module
from types import ModuleType

LAYOUTS = ("karpathy", "nwpu", "coco", "records", "flickr", "delimited", "xlsx", "parquet")


@cache
def layouts() -> dict[str, ModuleType]:
    return {name: import_module(f"{__name__}.{name}") for name in LAYOUTS}
