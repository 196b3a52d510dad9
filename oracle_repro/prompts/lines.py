"""Prompts from a .txt file: one on each line, unless the file is really JSON or a table."""

import re
from collections.abc import Iterator

from oracle_repro.prompts.objects import json_prompts, jsonl_prompts
from oracle_repro.prompts.prompt import Prompt
from oracle_repro.prompts.records import COLUMNS, Columns, Unreadable, named
from oracle_repro.prompts.tabular import is_table, table_prompts

# Prompts can begin with a bracket too, as in "[cat:dog:0.5]" and "{red|blue} car".
OPENS_JSON = re.compile(
    r"\s*(\w+\s*=\s*)?[\[{\s]*(?:\[\s*[\"']|\{\s*[\"'].*[\"']\s*:|[\[{][ \t]*\n)"
)
MARKS = {
    r".*\S *\t.*\S": "has a tab, as in a table without a header; add a header with a column prompt",
    r"\s*\d+[,;|](?!\d{3}\b)\S": "starts with an id, as in a table; add a header such as id,prompt",
    r"(?i)\s*\S+\.(png|jpe?g|webp)\b": "starts with a file's name; add the header file_name,text",
    r"\s*--prompt\s": "holds a program's options; keep only the prompts",
    r"\s*\|.*\|\s*$": "is a row of a Markdown table; call the prompts' column prompt",
    r"\s*(\d+[.):]|[-*•])\s": "starts with a list's number or bullet; remove those",
    r"\s*([\"']).*\1,\s*$": "is a quoted item of a list; remove the quotation marks and commas",
}
AS_TYPED = "To keep such lines as they are, save them as a list in a .json file"


def refuse_marks(lines: dict[int, str]) -> None:
    """What marks most lines is the file's layout, and no part of the prompts."""
    for pattern, fault in MARKS.items():
        marked = [number for number, line in lines.items() if re.match(pattern, line)]
        if len(marked) > max(1, len(lines) / 2):
            raise Unreadable(f"line {marked[0]}, like most others, {fault}. {AS_TYPED}")


def line_prompts(text: str, columns: Columns) -> Iterator[Prompt]:
    # Not `splitlines`, which also breaks at characters that a prompt may hold, such as U+2028.
    lines = {number: line for number, line in enumerate(text.split("\n"), start=1) if line.strip()}
    if OPENS_JSON.match(text):
        is_by_line = len(lines) > 1 and all(x.rstrip().endswith("}") for x in lines.values())
        try:
            yield from (jsonl_prompts if is_by_line else json_prompts)(text, columns)
        except Unreadable as error:
            raise Unreadable(
                f"it begins as JSON does, but {error}. Write it as valid JSON, in which "
                "a prompt may itself be any text"
            ) from error
    elif columns != COLUMNS or is_table(text, columns):
        yield from table_prompts(text, columns)
    else:
        number, first = next(iter(lines.items()), (0, ""))
        if named([first], columns):
            raise Unreadable(
                f"line {number} is {first!r}, which could be a header; if it is, remove it or "
                f"pass --column {first.strip()}. {AS_TYPED}"
            )
        refuse_marks(lines)
        yield from map(Prompt, lines.values())
