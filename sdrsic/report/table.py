"""Scores as a table for the terminal."""

from collections.abc import Iterable, Mapping

from sdrsic.scoring.names import TITLES, TOPIC_TITLES


def score_table(rows: Mapping[str, Mapping[str, float]]) -> str:
    """One line of scores for each label."""
    titles = {name: text for name, text in (TITLES | TOPIC_TITLES).items() if any(name in row for row in rows.values())}
    width = max(map(len, rows), default=0)

    def line(label: str, cells: Iterable[str]) -> str:
        padded = (cell.rjust(max(len(title), 7) + 2) for cell, title in zip(cells, titles.values(), strict=True))
        return label.ljust(width) + "".join(padded)

    body = (line(label, (f"{row[name]:.1f}" if name in row else "-" for name in titles)) for label, row in rows.items())
    return "\n".join([line("", titles.values()), *body])
