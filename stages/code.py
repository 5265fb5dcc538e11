"""Write a fingerprint of the code that each stage imports. The stage depends on that file in place of the code."""

from pathlib import Path

from sdrsic.runtime.files import write_text
from sdrsic.runtime.fingerprints import Code
from sdrsic.workspace.paths import CODE
from stages import run


def main() -> None:
    code = Code()
    for script in Path("stages").glob("[a-z]*.py"):
        write_text(CODE / script.stem, code.fingerprint(f"stages.{script.stem}"))


if __name__ == "__main__":
    run(main)
