"""Scores as a table for the terminal."""

from collections.abc import Iterable, Mapping

from sdrsic.scoring.names import TITLES

Rows = Mapping[str, Mapping[str, float]]


def score_table(rows: Rows, metrics: Mapping[str, str] = TITLES, spreads: Rows | None = None) -> str:
    """One line of scores for each label, each score with its spread if it has one."""
    titles = {name: text for name, text in metrics.items() if any(name in row for row in rows.values())}
    columns = [[title, *_column(name, rows, spreads or {})] for name, title in titles.items()]
    width = max(map(len, rows), default=0)
    padded = [[cell.rjust(max(7, *map(len, column)) + 2) for cell in column] for column in columns]
    return "\n".join(
        (label.ljust(width) + "".join(cells)).rstrip() for label, *cells in zip(["", *rows], *padded, strict=True)
    )


def _column(name: str, rows: Rows, spreads: Rows) -> Iterable[str]:
    after = {label: f" ± {spreads[label][name]:.1f}" for label in rows if name in spreads.get(label, {})}
    width = max(map(len, after.values()), default=0)
    for label, row in rows.items():
        yield (f"{row[name]:.1f}" if name in row else "-") + after.get(label, "").ljust(width)
