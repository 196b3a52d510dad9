"""A page in the terminal, in Markdown or in LaTeX. Whatever a text holds, it stays text."""

import re
from collections.abc import Iterator

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from oracle_repro.output.pages import Grid, Page

LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a line's end, these two would be read as options of that command.
    "[": "{[}",
    "*": "{*}",
    "†": r"\dag{}",
    "×": r"$\times$",
}


def visible(text: str) -> str:
    """Arm breaks and other control characters, spelled out."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", lambda m: ascii(m[0])[1:-1], text)


def narrow_enough(grid: Grid, width: int) -> Iterator[Grid]:
    """A wide grid in parts, each with the names of the rows, so that no number is cut."""

    def needs(index: int) -> int:
        texts = [*grid.header[index].split(), *(row[index] for row in grid.rows)]
        return min(max(map(len, texts)), 30) + 2

    names, parts = list(range(grid.labels)), [[grid.labels]]
    for index in range(grid.labels + 1, len(grid.header)):
        if grid.labels == 1 and sum(map(needs, [*names, *parts[-1], index])) > width - 2:
            parts.append([])
        parts[-1].append(index)
    for number, part in enumerate(parts):
        header, *rows = ([row[i] for i in names + part] for row in [grid.header, *grid.rows])
        yield Grid("" if number else grid.title, header, rows, grid.labels)


def print_page(page: Page, console: Console) -> None:
    for index, part in enumerate(page):
        if isinstance(part, str):
            console.print(Text(visible(part), style="" if index else "bold"))
            continue
        console.print(Text("\n" + visible(part.title), style="italic"))
        for grid in narrow_enough(part, console.width):
            table = Table(
                box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False
            )
            for column, name in enumerate(grid.header):
                is_name = column < grid.labels
                longest = max(
                    len(word) for word in [*name.split(), *(r[column] for r in grid.rows)]
                )
                width = None if is_name else longest
                table.add_column(
                    Text(name), justify="left" if is_name else "right", overflow="fold", width=width
                )
            for row in grid.rows:
                table.add_row(*(Text(visible(text)) for text in row))
            console.print(table, "")


def markdown(page: Page) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|$&~#@]|:(?=//)|(?<=www)\.)", r"\\\1", visible(text))

    def line(cells: list[str]) -> str:
        return f"| {' | '.join(map(escape, cells))} |"

    blocks: list[str] = []
    for part in page:
        if isinstance(part, str):
            blocks.append(escape(part) if blocks else f"## {escape(part)}")
        else:
            rule = "|" + "---|" * part.labels + "--:|" * (len(part.header) - part.labels)
            blocks.append(f"### {escape(part.title)}")
            blocks.append("\n".join([line(part.header), rule, *map(line, part.rows)]))
    return "\n\n".join(blocks) + "\n"


def latex(page: Page) -> str:
    def escape(text: str) -> str:
        return "".join(LATEX.get(character, character) for character in visible(text))

    def line(cells: list[str]) -> str:
        return " & ".join(map(escape, cells)) + r" \\"

    lines = [r"% Needs \usepackage{booktabs}."]
    for part in page:
        if isinstance(part, str):
            lines += [rf"\noindent {escape(part)}\par"]
            continue
        columns = "l" * part.labels + "r" * (len(part.header) - part.labels)
        lines += [rf"\medskip\noindent\textit{{{escape(part.title)}}}\par\noindent"]
        lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", line(part.header), r"\midrule"]
        lines += [*map(line, part.rows), r"\bottomrule", r"\end{tabular}\par\medskip"]
    return "\n".join(lines) + "\n"
