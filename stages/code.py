"""Write each folder's fingerprint, on which the other stages depend in place of its files."""

from sdrsic.formats.workspace import CODE
from sdrsic.runtime.files import write_text
from sdrsic.runtime.fingerprints import FOLDERS, remembered_fingerprint
from stages import run


def main() -> None:
    for folder in FOLDERS:
        write_text(CODE / folder, remembered_fingerprint(folder))


if __name__ == "__main__":
    run(main)
