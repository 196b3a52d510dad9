"""Reads a user's file of prompts. A prompt stays exactly the text that was typed."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from oracle_repro.errors import InputError
from oracle_repro.prompts.prompt import Prompt
from oracle_repro.prompts.records import COLUMNS, Unreadable, json_prompts, jsonl_prompts
from oracle_repro.prompts.tabular import table_prompts

MOST_MEGABYTES = 32  # all of COCO val's captions take 4
MOST_PROMPTS = 500_000


def line_prompts(text: str, columns: tuple[str, ...]) -> Iterator[Prompt]:
    # Not `splitlines`, which also breaks at characters that a prompt may hold, such as U+2028.
    return (Prompt(line) for line in text.split("\n") if line.strip())


READERS = {
    ".txt": line_prompts,
    ".csv": table_prompts,
    ".tsv": table_prompts,
    ".json": json_prompts,
    ".jsonl": jsonl_prompts,
}


def read_text(path: Path) -> str:
    if (megabytes := path.stat().st_size / 1e6) > MOST_MEGABYTES:
        raise Unreadable(f"it has {megabytes:.1f} MB, over the limit of {MOST_MEGABYTES}; split it")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = len(error.object[: error.start + 1].splitlines())
        raise Unreadable(f"line {line} is not UTF-8; save the file in that encoding") from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise Unreadable(f"line {line} has a zero byte, as UTF-16 does; save the file as UTF-8")
    if text.count("\n") > 10 * MOST_PROMPTS:
        raise Unreadable(f"it has over {10 * MOST_PROMPTS:,} lines, which is the limit; split it")
    return text.replace("\n\ufeff", "\n")  # each of several joined files may have had the mark


def read_prompts(path: Path, column: str | None = None) -> list[Prompt]:
    try:
        if (reader := READERS.get(path.suffix.lower())) is None:
            raise Unreadable(f"its name must end in one of {', '.join(READERS)}")
        if column is not None and reader is line_prompts:
            raise Unreadable("a .txt file has no columns; save a table as .csv or .tsv")
        columns = COLUMNS if column is None else (column.strip().lower(),)
        prompts = list(islice(reader(read_text(path), columns), MOST_PROMPTS + 1))
        if not prompts:
            raise Unreadable("it holds no prompts")
        if len(prompts) > MOST_PROMPTS:
            raise Unreadable(f"it has over {MOST_PROMPTS:,} prompts, which is the limit; split it")
    except Unreadable as error:
        raise InputError(f"Cannot read {path}: {error}.") from error
    return prompts
