"""params.yaml, and settings classes that refuse unknown or out-of-range values by name."""

import difflib
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from sdrsic.runtime.errors import SdrsicError

# The parts of a workspace that its user edits.
PARAMS, PIPELINE_FILE, DECODERS = Path("params.yaml"), Path("dvc.yaml"), Path("decoders")


class Settings(BaseModel):
    """The base of every settings class. Each subclass lives beside the code that uses it."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, values: object, name: str, file: Path = PARAMS) -> Self:
        """Validate the block that ``file`` holds under the dotted ``name``."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = (_describe(cls, problem, name) for problem in error.errors())
            raise SdrsicError(f"{file}: " + "\n  ".join(problems)) from None


def _describe(settings: type[BaseModel], problem: Mapping[str, Any], name: str) -> str:
    where = ".".join(filter(None, [name, *map(str, problem["loc"])]))
    if problem["type"] == "extra_forbidden":
        *parents, key = problem["loc"]
        for parent in (parent for parent in parents if isinstance(parent, str)):  # not a place in a list
            annotation: Any = settings.model_fields[parent].annotation
            settings = (typing.get_args(annotation) or [annotation])[0]
        known = list(settings.model_fields)
        close = difflib.get_close_matches(str(key), known, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"Known: {', '.join(known)}."
        return f"{where} is not a known parameter. {hint}"
    if problem["type"] == "value_error" and not problem["loc"]:  # of the block as a whole
        return f"{where}: {problem['ctx']['error']}."
    if problem["type"] == "missing":
        return f"{where} is missing."
    if problem["type"] == "model_type":
        return f"{where} is {problem['input']!r}: it should be a block of `name: value` lines."
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return f"{where} is {problem['input']!r}: {reason}."


def read_yaml(path: Path) -> dict[str, Any]:
    """Parse as DVC does, by YAML 1.2, where ``1e-4`` is a number."""
    try:
        values = YAML(typ="safe").load(path.read_bytes())
    except FileNotFoundError:
        raise SdrsicError(
            f"There is no {path.name} in {path.parent.absolute()}. "
            "Go to a workspace, or make one with `sdrsic init DIR`."
        ) from None
    except YAMLError as error:
        raise SdrsicError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(values, dict):
        raise SdrsicError(f"{path} should hold `name: value` lines.")
    return values


def param(*keys: str, root: Path = Path()) -> Any:
    """Return one block of the params.yaml in ``root``, as in ``param("models", "nic")``."""
    value: Any = read_yaml(root / PARAMS)
    for key in keys:
        if not isinstance(value, dict) or key not in value:
            raise SdrsicError(f"{PARAMS}: {'.'.join(keys)} is missing.")
        value = value[key]
    return value
