"""A page as LaTeX tables that fit an article's text. Whatever a text holds, it stays text."""

import re
import unicodedata
from collections.abc import Iterator

from oracle_repro.output.formats import visible
from oracle_repro.output.pages import Grid, Page

PREAMBLE = [
    r"% Needs \usepackage{array,booktabs,graphicx,longtable}.",
    r"% pdfLaTeX shows a character that its fonts lack by its number; XeLaTeX and LuaLaTeX set it.",
    r"\providecommand{\unicodechar}[2]{\ifdefined\Umathcode#2\else{[U+#1]}\fi}",
]
WIDTH, WIDEST = 84, 26  # in characters: of a table, and of a column before it folds
MOST_ROWS = 36  # of a float; a longer table runs over pages
SPECIAL = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a line's end, these two would be read as options of that command.
    "[": "{[}",
    "*": "{*}",
    "†": r"\dag{}",
    "×": r"$\times$",
    "−": "$-$",
}
ACCENTS = "\u0300\u0301\u0302\u0303\u0308\u030a\u0327"  # that LaTeX's oldest fonts can set


def character(each: str) -> str:
    parts = unicodedata.normalize("NFD", each)
    if each in SPECIAL or each.isascii() or each in "ßæÆøØ’‘“”–—":
        return SPECIAL.get(each, each)
    if each <= "ÿ" and parts[1:] and parts[1] in ACCENTS:
        return each
    return rf"\protect\unicodechar{{{ord(each):04X}}}{{{each}}}"


def escape(text: str) -> str:
    """TeX would join two hyphens or quotes into one sign, and cannot fold a long word by itself."""
    pieces = re.split(r"(?<=-)(?=-)|(?<=')(?=')", visible(text))
    folded = (re.findall(r"\S{12}(?=\S{8})|\S+|\s+", piece) for piece in pieces)
    return "{}".join("".join(map(word_of, parts, [*parts[1:], " "])) for parts in folded)


def word_of(part: str, following: str) -> str:
    is_cut = not (part.isspace() or following.isspace())
    return "".join(map(character, part)) + r"\allowbreak{}" * is_cut


def tabular(grid: Grid) -> tuple[str, list[str], list[str]]:
    """Its columns, the lines of its head, and those of its body."""
    count = len(grid.header)
    columns, heads = "", []
    for index, name in enumerate(grid.header):
        longest, side = max(map(len, [*grid.column(index), ""])), "lr"[index >= grid.labels]
        columns += r">{\raggedright\arraybackslash}p{13em}" if longest > WIDEST else side
        words = name.split() if len(name) > max(longest, 8) else [name]
        stacked = r"\\".join(map(escape, words))
        heads.append(rf"\shortstack[{side}]{{{stacked}}}" if words[1:] else stacked)

    def line(row: list[str]) -> str:
        if len(row) == 1:
            kind = "p{26em}" if len(row[0]) > WIDTH - 20 else "l"
            cell = rf"\multicolumn{{{count}}}{{@{{}}{kind}}}{{\emph{{{escape(row[0])}}}}}"
            return rf"\addlinespace{cell} \\"
        indent = r"\quad " * row[0].startswith("  ")
        return indent + " & ".join(escape(text.lstrip(" ")) for text in row) + r" \\"

    head = [r"\toprule", " & ".join(heads) + r" \\", r"\midrule"]
    return f"@{{}}{columns}@{{}}", head, [*map(line, grid.rows), r"\bottomrule"]


def table(grid: Grid, caption: str, label: str, notes: list[str]) -> Iterator[str]:
    """A wide grid is set in parts, one under the other."""
    parts = list(map(tabular, grid.in_parts(WIDTH, WIDEST)))
    captioned = rf"\caption[{{{escape(grid.title)}}}]{{{escape(caption)}}}\label{{{label}}}"
    small = r"\footnotesize\setlength{\tabcolsep}{4pt}"
    said = [r"\par\smallskip\noindent\raggedright", *map(escape, notes), r"\par"] if notes else []
    lines = sum(len(body) + len(head) for _, head, body in parts) + len("".join(notes)) // WIDTH
    if lines <= MOST_ROWS + 12:
        yield from [r"\begin{table}[htbp]", r"\centering", captioned, small]
        for columns, head, body in parts:
            yield r"\par\medskip\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
            yield from [rf"\begin{{tabular}}{{{columns}}}", *head, *body, r"\end{tabular}}"]
        yield from [*said, r"\end{table}"]
        return
    yield r"{\setlength{\LTcapwidth}{\linewidth}" + small
    for number, (columns, head, body) in enumerate(parts):
        yield r"\addtocounter{table}{-1}" * bool(number) + rf"\begin{{longtable}}{{{columns}}}"
        yield from [] if number else [captioned + r" \\", *head, r"\endfirsthead"]
        yield from [*head, r"\endhead", *body, r"\end{longtable}"]
    yield from [*said, "}"]


def latex(page: Page) -> str:
    """The texts before the first grid join its caption, and the others go under their grid."""
    opening: list[str] = []
    grids: list[tuple[Grid, list[str]]] = []
    for part in page:
        if isinstance(part, Grid):
            grids.append((part, []))
        else:
            (grids[-1][1] if grids else opening).append(part)
    lines, stem = [*PREAMBLE], "-".join(re.findall(r"[a-z\d]+", grids[0][0].title.lower()))[:60]
    for number, (grid, notes) in enumerate(grids, start=1):
        title = re.sub(r"^Table (\d+): (.*)", r"\2, after Table \1 of “Oracle Noise”", grid.title)
        texts = [title, *opening] if number == 1 else [title]
        caption = " ".join(text.strip().removesuffix(".") + "." for text in texts)
        lines += table(grid, caption, f"tab:{stem}" + f"-{number}" * (number > 1), notes)
    return "\n".join(lines) + "\n"
