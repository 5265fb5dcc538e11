"""Running a Python file of the user's own, such as a decoder or a metric, and reporting its mistakes by line."""

import hashlib
import inspect
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from sdrsic.runtime.errors import SdrsicError


def read_own(folder: Path, name: object) -> bytes:
    """Return the content of NAME.py in the folder, or nothing if there is no such file."""
    path = folder / f"{name}.py"
    return path.read_bytes() if str(name).isidentifier() and path.is_file() else b""


def own_class(code: bytes, file: Path, variable: str, base: type) -> Any:
    """Run the code, and return the subclass of ``base`` that it assigns to ``variable``. Messages name ``file``.

    Every call runs the code again and returns a new class.
    """
    module = ModuleType(f"sdrsic_own_{hashlib.sha256(code).hexdigest()[:16]}")
    sys.modules[module.__name__] = module  # pydantic and dataclasses look up a class's names there
    with own_errors(file):
        exec(compile(code, file, "exec"), vars(module))
    found = getattr(module, variable, None)
    if not isinstance(found, type) or not issubclass(found, base):
        raise SdrsicError(f"{file} should end with `{variable} = YourClass`, a subclass of sdrsic.{base.__name__}.")
    if inspect.isabstract(found):
        raise SdrsicError(f"{file}: {found.__name__} lacks the method `{min(vars(found)['__abstractmethods__'])}`.")
    return found


@contextmanager
def own_errors(file: Path) -> Iterator[None]:
    """Turn any exception in the block into a message that names the last line of ``file`` that ran."""
    try:
        yield
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
        where = f"{file}, line {lines[-1]}" if lines else file
        raise SdrsicError(f"{where}: {type(error).__name__}: {error}") from None
