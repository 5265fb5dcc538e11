"""Running DVC, reading its record of earlier runs, and keeping a stage's checkpoints out of its way."""

import hashlib
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import WORK, sha256
from sdrsic.runtime.fingerprints import Code
from sdrsic.runtime.params import read_yaml
from sdrsic.runtime.torchrun import end_with

FINISHED = "finished"

LOCK = Path("dvc.lock")
CLAIMS = Path(".dvc/tmp/rwlock")  # the files that each DVC process is reading and writing
AFRESH = "_SDRSIC_AFRESH"  # set by `sdrsic repro --force`


@contextmanager
def work_folder(stage: str, settings: object, inputs: Iterable[Path]) -> Iterator[Path]:
    """Yield the folder for this stage with these settings, inputs and code.

    DVC deletes a stage's outputs before it runs, and a persistent output would resume from a run with other settings.
    So checkpoints go in this undeclared folder. It outlasts the stage, since DVC may yet fail to record the outputs,
    as on a full disk, and then deletes them.
    """
    code = Code().fingerprint(f"stages.{Path(sys.argv[0]).stem}")
    digest = hashlib.sha256(ascii((settings, list(map(sha256, inputs)), code)).encode()).hexdigest()
    folder = WORK / stage / digest[:16]
    (folder.parent / FINISHED).unlink(missing_ok=True)
    clear_finished()
    folder.mkdir(parents=True, exist_ok=True)
    yield folder
    (folder.parent / FINISHED).touch()


def clear_finished(root: Path = Path()) -> None:
    """Remove the folders of stages that DVC has moved on from. Several ranks may do so at once."""
    for mark in list((root / WORK).glob(f"*/{FINISHED}")):
        shutil.rmtree(mark.parent, ignore_errors=True)


def run_dvc(
    arguments: Sequence[str],
    folder: Path = Path(),
    environment: Mapping[str, str] | None = None,
    listen: Callable[[str], None] | None = None,
) -> int:
    """Run DVC in a folder, and return its exit status.

    If ``listen`` is given, it is called with each line of standard error, and standard output is dropped.
    """
    env = _environment() | dict(environment or {})
    pipes: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE} if listen else {}
    command = [sys.executable, "-m", __name__, str(os.getpid()), *arguments]
    with subprocess.Popen(command, cwd=folder, env=env, encoding="utf-8", errors="replace", **pipes) as dvc:
        try:
            while True:
                with suppress(KeyboardInterrupt):  # DVC gets it too, and needs a moment to release its locks
                    while listen and dvc.stderr and (line := dvc.stderr.readline()):
                        listen(line.rstrip("\n"))
                    return dvc.wait()
        except SystemExit:  # SIGTERM, which may have reached this process alone
            _terminate(psutil.Process(dvc.pid))
            raise


def output_of(module: str, *arguments: str, root: Path) -> str:
    """Run a Python module, such as ``dvc``, in a workspace and return what it prints. Raise its error if it fails."""
    command = [sys.executable, "-m", module, *arguments]
    done = subprocess.run(
        command, cwd=root, env=_environment(), capture_output=True, encoding="utf-8", errors="replace", check=False
    )
    if done.returncode:
        raise SdrsicError(re.sub("(?i)^error: ", "", done.stderr.strip()) or f"`python -m {module}` was killed.")
    return done.stdout


def _environment() -> dict[str, str]:
    """Put this interpreter's folder first on PATH, since that is where stage commands look for ``python``."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    return {**os.environ, "PATH": path, "PYTHONUTF8": "1"}


def _terminate(first: psutil.Process) -> None:
    processes = [first, *first.children(recursive=True)]
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    psutil.wait_procs(processes, timeout=10)


def release_dead_claims(root: Path) -> None:
    """Drop the locks of killed DVC processes. DVC waits until they are reaped, which in a container may be never."""
    if not (root / CLAIMS).exists():
        return
    with suppress(json.JSONDecodeError):  # it was killed while writing this file
        claims = json.loads((root / CLAIMS).read_bytes())
        readers = [reader for path in claims.get("read", {}).values() for reader in path]
        if any(_is_running_dvc(claim["pid"]) for claim in [*readers, *claims.get("write", {}).values()]):
            return
    (root / CLAIMS).unlink()


def _is_running_dvc(pid: int) -> bool:
    """Tell whether this process is DVC, and not another program with its number. A killed one gets a moment to end."""
    try:
        process = psutil.Process(pid)
        if "dvc" in " ".join(process.cmdline()):
            psutil.wait_procs([process], timeout=1)
        return process.status() != psutil.STATUS_ZOMBIE and "dvc" in " ".join(process.cmdline())
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True


def forget_hashes(root: Path) -> None:
    """Have DVC read every file again. It remembers a file's hash for as long as its size and time stay the same."""
    from dvc.repo import Repo

    with Repo(str(root)) as repo:
        remembered = repo.site_cache_dir
    shutil.rmtree(remembered)


def locked_stages(root: Path = Path()) -> dict[str, dict[str, Any]]:
    return read_yaml(root / LOCK).get("stages", {}) if (root / LOCK).exists() else {}


def earlier_runs(stage: str, same: Iterable[Path]) -> Iterator[dict[str, Path]]:
    """Yield the files of each recorded run of a stage whose dependencies ``same`` were as they are now.

    Each path leads to that run's version in DVC's cache, or else to whatever the workspace has there.
    """
    runs = [run for name, run in locked_stages().items() if name.partition("@")[0] == stage]
    if not runs or AFRESH in os.environ:
        return
    wanted = {path.as_posix(): hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest() for path in same}
    cache = Path(output_of("dvc", "cache", "dir", root=Path()).rstrip("\n"), "files", "md5")
    for run in runs:
        hashes = {file["path"]: file.get("md5", "") for file in (*run["deps"], *run["outs"])}
        if wanted.items() <= hashes.items():
            places = {path: (cache / digest[:2] / digest[2:], Path(path)) for path, digest in hashes.items()}
            yield {path: file for path, files in places.items() if (file := next(filter(Path.is_file, files), None))}


if __name__ == "__main__":  # DVC itself, which ends if the process that started it is killed
    end_with(int(sys.argv.pop(1)))
    runpy.run_module("dvc", run_name="__main__", alter_sys=True)
