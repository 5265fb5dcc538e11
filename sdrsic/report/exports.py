"""Writing the report's tables as Markdown, LaTeX and CSV. Each format keeps the table's notes, and escapes its text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from textwrap import wrap

from sdrsic.metrics.base import DECIMALS
from sdrsic.report.tables import MINUS, Cell, Line, Table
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
    "\N{DOWNWARDS ARROW}": r"$\downarrow$",
    MINUS: "$-$",
}
ACCENTED = "àáâãäåæçèéêëìíîïñòóôõöøùúûüýÿßœčšž"  # letters that pdfLaTeX sets with no further package

# A LaTeX table is laid out in characters and lines. It is wrapped and cut into parts until each part fits a page.
LABEL_WIDTH, HEADING_WIDTH, TEXT_WIDTH, GAP = 26, 14, 72, 2
PAGE_WIDTH, PAGE_LINES = 135, 42
PARTS_HELD = 16  # LaTeX stops if too many floats wait for a page

ASCII = str.maketrans({"±": "+/-", "×": "x", MINUS: "-"})
BYTE_ORDER_MARK = "\N{ZERO WIDTH NO-BREAK SPACE}"  # without it, Excel misreads any letter outside ASCII


def csv(table: Table, dataset: str) -> str:
    """Return a plain grid, in which a deviation and each end of an interval have numeric columns of their own.

    The table's notes are in the last column of every row, so that they outlast filtering and joining.
    """
    notes = " ".join(_notes(table._replace(bold=""))).translate(ASCII)
    titles = [column.title + part for column in table.columns for part in ("", " SD", " low", " high")]

    def parts(cell: Cell) -> list[float | str | None]:
        values = [cell.value, cell.spread, *(cell.interval or (None, None))]
        return [round(value, DECIMALS) + 0.0 if isinstance(value, float) else value for value in values]  # never -0.0

    rows = [
        [dataset, heading or None, line.label, *(part for cell in line.cells for part in parts(cell)), notes or None]
        for heading, lines in table.groups.items()
        for line in lines
    ]
    columns = zip(["Dataset", "Group", table.corner, *titles, "Notes"], *rows, strict=True)
    used = [column for column in columns if any(value is not None for value in column[1:])]
    text = "".join(map(csv_line, zip(*used, strict=True)))
    return text if text.isascii() else BYTE_ORDER_MARK + text


def markdown(table: Table) -> str:
    def text(plain: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(plain.split()))

    def figure(cell: Cell) -> str:
        value = text(cell.value_text + cell.spread_text)
        return (f"**{value}**" if cell.bold else value) + f" ({cell.interval_text})" * bool(cell.interval)

    rows = [list(map(text, [table.corner, *table.headings])), ["---" + ":" * (side == "r") for side in _sides(table)]]
    for heading, lines in table.groups.items():
        if heading:
            rows.append([f"*{text(heading)}*", *[""] * len(table.columns)])
        rows += ([text(line.label), *map(figure, line.cells)] for line in lines)
    grid = "\n".join(f"| {' | '.join(cells)} |" for cells in rows)
    return "\n\n".join([f"## {text(table.title)}", grid, *map(text, _notes(table))]) + "\n"


def latex(table: Table, label: str) -> str:
    """Return a table's floats. One that is too large for a page continues in further floats with the same number."""
    parts, floats = [part for columns in _split_columns(table) for part in _split_lines(columns)], []
    for number, part in enumerate(parts):
        title = _latex_text(table.title)
        caption = rf"\addtocounter{{table}}{{-1}}\caption[]{{{title} (continued).}}"
        notes = _latex_text(" ".join(_notes(table))) if part is parts[-1] else ""
        floats += [
            *[r"\clearpage"] * (number % PARTS_HELD == PARTS_HELD - 1),
            r"\begin{table*}",
            r"\centering",
            *([caption] if number else [rf"\caption{{{title}.}}", rf"\label{{{label}}}"]),
            r"\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{\setlength{\tabcolsep}{4pt}%",
            *_tabular(part),
            "}",
            *[rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize {notes}}}"] * bool(notes),
            r"\end{table*}",
        ]
    return "\n".join(floats) + "\n"


def _notes(table: Table) -> list[str]:
    terms = [f"{column.title}: {column.meaning}" for column in table.terms]
    return [*table.notes, *filter(None, [table.bold]), *terms]


def _sides(table: Table) -> str:
    """Return `l` for each column of text, which is set to the left, and `r` for each column of numbers."""
    columns = zip(*(line.cells for line in table.lines), strict=True)
    return "l" + "".join("l" if all(isinstance(cell.value, str) for cell in cells) else "r" for cells in columns)


