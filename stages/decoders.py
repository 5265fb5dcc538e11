"""Give each model a copy of its own decoder's file, or an empty one. So editing a decoder retrains only its models."""

from sdrsic.captioners.code import workspace_code
from sdrsic.formats.workspace import MODEL_CODE
from sdrsic.runtime.files import write_bytes
from sdrsic.runtime.params import param
from stages import run


def main() -> None:
    for model, block in param("models").items():
        write_bytes(MODEL_CODE / f"{model}.py", workspace_code(block["architecture"]))


if __name__ == "__main__":
    run(main)
