"""One thin module per stage of dvc.yaml: read params, call the library, write outputs."""

import sys
from collections.abc import Callable

from sdrsic.core.errors import exit_on_error
from sdrsic.gate import require_valid_params
from sdrsic.runtime import keep_freed_memory


def run(stage: Callable[..., None]) -> None:
    """Call a stage with the arguments that dvc.yaml gives it."""
    with exit_on_error():
        require_valid_params()
        keep_freed_memory()
        stage(*sys.argv[1:])
