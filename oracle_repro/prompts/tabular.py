"""Prompts from CSV and TSV. The header tells the delimiter, so nothing is guessed from prose."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from oracle_repro.prompts.prompt import Prompt
from oracle_repro.prompts.records import COLUMNS, Columns, Unreadable, labels, named, the_column

DELIMITERS = ("\t", ";", ",", "|")
NO_DELIMITER = "\0"  # under a header of one column, a comma is part of the prompt
BLANK = " \n" + "".join(DELIMITERS)
HEADER_WITHIN = 30  # lines
MARKDOWN_RULE = re.compile(r"\s*\|?\s*:?-{2,}:?\s*\|[-:|\s]*")  # under a Markdown table's header
VALUES = ("text", "caption", "captions")  # the names of a column that are also likely as a cell


@dataclass(frozen=True)
class Header:
    line: int
    names: list[str]
    delimiter: str


def split(line: str, delimiter: str) -> list[str]:
    start = line[: csv.field_size_limit()]
    return next(csv.reader([start], delimiter=delimiter, skipinitialspace=True))


def headers(lines: list[str], columns: Columns) -> Iterator[Header]:
    """The lines near the top that name a column of prompts."""
    for number, line in enumerate(lines[:HEADER_WITHIN], start=1):
        for delimiter in (NO_DELIMITER, *DELIMITERS):
            names = split(line, delimiter)
            # Space round a lone name is padding, but a tab there parts it from an unnamed column.
            if named(names, columns) and not (len(names) == 1 and "\t" in line):
                yield Header(number, names, delimiter)
                break


def quoting(lines: list[str], header: Header) -> int:
    """Many TSV files have no quoting. There a quotation mark opens a cell without closing it."""
    if header.delimiter == "\t":
        opened = [c for line in lines for c in line.rstrip("\n").split("\t") if c.startswith('"')]
        if any('"' in c[1:].replace('""', "")[:-1] for c in opened):
            for number, line in enumerate(lines, start=header.line + 1):
                if any(c.startswith('"') and '""' in c for c in line.split("\t")):
                    raise Unreadable(
                        f"line {number} doubles its quotation marks, as CSV does, but another "
                        "line does not; quote all the cells in one way"
                    )
            return csv.QUOTE_NONE
    return csv.QUOTE_MINIMAL


def rows(lines: list[str], header: Header) -> Iterator[tuple[int, list[str]]]:
    """Each row under the header that is not blank, with the line on which it starts."""
    body, typed = lines[header.line :], lines[header.line - 1].split(header.delimiter)
    reader = csv.reader(
        body,
        delimiter=header.delimiter,
        quoting=quoting(body, header),  # type: ignore[arg-type]
        skipinitialspace=len(typed) > 1 and all(name.startswith(" ") for name in typed[1:]),
        strict=True,
    )
    line = header.line + 1
    try:
        for cells in reader:
            spanned = lines[line - 1 : header.line + reader.line_num]
            if len(spanned) > 1 and {each.count("\t") for each in spanned} == {len(typed) - 1} != {
                0
            }:
                raise csv.Error("a quotation mark joins it to the next")
            if "".join(cells).strip() and "".join(spanned).strip(BLANK):
                yield line, cells
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise Unreadable(
            f"the row on line {line} is not valid CSV ({error}); a cell that starts with a "
            "quotation mark must end with one, and double those within it"
        ) from error


def fills(lines: list[str], header: Header) -> bool:
    """Whether the header has several columns, and the rows under it have as many."""
    try:
        widths = {len(cells) for _, cells in islice(rows(lines, header), HEADER_WITHIN)}
    except Unreadable:
        return False
    return sum(bool(name.strip()) for name in header.names) > 1 and widths == {len(header.names)}


def is_prose(line: str, header: Header) -> bool:
    """People put a space after a comma, as in "logo, text, red". Spreadsheets do not."""
    return f"{header.delimiter} " in line


def either(first: int, second: int) -> Unreadable:
    return Unreadable(
        f"line {first} and line {second} could each be the header; remove the title, or choose "
        "the column with --column"
    )


def title_or_header(lines: list[str], first: Header, second: Header) -> Header:
    between = "".join(lines[first.line : second.line - 1])
    is_next = not between.strip(BLANK)
    if fills(lines, first):
        if is_next and second.delimiter == first.delimiter:
            raise either(first.line, second.line)
        return first
    fits = fills(lines, second)
    if len(second.names) > 1 and (fits or is_next) and not is_prose(lines[second.line - 1], second):
        return second
    if fits or (is_next and second.delimiter == first.delimiter):
        raise either(first.line, second.line)
    return first


def has_label(header: Header) -> bool:
    """Whether it has a column such as `id`, which a row would hardly have as a cell."""
    return bool(labels(dict.fromkeys(header.names, "x")).keys() - {"keys"})


def is_data(lines: list[str], header: Header) -> bool:
    """Whether a line with a cell such as "text" is more likely a row of a file without a header."""
    above = [
        split(line, header.delimiter) for line in lines[: header.line - 1] if line.strip(BLANK)
    ]
    if has_label(header) or named(header.names, COLUMNS)[1:]:
        return False
    # Over several columns a title has fewer cells. Over one, it cannot be told from a prompt.
    filled = sum(bool(name.strip()) for name in header.names)
    if any(sum(bool(cell.strip()) for cell in cells) >= filled for cells in above):
        return True
    if any(re.fullmatch(r"\s*([\d.]+|(an?|the) .*)\s*", name, re.I) for name in header.names):
        return True
    own = header.names.index(named(header.names, VALUES)[0])
    below = [cells for _, cells in islice(rows(lines, header), HEADER_WITHIN)]
    words = [sum(len(cell.split()) for cell in column) for column in zip(*below, strict=False)]
    # Its column holds labels of a word or two, and another column holds more.
    return own < len(words) and 0 < words[own] < min(2.5 * len(below), max(words))


def is_markdown(lines: list[str], header: Header) -> bool:
    below = "".join(lines[header.line : header.line + 1])
    return header.delimiter == "|" and bool(MARKDOWN_RULE.fullmatch(below))


def find_header(lines: list[str], columns: Columns) -> Header:
    found = list(headers(lines, columns))
    if not found:
        raise Unreadable(
            f"none of lines 1 to {min(len(lines), HEADER_WITHIN)} is a header with a column "
            f"{' or '.join(columns)}; add one, name the column with --column, or save one prompt "
            "a line as .txt"
        )
    first, *others = found
    if others and others[0].names != first.names:  # a title can hold the word "prompts" too
        first = title_or_header(lines, first, others[0])
    above = lines[first.line - 2] if first.line > 1 else ""
    cells = split(above, first.delimiter)
    if len(cells) == len(first.names) > 1 and all(cells) and not is_prose(above, first):
        raise either(first.line - 1, first.line)  # "Text" may be a cell, under an unusual header
    if columns == COLUMNS and (value := named(first.names, VALUES)) and is_data(lines, first):
        raise Unreadable(
            f"line {first.line} has the cell {value[0]!r}, but looks like a row and not a header; "
            f"add a header with a column prompt, or if it is one, pass --column {value[0].strip()}"
        )
    return first


def is_table(text: str, columns: Columns) -> bool:
    """Whether a file of lines has a header of several columns, and rows that fit it."""
    lines = io.StringIO(text).readlines()

    def is_true(header: Header) -> bool:
        line = lines[header.line - 1]
        if len(header.names) < 2:
            return False
        if header.delimiter == "\t" or is_markdown(lines, header):
            return True
        # A prompt such as "logo, text, red" could be a header, but for the names beside "text".
        is_plain = has_label(header) or not named(header.names, VALUES)
        is_first = not "".join(lines[: header.line - 1]).strip()
        fits = fills(lines[: header.line + 2 * HEADER_WITHIN], header)
        if is_prose(line, header):
            return is_plain and fits
        return fits or (is_plain and is_first)

    return any(map(is_true, headers(lines, columns)))


def table_prompts(text: str, columns: Columns) -> Iterator[Prompt]:
    if not text.strip():
        return
    lines = io.StringIO(text).readlines()
    header = find_header(lines, columns)
    names = header.names
    column = names.index(the_column(names, columns, f"the header on line {header.line}"))
    width = max(index for index, name in enumerate(names, start=1) if name.strip())
    if padded := is_markdown(lines, header):
        lines[header.line] = "\n"
    for line, cells in rows(lines, header):
        if cells == names:  # files that were joined repeat their header
            continue
        if "".join(cells[width:]).strip():
            raise Unreadable(
                f"line {line} has more cells than the header on line {header.line}; put a prompt "
                f"that holds {header.delimiter!r} in quotation marks"
            )
        if len(cells) < width:
            raise Unreadable(
                f"line {line} has fewer cells than the header on line {header.line}; complete "
                "the row, or remove it if it is a note"
            )
        if not cells[column].strip():
            raise Unreadable(f"line {line} has an empty prompt; fill it in or remove the row")
        record = dict(zip(names, cells, strict=False))
        text = record.pop(names[column])
        yield Prompt(text.strip() if padded else text, None, **labels(record))
