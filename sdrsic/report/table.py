"""Scores as a table for the terminal."""

from collections.abc import Mapping

from sdrsic.scoring.names import TITLES


def score_table(rows: Mapping[str, Mapping[str, float]]) -> str:
    """One line of scores for each label."""
    metrics = [name for name in TITLES if any(name in scores for scores in rows.values())]
    width = max(map(len, rows), default=0)
    lines = [" " * width + "".join(f"{TITLES[name]:>9}" for name in metrics)]
    for label, scores in rows.items():
        cells = (f"{scores[name]:.1f}" if name in scores else "-" for name in metrics)
        lines.append(label.ljust(width) + "".join(cell.rjust(9) for cell in cells))
    return "\n".join(lines)
