"""Reads a user's file of prompts. A prompt stays exactly the text that was typed."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path

from oracle_repro.errors import InputError
from oracle_repro.images import entries
from oracle_repro.prompts.lines import line_prompts
from oracle_repro.prompts.objects import json_prompts, jsonl_prompts
from oracle_repro.prompts.prompt import Prompt
from oracle_repro.prompts.records import COLUMNS, Unreadable
from oracle_repro.prompts.tabular import table_prompts

MOST_MEGABYTES = 32  # all of COCO val's captions take 4
MOST_PROMPTS = 500_000
CAPTIONS = (".txt", ".caption")
NOTES = ("readme", "license", "licence")  # beside the prompts of a folder
SETTINGS = re.compile(r"\n(?:Negative prompt:|Steps: \d)")  # which AUTOMATIC1111 saves after one
FENCE = re.compile(r"^[ \t]*(?:```+|~~~+)[ \t]*\w*[ \t]*$", re.MULTILINE)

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


def unfenced(text: str) -> str:
    """A chat's answer comes in a Markdown fence. Emptying its lines keeps the others' numbers."""
    fences = list(islice(FENCE.finditer(text), 3)) if "```" in text or "~~~" in text else []
    if not fences:
        return text
    first, last = fences[0], fences[-1]
    if len(fences) == 2 and not (text[: first.start()] + text[last.end() :]).strip():
        return FENCE.sub("", text)
    line = text.count("\n", 0, first.start()) + 1
    raise Unreadable(
        f"line {line} is a Markdown fence that is not round the whole file; keep only the prompts"
    )


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        raise InputError(f"Cannot read {path}: {error}.") from error


def within_limits(found: Iterable[Prompt]) -> list[Prompt]:
    if not (prompts := list(islice(found, MOST_PROMPTS + 1))):
        raise Unreadable("it holds no prompts")
    if len(prompts) > MOST_PROMPTS:
        raise Unreadable(f"it has over {MOST_PROMPTS:,} prompts, which is the limit; split it")
    return prompts


def read_prompts(path: Path, column: str | None = None) -> list[Prompt]:
    with reading(path):
        if (reader := READERS.get(path.suffix.lower())) is None:
            raise Unreadable(f"its name must end in one of {', '.join(READERS)}")
        columns = COLUMNS if column is None else (column.strip().lower(),)
        return within_limits(reader(unfenced(read_text(path)), columns))


def read_one(path: Path, column: str | None = None) -> Prompt:
    """A file that holds a single prompt, such as an image's caption."""
    with reading(path):
        if path.suffix.lower() in CAPTIONS:
            lines = SETTINGS.split(read_text(path))[0].split("\n")
            prompts = within_limits(Prompt(line) for line in lines if line.strip())
        else:
            prompts = read_prompts(path, column)
        if prompts[1:]:
            raise Unreadable(f"it has {len(prompts)} lines or records, where one prompt should be")
    return prompts[0]


def read_folder(folder: Path, column: str | None = None) -> list[Prompt]:
    """A file for each prompt, named after its id. A subfolder of such files is a group."""

    def prompts_in(inner: Path, group: str | None) -> Iterator[Prompt]:
        for path in entries(inner):
            if path.suffix == ".json" and path.with_suffix(".txt").exists():
                continue  # img2dataset writes both
            if path.is_dir() and group is None:
                yield from prompts_in(path, path.name)
            elif path.suffix.lower() in (*CAPTIONS, ".json") and path.stem.lower() not in NOTES:
                prompt = read_one(path, column)
                yield replace(prompt, id=path.stem, group=prompt.group or group)

    with reading(folder):
        return within_limits(prompts_in(folder, None))
