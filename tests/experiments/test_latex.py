"""The LaTeX compiles, fits an article, and keeps text as text."""

import re
import shutil
import subprocess

import pytest

from oracle_repro.output.latex import latex
from oracle_repro.output.pages import Grid
from oracle_repro.output.tables import result_page
from tests.support.made_up import table_result

pytestmark = pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs TeX and poppler"
)


@pytest.fixture
def compiled(tmp_path):
    def compiled(*pages, options=""):
        tables = list(map(latex, pages))
        packages = re.search(r"\\usepackage\{.*\}", tables[0])[0]  # those that it asks for
        start = rf"\documentclass[{options}]{{article}}{packages}\begin{{document}}"
        source = "\n\\clearpage\n".join([start, *tables, r"\end{document}"])
        (tmp_path / "a.tex").write_text(source, encoding="utf-8")
        for _ in range(2):  # the second reads the labels, and settles a long table's widths
            command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "a.tex"]
            log = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False).stdout
        faults = re.findall(rb"^!.*|Overfull.*|Float too large.*|multiply.defined", log, re.M)
        assert faults == []
        return subprocess.check_output(["pdftotext", "-raw", tmp_path / "a.pdf", "-"]).decode()

    return compiled


@pytest.mark.parametrize("in_detail", [False, True])
def test_every_table_fits_with_a_caption_a_label_and_true_minus_signs(compiled, in_detail):
    pages = [result_page(table_result(n, lambda _: -1), in_detail) for n in range(1, 9)]
    text = compiled(*pages)
    assert "−3.41" in text
    assert not re.search(r"(?<![\w)])-\d", text)
    assert "Table 1: Methods without guidance, after Table 1 of" in text
    assert r"\label{tab:table-4-geneval-accuracy}" in latex(pages[3])


def test_the_compact_table_fits_one_of_two_columns(compiled):
    assert "Colour attribution" in compiled(result_page(table_result(4)), options="twocolumn")


@pytest.mark.parametrize("copies", [1, 40], ids=["a float", "several pages"])
def test_any_text_stays_text(compiled, copies):
    texts = [
        r"\input{x} $y$ 50% a&b #1",
        "[1] *z <b>|",
        "a--b ''c''",
        "猫 🙂 η",
        "café\nx",
        "w" * 200,
    ]
    rows = [[texts[0]], *([text, "1"] for text in copies * texts)]
    text = compiled([texts[3], Grid(texts[0], [texts[1], "n"], rows), texts[1]])
    for shown in (r"\input{x} $y$ 50% a&b #1", "[1] *z <b>|", "a--b", "[U+732B]", "\\nx"):
        assert shown in text
    assert text.count("w") == 200 * copies
