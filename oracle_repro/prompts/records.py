"""Prompts from JSON and JSON Lines."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from oracle_repro.prompts.prompt import Prompt
from oracle_repro.prompts.spec import spec_fault

COLUMNS = ("prompt", "prompts", "caption", "text")
FILE_COLUMNS = ("file_name", "filename")  # as in a Hugging Face image folder's metadata


class Unreadable(Exception):
    """Why a file cannot be read, as the second half of a sentence."""


def named(names: Iterable[str], columns: tuple[str, ...]) -> list[str]:
    return [name for name in names if name.strip().lower() in columns]


def the_column(names: Iterable[str], columns: tuple[str, ...], place: str) -> str:
    found = named(names, columns)
    if len(found) > 1:
        both = " and ".join(map(repr, found))
        raise Unreadable(f"{place} has both {both}; rename one, or choose with --column")
    if not found:
        raise Unreadable(f"{place} has no {' or '.join(columns)}; name the key with --column")
    return found[0]


def parse(text: str, first_line: int = 1) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        record: dict[str, Any] = {}
        for key, value in pairs:
            if key in record:
                raise Unreadable(f"an object on or after line {first_line} has {key!r} twice")
            record[key] = value
        return record

    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise Unreadable(
            f"line {line} is not valid JSON ({error.msg} at column {error.colno}); a .json file "
            "holds one value, and a .jsonl file one on each line"
        ) from error
    except (RecursionError, ValueError) as error:
        raise Unreadable(f"the JSON from line {first_line} is too deep or too large") from error


def as_prompt(item: Any, columns: tuple[str, ...], place: str) -> Prompt:
    record = item if isinstance(item, dict) else {}
    text = item[the_column(item, columns, place)] if isinstance(item, dict) else item
    if not isinstance(text, str):
        raise Unreadable(f"{place} has {json.dumps(text)[:40]} where a text should be")
    if not text.strip():
        raise Unreadable(f"{place} has an empty prompt; fill it in or remove it")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise Unreadable(f"{place} has half of a surrogate pair, which is not text") from error
    spec = None
    if "tag" in record and "include" in record:
        if fault := spec_fault(record):
            raise Unreadable(f"{place} is not a valid GenEval record: {fault}")
        spec = {key: record[key] for key in ("tag", "include", "exclude") if key in record}
    file_name = next((record[key] for key in named(record, FILE_COLUMNS)), None)
    return Prompt(text, spec, file_name if isinstance(file_name, str) else None)


def find_items(data: Any, columns: tuple[str, ...]) -> list[Any]:
    """The file's own list, or the one list of prompts in its top object."""
    if not isinstance(data, dict):
        return data if isinstance(data, list) else [data]

    def holds_prompts(value: Any) -> bool:
        first = value[0] if isinstance(value, list) and value else None
        return isinstance(first, dict) and bool(named(first, columns))

    keys = [key for key in data if named([key], columns) or holds_prompts(data[key])]
    lists = [key for key in data if isinstance(data[key], list) and data[key]]
    if not set(keys) & set(lists):  # then a list of texts under any name may be the prompts
        keys += [key for key in lists if isinstance(data[key][0], str)]
    if len(keys) > 1:
        raise Unreadable(f"it may have prompts under both {keys[0]!r} and {keys[1]!r}; keep one")
    return data[keys[0]] if keys and isinstance(data[keys[0]], list) else [data]


def json_prompts(text: str, columns: tuple[str, ...]) -> Iterator[Prompt]:
    for number, item in enumerate(find_items(parse(text), columns), start=1):
        yield as_prompt(item, columns, f"item {number}")


def jsonl_prompts(text: str, columns: tuple[str, ...]) -> Iterator[Prompt]:
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip():
            yield as_prompt(parse(line, number), columns, f"line {number}")
