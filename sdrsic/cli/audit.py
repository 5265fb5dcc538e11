import json
from pathlib import Path
from typing import Annotated

import typer

from sdrsic.cli import options


def audit(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A dataset's folder, or its annotation file.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")] = False,
    annotations: options.Annotations = None,
    image_column: options.ImageColumn = None,
    caption_columns: options.CaptionColumns = None,
    caption_separator: options.CaptionSeparator = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    split: options.Split = None,
    group_by: options.GroupBy = None,
    split_seed: options.SplitSeed = None,
    skip_unreadable: options.SkipUnreadable = None,
) -> None:
    """Say what a dataset holds, and what is odd about it.

    It finds repeated captions, test captions and images that training has too, likely typos and bad files.
    """
    from sdrsic.data import audit as findings
    from sdrsic.data.annotations import unpacked
    from sdrsic.data.audit import describe
    from sdrsic.data.dataset import DatasetSettings, examine

    flags = options.given(
        DatasetSettings,
        annotations=annotations,
        image_column=image_column,
        caption_columns=caption_columns,
        caption_separator=caption_separator,
        sheet=sheet,
        encoding=encoding,
        split=split,
        group_by=group_by,
        split_seed=split_seed,
        skip_unreadable=skip_unreadable,
    )
    settings = DatasetSettings(**flags)
    with unpacked(path, settings) as place:
        found = findings.audit(examine(place, settings))
    print(json.dumps(found, indent=2) if as_json else "\n".join(describe(found)))
