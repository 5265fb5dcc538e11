import csv as standard
import io
import re
import shutil
import subprocess

import pytest

from sdrsic.report.exports import csv, latex, markdown
from sdrsic.report.tables import MINUS, Cell, Row, Table

ODD = "[a_b]|*c* 5% & <i>\n\\x{$#~^}"
WORDS = """=1+1 "quoted" ('single') it's a--b café 港 \x07"""
TABLE = Table(
    "T", ["M", "Words"], {"G": [Row(ODD, [Cell(-1.0, 0.5, (-2, 1), bold=True), Cell(WORDS)])]}, ['Ends on "with".']
)


def test_markdown_keeps_text_as_text():
    assert markdown(TABLE).splitlines()[5] == (
        rf"| \[a\_b\]\|\*c\* 5% \& \<i\> \\x{{\$\#\~^}} | **{MINUS}1.0 ± 0.5** ({MINUS}2.0 to 1.0) | {WORDS} |"
    )


def test_latex_keeps_text_as_text_and_pairs_its_quotes():
    text = latex(TABLE, "tab:t")
    label, figure, words = next(line for line in text.splitlines() if "textbf" in line).split(" & ")
    assert label == (
        r"{[}a\_b{]}\textbar{}{*}c{*} 5\% \& \textless{}i\textgreater{} \textbackslash{}x\{\$\#\textasciitilde{}"
        r"\textasciicircum{}\}"
    )
    assert figure == r"\textbf{$-$1.0 $\pm$ 0.5}"
    assert words.startswith("=1+1 ``quoted'' (`single') it's a-{}-b café ")
    assert "Ends on ``with''." in text


def test_csv_has_plain_numbers_and_no_formula():
    (row,) = standard.DictReader(io.StringIO(csv(TABLE, "ucm")))
    figures = {"M": "-1.0", "M SD": "0.5", "M low": "-2", "M high": "1"}
    assert row == {"Dataset": "ucm", "Group": "G", "Model": ODD, **figures, "Words": f"'{WORDS}"}


def test_every_table_has_a_label_and_a_csv_file_of_its_own(wide):
    text = (wide / "report/tables.tex").read_text(encoding="utf-8")
    labels = re.findall(r"\\label\{tab:(.*)}", text)
    assert len(labels) == text.count(r"\begin{table*}")
    assert sorted(labels) == sorted(path.stem for path in (wide / "report/tables").iterdir())
    assert '"' not in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdfLaTeX")
def test_latex_compiles_without_a_warning_about_labels_or_size(wide, tmp_path):
    long = TABLE._replace(groups={"G": [*TABLE.rows, *[Row("a", [Cell(1.0), Cell()])] * 100]})
    tables = (wide / "report/tables.tex").read_text(encoding="utf-8") + latex(long, "tab:t")
    start = r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}Text."
    (tmp_path / "paper.tex").write_text(f"{start}\n{tables}\\end{{document}}\n", encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    assert not re.search("multiply|Overfull|too large", done.stdout)
