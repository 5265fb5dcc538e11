"""Each stage of dvc.yaml is one thin module, which reads params, calls the library and writes outputs."""

import gc
import os
import sys
from collections.abc import Callable
from pathlib import Path

from sdrsic.runtime.devices import LAUNCHED, keep_freed_memory
from sdrsic.runtime.errors import exit_on_error
from sdrsic.runtime.files import WORK, exclusive
from sdrsic.runtime.torchrun import OPTIONS, end_with, launch, process_group, started_by
from sdrsic.workspace.params import require_valid_params

gc.disable()  # until `run`: searching torch for garbage while it is imported takes a quarter of a short stage


def run(stage: Callable[..., None], parallel: bool = False) -> None:
    """Call a stage with the arguments that dvc.yaml gives it. A ``parallel`` one can be shared among ranks."""
    gc.freeze()
    gc.enable()
    module, arguments = Path(sys.argv[0]).stem, sys.argv[1:]
    name = "-".join([module, *arguments])
    with exit_on_error():
        keep_freed_memory()
        if LAUNCHED in os.environ:
            with process_group():
                return stage(*arguments)
        if "DVC_STAGE" in os.environ:
            end_with(started_by(f"-m stages.{module}"))
        require_valid_params(Path())
        with exclusive(WORK / "locks" / name, f"{name} is still running in another process. End it: its work is kept."):
            if parallel and os.environ.get(OPTIONS):
                raise SystemExit(launch(f"stages.{module}", arguments))
            stage(*arguments)
