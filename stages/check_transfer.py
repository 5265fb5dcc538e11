"""Check that a model of one dataset can be tested fairly on another, before anything is extracted or trained."""

from sdrsic.data.transfer import check_transfer
from sdrsic.runtime.files import write_json
from sdrsic.runtime.params import param
from sdrsic.workspace.grid import Transfer
from sdrsic.workspace.paths import DATASETS, transfer_file
from stages import run


def main(name: str) -> None:
    listed = [Transfer.parse(entry, "grid.models.transfer") for entry in param("grid", "models", "transfer")]
    [transfer] = [one for one in listed if one.name == name]
    found = check_transfer(DATASETS / transfer.train, DATASETS / transfer.test, transfer.label, transfer.allow_seen)
    write_json(transfer_file(transfer), found)


if __name__ == "__main__":
    run(main)
