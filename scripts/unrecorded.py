"""Run a command in the clone, and leave dvc.lock and metrics/ as git has them.

What the command made of those files is kept under .work/ and put back for the next run, which thus has nothing to do.
A clone whose settings or results have been edited is somebody's workspace, and there the results stay in place.
"""

import hashlib
import shutil
import subprocess
import sys
from pathlib import Path

RESULTS = ("dvc.lock", "metrics")


def git(*arguments: str) -> str | None:
    done = subprocess.run(["git", *arguments], capture_output=True, encoding="utf-8", check=False)
    return None if done.returncode else done.stdout


def main(command: list[str]) -> int:
    listed = git("ls-files", "-z", *RESULTS)
    if not listed or git("status", "--porcelain", *RESULTS):
        return subprocess.run(command, check=False).returncode

    recorded = {Path(name): Path(name).read_bytes() for name in listed.split("\0") if name}
    kept = Path(".work/unrecorded", hashlib.sha256(recorded[Path("dvc.lock")]).hexdigest()[:16])
    edited = git("status", "--porcelain", "params.yaml")
    try:
        for file in filter(Path.is_file, kept.rglob("*")):
            shutil.copyfile(file, file.relative_to(kept))
        return subprocess.run(command, check=False).returncode
    finally:
        shutil.rmtree(kept.parent, ignore_errors=True)
        if not edited:
            restore(recorded, kept)


def restore(recorded: dict[Path, bytes], kept: Path) -> None:
    for path, content in recorded.items():
        if path.exists() and path.read_bytes() != content:
            (kept / path).parent.mkdir(parents=True, exist_ok=True)
            path.replace(kept / path)
        if not path.exists():
            path.write_bytes(content)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
