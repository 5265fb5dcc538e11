from typing import Annotated

import typer

from sdrsic.cli.shell import own_command


def preset(
    name: Annotated[str, typer.Argument(metavar="NAME", help="encoders, methods, ablations, topics or best.")],
    dataset: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="In place of the paper's; repeat it.")
    ] = None,
    encoder: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Likewise.")] = None,
) -> None:
    """Set the grid to one of the papers' experiments, or to the recommended recipe."""
    from sdrsic.data.downloads import DOWNLOADS
    from sdrsic.formats.workspace import DEMO_CORPUS, DEMO_DATASET, RAW
    from sdrsic.workspace.presets import apply_preset

    grid, sdrsic = apply_preset(name, dataset or (), encoder or ()), own_command()
    public = {source.corpus or source.name: source.name for source in DOWNLOADS}
    print(f"The grid in params.yaml is now `{name}`: {len(grid.runs())} runs on {', '.join(grid.datasets)}. Next:")
    for data in grid.datasets + grid.corpora:
        if data not in (DEMO_DATASET, DEMO_CORPUS) and not (RAW / data).exists():
            add = f"{sdrsic} add {'--corpus ' * (data in grid.corpora)}{data} PATH"
            print(f"  {sdrsic} download {public[data]}   # or: {add}" if data in public else f"  {add}")
    print(f"  {sdrsic} repro")
