from pathlib import Path
from typing import Annotated

import typer

from sdrsic.cli.shell import own_command


def add(
    name: Annotated[str, typer.Argument(metavar="NAME", help="What to call it in the grid, such as ucm.")],
    path: Annotated[Path, typer.Argument(metavar="PATH", help="Its folder, which is linked and never changed.")],
    corpus: Annotated[bool, typer.Option("--corpus", help="PATH is a headline corpus, for the summarizer.")] = False,
) -> None:
    """Add a dataset or a headline corpus to the grid."""
    from sdrsic.core.params import param
    from sdrsic.grid import DEMO_CORPUS
    from sdrsic.workspace.sources import add_source

    print(f"Added {name}: {add_source(name, path, corpus)}.")
    sdrsic = own_command()
    for_corpus = f"{sdrsic} add --corpus NAME PATH/TO/HEADLINES, or {sdrsic} download headlines"
    print("Next:", for_corpus if DEMO_CORPUS in param("grid", "corpora") else f"{sdrsic} repro")
