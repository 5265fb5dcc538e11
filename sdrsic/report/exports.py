"""The report's tables as Markdown, LaTeX and CSV. In each, text stays text."""

import re
from collections.abc import Iterable, Iterator, Sequence

from sdrsic.report.tables import MINUS, Cell, Table
from sdrsic.runtime.files import csv_line

PREAMBLE = r"% Needs \usepackage{booktabs} and \usepackage{graphicx}."
LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # or the line break before them would take them as its option
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "±": r"$\pm$",
    "×": r"$\times$",
    MINUS: "$-$",
}
ACCENTED = "àáâãäåæçèéêëìíîïñòóôõöøùúûüýÿßœčšž"  # letters that pdfLaTeX sets with no further package


def markdown(table: Table) -> str:
    return "\n".join(_markdown(table)) + "\n"


def latex(table: Table, label: str) -> str:
    return "\n".join(_latex(table, label)) + "\n"


def csv(table: Table, dataset: str) -> str:
    """Numbers stay numbers, so a deviation and each end of an interval have columns of their own."""

    def parts(title: str, cell: Cell) -> dict[str, float | str | None]:
        low, high = cell.interval or (None, None)
        return {title: cell.value, f"{title} SD": cell.spread, f"{title} low": low, f"{title} high": high}

    records = [
        {"Dataset": dataset, "Group": heading or None, table.corner: row.label}
        | {name: part for pair in zip(table.columns, row.cells, strict=True) for name, part in parts(*pair).items()}
        for heading, rows in table.groups.items()
        for row in rows
    ]
    names = [name for name in records[0] if any(record[name] is not None for record in records)]
    lines: list[Sequence[object]] = [names, *([record[name] for name in names] for record in records)]
    return "".join(csv_line([round(v, 3) + 0.0 if isinstance(v, float) else v for v in line]) for line in lines)


def _notes(table: Table) -> list[str]:
    return table.notes + [f"{term}: {definition}" for term, definition in table.terms.items()]


def _alignments(table: Table) -> list[str]:
    """A column of text is set to the `l`eft, and one of numbers to the `r`ight."""
    columns = zip(*(row.cells for row in table.rows), strict=True)
    return ["l", *("l" if all(isinstance(cell.value, str) for cell in cells) else "r" for cells in columns)]


def _markdown(table: Table) -> Iterator[str]:
    def text(plain: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(plain.split()))

    def figure(cell: Cell) -> str:
        value = text(cell.value_text + cell.spread_text)
        return (f"**{value}**" if cell.bold else value) + f" ({cell.interval_text})" * bool(cell.interval)

    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    yield f"## {text(table.title)}\n"
    yield line(map(text, [table.corner, *table.columns]))
    yield line("---" if side == "l" else "---:" for side in _alignments(table))
    for heading, rows in table.groups.items():
        if heading:
            yield line([f"*{text(heading)}*", *[""] * len(table.columns)])
        yield from (line([text(row.label), *map(figure, row.cells)]) for row in rows)
    yield from (f"\n{text(note)}" for note in _notes(table))


def _latex_text(plain: str) -> str:
    """A letter that pdfLaTeX would stop at is set by XeLaTeX and LuaLaTeX, and otherwise named by its number."""

    def escaped(sign: str) -> str:
        if sign in LATEX or (sign.isascii() and sign.isprintable()) or sign in ACCENTED + ACCENTED.upper():
            return LATEX.get(sign, sign)
        number = f"{{[U+{ord(sign):04X}]}}"
        return rf"\ifdefined\Umathchar{{{sign}}}\else{number}\fi{{}}" if sign.isprintable() else number

    text = re.sub(r"-(?=-)", "-{}", "".join(map(escaped, " ".join(plain.split()))))  # two would make a dash
    opening = r"(?<![^\s(])"
    return re.sub(opening + '"', "``", re.sub(opening + r"'(?=\w[^']*'(?!\w))", "`", text)).replace('"', "'" * 2)


def _latex(table: Table, label: str) -> Iterator[str]:
    text = _latex_text

    def figure(cell: Cell) -> str:
        value = text(cell.value_text + cell.spread_text)
        return rf"\textbf{{{value}}}" if cell.bold else value

    def line(cells: Iterable[str]) -> str:
        return rf"{' & '.join(cells)} \\"

    yield r"\begin{table*}"
    yield r"\centering"
    yield rf"\caption{{{text(table.title)}.}}"
    yield rf"\label{{{label}}}"
    yield r"\smallskip"
    yield r"\resizebox*{!}{\ifdim\totalheight>.75\textheight.75\textheight\else\totalheight\fi}{%"  # shrunk to fit
    yield r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    yield rf"\begin{{tabular}}{{{''.join(_alignments(table))}}}"
    yield r"\toprule"
    yield line(map(text, [table.corner, *table.columns]))
    for heading, rows in table.groups.items():
        yield r"\midrule"
        if heading:
            yield line([rf"\multicolumn{{{1 + len(table.columns)}}}{{l}}{{\emph{{{text(heading)}}}}}"])
        for row in rows:
            yield line([text(row.label), *map(figure, row.cells)])
            if any(cell.interval for cell in row.cells):
                yield line(["", *(rf"{{\scriptsize {text(cell.interval_text)}}}" for cell in row.cells)])
    yield from (r"\bottomrule", r"\end{tabular}}}")
    if notes := _notes(table):
        yield rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize {text(' '.join(notes))}}}"
    yield r"\end{table*}"
