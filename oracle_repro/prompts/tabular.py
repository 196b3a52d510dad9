"""Prompts from CSV and TSV. The header tells the delimiter, so nothing is guessed from prose."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from oracle_repro.prompts.prompt import Prompt
from oracle_repro.prompts.records import FILE_COLUMNS, Unreadable, named, the_column

DELIMITERS = ("\t", ";", ",", "|")
NO_DELIMITER = "\0"  # under a header of one column, a comma is part of the prompt
BLANK = " \n" + "".join(DELIMITERS)
HEADER_WITHIN = 30  # lines


@dataclass(frozen=True)
class Header:
    line: int
    names: list[str]
    delimiter: str


def split(line: str, delimiter: str) -> list[str]:
    start = line[: csv.field_size_limit()]
    return next(csv.reader([start], delimiter=delimiter, skipinitialspace=True))


def headers(lines: list[str], columns: tuple[str, ...]) -> Iterator[Header]:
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


def find_header(lines: list[str], columns: tuple[str, ...]) -> Header:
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
    return first


def table_prompts(text: str, columns: tuple[str, ...]) -> Iterator[Prompt]:
    if not text.strip():
        return
    lines = io.StringIO(text).readlines()
    header = find_header(lines, columns)
    names = header.names
    column = names.index(the_column(names, columns, f"the header on line {header.line}"))
    width = max(index for index, name in enumerate(names, start=1) if name.strip())
    files = named(names, FILE_COLUMNS)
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
        yield Prompt(cells[column], file_name=cells[names.index(files[0])] if files else None)
