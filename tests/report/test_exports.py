import codecs
import io
import re
import shutil
import subprocess

import pandas as pd
import pytest

from sdrsic.report.exports import csv, latex, markdown
from sdrsic.report.tables import MINUS, Cell, Column, Line, Table

ODD = "[a_b]|*c* 5% & <i>\n\\x{$#~^}"
WORDS = """=1+1 "quoted" ('single') it's a--b café 港 \x07"""
LINE = Line(ODD, [Cell(-1.0, 0.5, (-2, 1), bold=True), Cell(WORDS)])
TABLE = Table("T", [Column("M", True, "It is ±1."), Column("Words")], {"G": [LINE]}, ['Ends on "with".'], "It is bold.")


def test_markdown_keeps_text_as_text():
    assert markdown(TABLE).splitlines()[5] == (
        rf"| \[a\_b\]\|\*c\* 5% \& \<i\> \\x{{\$\#\~^}} | **{MINUS}1.0 ± 0.5** ({MINUS}2.0 to 1.0) | {WORDS} |"
    )


def test_latex_keeps_text_as_text_and_pairs_its_quotes():
    text = latex(TABLE, "tab:t")
    label, figure, words = next(line for line in text.splitlines() if "textbf" in line).split(" & ")
    assert label == r"{[}a\_b{]}\textbar{}{*}c{*} 5\% \& \textless{}i\textgreater{}"
    assert r"\textbackslash{}x\{\$\#\textasciitilde{}\textasciicircum{}\} & {\footnotesize $-$2.0 to 1.0} &" in text
    assert figure == r"\textbf{$-$1.0 $\pm$ 0.5}"
    assert words.startswith("=1+1 ``quoted'' (`single') it's a-{}-b café ")
    assert r"Ends on ``with''. It is bold. M: It is $\pm$1." in text
    assert r"Model & M $\downarrow$ & Words \\" in text


def test_csv_loads_with_plain_numbers_its_caveats_and_no_formula():
    content = csv(TABLE, "ucm").encode()
    (row,) = pd.read_csv(io.BytesIO(content)).to_dict("records")
    figures = {"M": -1, "M SD": 0.5, "M low": -2, "M high": 1}
    notes = 'Ends on "with". M: It is +/-1.'
    assert row == {"Dataset": "ucm", "Group": "G", "Model": ODD, **figures, "Words": f"'{WORDS}", "Notes": notes}
    assert content.startswith(codecs.BOM_UTF8)  # or Excel would misread café


def test_an_own_metric_named_like_another_column_overwrites_nothing():
    table = Table("T", [Column("Model"), Column("Notes")], {"": [Line("nic", [Cell(0.00004), Cell(2.0)])]}, ["N."])
    assert csv(table, "ucm").splitlines() == ["Dataset,Model,Model,Notes,Notes", "ucm,nic,4e-05,2.0,N."]


def test_every_table_has_a_label_and_a_csv_file_of_its_own(wide):
    text = (wide / "report/tables.tex").read_text(encoding="utf-8")
    labels = re.findall(r"\\label\{tab:(.*)}", text)
    assert len(labels) == text.count(r"\caption{")
    assert sorted(labels) == sorted(path.stem for path in (wide / "report/tables").iterdir())
    assert '"' not in text


def topics_table():
    words = "residential buildings surrounded playground intersection farmland meadow viaduct parking storage"
    lines = [Line(str(number), [Cell(words), Cell(1000.0), Cell(0.25)]) for number in range(100)]
    return Table("Topics", [Column("Words"), Column("Captions"), Column("Coherence")], {"": lines}, ["Last."])


def test_a_long_or_wide_latex_table_continues_under_one_label_and_loses_no_cell():
    text = latex(topics_table(), "tab:t")
    assert re.findall(r"^(\d+) &", text, re.MULTILINE) == list(map(str, range(100)))
    assert [text.count(part) for part in ("Topic", "(continued)", r"\label", "Last.", "storage")] == [5, 4, 1, 1, 100]
    line = Line("nic", [Cell(100.0 + number, 10.0) for number in range(12)])
    text = latex(Table("T", [Column("M")] * 12, {"": [line]}, []), "tab:t")
    parts = [re.findall(r"(1\d\d)\.0", part) for part in text.split("(continued)")]
    assert parts == [list(map(str, range(100, 109))), list(map(str, range(109, 112)))]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdfLaTeX")
def test_latex_compiles_without_a_warning_and_stays_above_seven_points(wide, tmp_path):
    tables = (wide / "report/tables.tex").read_text(encoding="utf-8") + latex(TABLE, "a") + latex(topics_table(), "b")
    start = r"\pdfcompresslevel=0\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}Text."
    (tmp_path / "paper.tex").write_text(f"{start}\n{tables}\\end{{document}}\n", encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    assert not re.search("multiply|Overfull|too large", done.stdout)
    scales = re.findall(rb"^([\d.]+) 0 0 \1 0 0 cm", (tmp_path / "paper.pdf").read_bytes(), re.MULTILINE)
    assert 10 * min(map(float, scales)) > 7