def _wrapped(line: Line) -> list[list[str]]:
    """Return the lines of text of a label and of each cell. An interval goes under its figure."""
    cells = (wrap(cell.value_text + cell.spread_text, TEXT_WIDTH) + wrap(cell.interval_text) for cell in line.cells)
    return [wrap(line.label, LABEL_WIDTH), *cells]


def _wrapped_headings(table: Table) -> list[list[str]]:
    return [wrap(heading, HEADING_WIDTH) for heading in [table.corner, *table.headings]]


def _width(table: Table) -> int:
    columns = zip(_wrapped_headings(table), *map(_wrapped, table.lines), strict=True)
    return sum(GAP + max((len(text) for cell in column for text in cell), default=0) for column in columns)


def _split_columns(table: Table) -> list[Table]:
    """Cut a table into parts that are no wider than a page. Filling them in turn keeps the usual scores together."""

    def part(columns: slice) -> Table:
        groups: dict[str, list[Line]] = {}
        for heading, lines in table.groups.items():
            for label, cells in lines:
                if any(cell.value_text for cell in cells[columns]):  # published rows lack the newer scores
                    groups.setdefault(heading, []).append(Line(label, cells[columns]))
        return table._replace(columns=table.columns[columns], groups=groups)

    parts, start = [], 0
    for end in range(1, len(table.columns)):
        if _width(part(slice(start, end + 1))) > PAGE_WIDTH:
            parts.append(part(slice(start, end)))
            start = end
    return [*parts, part(slice(start, None))] if parts else [table]


def _split_lines(table: Table) -> list[Table]:
    """Cut a table into parts that each fit on a page with the notes. A group that is cut repeats its heading."""
    room = PAGE_LINES - min(len(wrap(" ".join(_notes(table)), PAGE_WIDTH)), PAGE_LINES // 2)
    parts: list[dict[str, list[Line]]] = [{}]
    used = 0
    for heading, lines in table.groups.items():
        for line in lines:
            height, opening = max(map(len, _wrapped(line))), 1 + len(wrap(heading, TEXT_WIDTH))
            if parts[-1] and used + height + opening * (heading not in parts[-1]) > room:
                parts.append({})
                used = 0
            used += height + opening * (heading not in parts[-1])
            parts[-1].setdefault(heading, []).append(line)
    return [table._replace(groups=groups) for groups in parts]


def _tabular(table: Table) -> Iterator[str]:
    def rows(cells: Iterable[Sequence[str]]) -> Iterator[str]:
        return (rf"{' & '.join(texts)} \\" for texts in zip_longest(*cells, fillvalue=""))

    def styled(cell: Cell, plain: list[str]) -> list[str]:
        texts = list(map(_latex_text, plain))
        if cell.bold:
            texts[0] = rf"\textbf{{{texts[0]}}}"
        if cell.interval:
            texts[-1] = rf"{{\footnotesize {texts[-1]}}}"
        return texts

    yield from (rf"\begin{{tabular}}{{{_sides(table)}}}", r"\toprule")
    yield from rows(styled(Cell(), texts) for texts in _wrapped_headings(table))
    width = max(_width(table), TEXT_WIDTH)
    for heading, lines in table.groups.items():
        yield r"\midrule"
        for text in map(_latex_text, wrap(heading, width)):
            yield rf"\multicolumn{{{1 + len(table.columns)}}}{{l}}{{\emph{{{text}}}}} \\"
        for line in lines:
            yield from rows(map(styled, [Cell(), *line.cells], _wrapped(line)))
    yield from (r"\bottomrule", r"\end{tabular}%")


def _latex_text(plain: str) -> str:
    """Escape a text. XeLaTeX and LuaLaTeX print any letter, while pdfLaTeX prints the number of one that it lacks."""

    def escaped(sign: str) -> str:
        if sign in LATEX or (sign.isascii() and sign.isprintable()) or sign in ACCENTED + ACCENTED.upper():
            return LATEX.get(sign, sign)
        number = f"{{[U+{ord(sign):04X}]}}"
        return rf"\ifdefined\Umathchar{{{sign}}}\else{number}\fi{{}}" if sign.isprintable() else number

    text = re.sub(r"-(?=-)", "-{}", "".join(map(escaped, " ".join(plain.split()))))  # two would make a dash
    opening = r"(?<![^\s(])"
    return re.sub(opening + '"', "``", re.sub(opening + r"'(?=\w[^']*'(?!\w))", "`", text)).replace('"', "'" * 2)
