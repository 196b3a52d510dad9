"""A page in the terminal, in a notebook or in Markdown. Whatever a text holds, it stays text."""

import re
from collections.abc import Iterator
from html import escape as escape_html
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from oracle_repro.output.pages import Grid, Page

HEADING = "§"  # alone on a line, it can only be a heading's place
LEFT = ' style="text-align: left"'


def visible(text: str) -> str:
    """Line breaks and other control characters, spelled out."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", lambda m: ascii(m[0])[1:-1], text)


def terminal_lines(grid: Grid, console: Console) -> Iterator[Text]:
    """rich has no cell that spans a table, so a heading takes the place of an empty row."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    for index, name in enumerate(grid.header):
        is_name, longest = index < grid.labels, max(map(len, [*name.split(), *grid.column(index)]))
        justify: Any = "left" if is_name else "right"
        word = min(30, max(map(len, " ".join([name, *grid.column(index)]).split()), default=0))
        sizes: Any = {"min_width": word} if is_name else {"width": longest}
        table.add_column(Text(name), justify=justify, overflow="fold", **sizes)
    for row in grid.rows:
        table.add_row(*(Text(visible(text)) for text in row) if row[1:] else (Text(HEADING),))
    headings = (visible(row[0]) for row in grid.rows if len(row) == 1)
    for segments in console.render_lines(table, pad=False):
        line = Text.assemble(*((each.text, each.style or "") for each in segments))
        line.rstrip()
        yield Text(next(headings), style="italic") if line.plain == HEADING else line


def print_page(page: Page, console: Console) -> None:
    for index, part in enumerate(page):
        if isinstance(part, str):
            console.print(Text(visible(part), style="" if index else "bold"))
            continue
        gap = "\n" * (not index or isinstance(page[index - 1], str))
        console.print(Text(gap + visible(part.title), style="bold"))
        for grid in part.in_parts(console.width, folding=part.folds):
            console.print(*terminal_lines(grid, console), "", sep="\n")


def html(page: Page) -> str:
    """For a notebook, which would typeset what lies between two dollar signs."""

    def tag(name: str, text: str, more: str = "") -> str:
        return f"<{name}{more}>{escape_html(visible(text))}</{name}>"

    def line(name: str, row: list[str], grid: Grid) -> str:
        if not row[1:]:
            return f"<tr>{tag('th', row[0], f' colspan={len(grid.header)}{LEFT}')}</tr>"
        cells = (tag(name, text, LEFT * (i < grid.labels)) for i, text in enumerate(row))
        return f"<tr>{''.join(cells)}</tr>"

    parts: list[str] = []
    for part in page:
        if isinstance(part, str):
            parts.append(tag("div" if parts else "h4", part))
        else:
            head = (
                f"{tag('caption', part.title, LEFT)}<thead>{line('th', part.header, part)}</thead>"
            )
            body = "".join(line("td", row, part) for row in part.rows)
            parts.append(f"<table>{head}<tbody>{body}</tbody></table>")
    return '<div class="tex2jax_ignore mathjax_ignore">{}</div>'.format("\n".join(parts))


def markdown(page: Page) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|$&~#@]|:(?=//)|(?<=www)\.)", r"\\\1", visible(text))

    def line(cells: list[str]) -> str:
        texts = [re.sub("^  ", "&emsp;", escape(text)) for text in cells]
        return f"| {' | '.join(texts)} |" if texts[1:] else f"| *{texts[0].strip()}* |"

    blocks: list[str] = []
    for part in page:
        if isinstance(part, str):
            blocks.append(escape(part) if blocks else f"## {escape(part)}")
        else:
            rule = "|" + "---|" * part.labels + "--:|" * (len(part.header) - part.labels)
            blocks.append(f"### {escape(part.title)}")
            blocks.append("\n".join([line(part.header), rule, *map(line, part.rows)]))
    return "\n\n".join(blocks) + "\n"
