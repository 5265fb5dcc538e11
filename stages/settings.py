"""Write each model's settings as two files, so that a new search, or another model's change, retrains nothing."""

import json

from sdrsic.models import part_settings
from sdrsic.runtime.files import write_text
from sdrsic.runtime.params import param
from sdrsic.workspace.paths import settings_file
from stages import run


def main() -> None:
    for model, block in param("models").items():
        for part, values in part_settings(model, block).items():
            write_text(settings_file(model, part), json.dumps(values, indent=2, sort_keys=True))


if __name__ == "__main__":
    run(main)
