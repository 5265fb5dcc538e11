"""Tables as Markdown and LaTeX."""

import re
from collections.abc import Iterable, Iterator

from sdrsic.report.tables import MINUS, Cell, Table

LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # or the line break before them would take them as its option
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    MINUS: "$-$",
}


def markdown(tables: Iterable[Table]) -> str:
    return "\n\n".join("\n".join(_markdown(table)) for table in tables) + "\n"


def latex(tables: Iterable[Table]) -> str:
    header = r"% Needs \usepackage{booktabs} and \usepackage{graphicx}."
    return "\n\n".join([header, *("\n".join(_latex(table)) for table in tables)]) + "\n"


def _figure(cell: Cell) -> str:
    return f"{cell.value} ± {cell.spread}" if cell.spread else cell.value


def _markdown(table: Table) -> Iterator[str]:
    def text(plain: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(plain.split()))

    def figure(cell: Cell) -> str:
        return (f"**{_figure(cell)}**" if cell.bold else _figure(cell)) + (f" ({cell.interval})" * bool(cell.interval))

    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    yield f"## {text(table.title)}\n"
    yield line(["Model", *map(text, table.columns)])
    yield line(["---", *["---:"] * len(table.columns)])
    for heading, rows in table.groups.items():
        yield line([f"*{text(heading)}*", *[""] * len(table.columns)])
        yield from (line([text(row.label), *map(figure, row.cells)]) for row in rows)
    yield from (f"\n{text(note)}" for note in table.notes)


def _latex(table: Table) -> Iterator[str]:
    def text(plain: str) -> str:
        return " ".join(plain.split()).translate(str.maketrans(LATEX))

    def figure(cell: Cell) -> str:
        return rf"\textbf{{{text(_figure(cell))}}}" if cell.bold else text(_figure(cell))

    def line(cells: Iterable[str]) -> str:
        return rf"{' & '.join(cells)} \\"

    yield r"\begin{table*}"
    yield r"\centering"
    yield rf"\caption{{{text(' '.join([f'{table.title}.', *table.notes]))}}}"
    yield r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    yield rf"\begin{{tabular}}{{l{'r' * len(table.columns)}}}"
    yield r"\toprule"
    yield line(["Model", *map(text, table.columns)])
    for heading, rows in table.groups.items():
        yield r"\midrule"
        yield line([rf"\multicolumn{{{1 + len(table.columns)}}}{{l}}{{\emph{{{text(heading)}}}}}"])
        for row in rows:
            yield line([text(row.label), *map(figure, row.cells)])
            if any(cell.interval for cell in row.cells):
                yield line(["", *(rf"{{\scriptsize {text(cell.interval)}}}" for cell in row.cells)])
    yield from (r"\bottomrule", r"\end{tabular}}", r"\end{table*}")
