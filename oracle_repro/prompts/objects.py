"""Prompts from JSON and JSON Lines: in lists, in columns, under their ids, or in named groups."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from oracle_repro.prompts.prompt import Prompt
from oracle_repro.prompts.records import (
    COLUMNS,
    FILE_COLUMNS,
    GROUP_COLUMNS,
    ID_COLUMNS,
    Columns,
    Unreadable,
    as_prompt,
    is_image_name,
    labels,
    named,
    the_column,
)

DEEPEST = 5
SENTENCE = re.compile(r"(an?|the) |(\S+ ){4}", re.IGNORECASE)
AS_RECORDS = 'save a list of records such as {"prompt": "a cat", "group": "easy"}'
# A key with such a name is a field of a record, and so neither an id nor a group.
FIELDS = (
    *FILE_COLUMNS,
    *ID_COLUMNS,
    *GROUP_COLUMNS,
    *"""ids tags categories name names title description author source version date license info
    meta metadata note notes model models label labels image images seed seeds negative negatives
    negative_prompt negative_prompts style styles""".split(),
)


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


def starts_with(value: Any, kind: type) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], kind)


def is_field(key: str, value: Any) -> bool:
    """Whether a list is a column of ids, file names or the like, and so no group of prompts."""
    if named([key], FIELDS) or re.search(r"[\W_](id|name|path|file|url)s?$", key, re.IGNORECASE):
        return True
    items = value if isinstance(value, list) else [None]
    return all(isinstance(x, str) and (x.isdecimal() or is_image_name(x)) for x in items)


def by_key(key: str) -> dict[str, str]:
    return {"file_name" if is_image_name(key) else "id": key}


@dataclass(frozen=True)
class Reader:
    """Stands at one place in a file, and knows the labels that lead there."""

    columns: Columns
    steps: tuple[str, ...] = ()
    known: dict[str, Any] = field(default_factory=dict)

    @property
    def place(self) -> str:
        return " of ".join(reversed(self.steps)) or "it"

    def at(self, step: str, **known: Any) -> "Reader":
        if len(self.steps) == DEEPEST:
            raise Unreadable(f"{self.place} is nested too deeply")
        return Reader(self.columns, (*self.steps, step), self.known | known)

    def is_record(self, value: Any) -> bool:
        return isinstance(value, dict) and bool(named(value, self.columns))

    def holds_records(self, value: Any) -> bool:
        return starts_with(value, dict) and self.is_record(value[0])

    def item(self, data: Any) -> Iterator[Prompt]:
        """A text or a record, which may have several prompts."""
        key = the_column(data, self.columns, self.place) if isinstance(data, dict) else None
        if key is not None and data[key] and isinstance(data[key], list | dict):
            yield from self.in_columns(data, key)
        else:
            yield as_prompt(data, self.columns, self.place, self.known)

    def in_columns(self, data: dict[str, Any], key: str) -> Iterator[Prompt]:
        """Lists of one length are columns. So are objects with the same keys, as pandas writes."""

        def rows(value: Any) -> Any:
            return range(len(value)) if isinstance(value, list) else getattr(value, "keys", set)()

        texts, others = data[key], {name: value for name, value in data.items() if name != key}
        beside = {name: value for name, value in others.items() if rows(value) == rows(texts)}
        shared = labels(others | {"tag": others.get("tag", others.get("name"))})
        if not all(isinstance(texts[row], str) for row in rows(texts)):
            # The user's --column named this part of the file, so its records have a usual key.
            inner = Reader((*self.columns, *COLUMNS), self.steps, self.known | shared)
            yield from inner.at(repr(key)).anywhere(texts)
            return
        for row in rows(texts):
            own = labels({name: value[row] for name, value in beside.items()})
            is_list = isinstance(row, int)
            known = shared | ({} if is_list else by_key(row)) | own
            yield from self.at(f"item {row + 1}" if is_list else repr(row), **known).item(
                texts[row]
            )

    def in_groups(self, data: dict[str, Any], keys: list[str]) -> Iterator[Prompt]:
        if text := next((key for key in keys if SENTENCE.match(key)), None):
            raise Unreadable(
                f"the key {text!r} reads as a prompt, and not as a group; {AS_RECORDS}"
            )
        if len(keys) > 1 and (fields := [key for key in keys if is_field(key, data[key])]):
            other = next(key for key in keys if key != fields[0])
            raise self.either(fields[0], other)
        for key in keys:
            yield from self.at(repr(key), **({"group": key} if keys[1:] else {})).anywhere(
                data[key]
            )

    def either(self, first: str, second: str) -> Unreadable:
        return Unreadable(
            f"{self.place} may have prompts under both {first!r} and {second!r}; keep one, or "
            f"choose it with --column. If both are groups, {AS_RECORDS}"
        )

    def with_column(self, data: dict[str, Any], key: str) -> Iterator[Prompt]:
        """The key that looks like the prompts' column may be a title, or a group called "Text"."""
        value, others = data[key], [name for name in data if name != key]
        rivals = [name for name in others if self.holds_records(data[name])]
        if not isinstance(value, list):
            rivals += [name for name in others if starts_with(data[name], str)]
        elif named([key], ("text",)):
            lists = (name for name in others if starts_with(data[name], str))
            rivals += [name for name in lists if not is_field(name, data[name])]
        if not rivals or self.columns != COLUMNS:
            return self.item(data)
        # Texts in lists of one length could as well be columns.
        may_be_columns = starts_with(value, str) and len(data[rivals[0]]) == len(value)
        if isinstance(value, list) and named([key], ("text",)) and not may_be_columns:
            return self.in_groups(data, [name for name in data if name in (key, *rivals)])
        raise self.either(key, rivals[0])

    def under_ids(self, data: dict[str, Any]) -> Iterator[Prompt]:
        for key, value in data.items():
            several = self.is_record(value) and not isinstance(
                value[named(value, self.columns)[0]], str
            )
            own = labels(value) if isinstance(value, dict) else {}
            known = (
                {"group": key}
                if several
                else {k: v for k, v in by_key(key).items() if k not in own}
            )
            yield from self.at(repr(key), **known).item(value)

    def anywhere(self, data: Any) -> Iterator[Prompt]:
        if isinstance(data, list):
            items = enumerate(data, start=1)
            return (prompt for n, item in items for prompt in self.at(f"item {n}").item(item))
        if not isinstance(data, dict):
            return self.item(data)
        if starts_with(data.get("columns"), str) and starts_with(data.get("data"), list):
            rows = (row if isinstance(row, list) else [] for row in data["data"])  # pandas' "split"
            names = list(map(str, data["columns"]))
            return self.anywhere([dict(zip(names, row, strict=False)) for row in rows])
        if self.is_record(data):
            return self.with_column(data, the_column(data, self.columns, self.place))
        if keys := [key for key, value in data.items() if self.holds_records(value)]:
            return self.in_groups(data, keys)
        objects = {k: v for k, v in data.items() if isinstance(v, dict) and not named([k], FIELDS)}
        if any(map(self.is_record, objects.values())):
            texts = (k for k, v in data.items() if isinstance(v, str) and not named([k], FIELDS))
            wanted = {*objects, *texts}
            return self.under_ids({key: value for key, value in data.items() if key in wanted})
        if self.columns == COLUMNS or self.steps:  # or else the user's column is not here
            if keys := [key for key, value in data.items() if starts_with(value, str)]:
                return self.in_groups(data, keys)
            if self.is_id_map(data):
                return self.under_ids(data)
        return self.in_groups(data, list(objects)) if objects else self.item(data)

    def is_id_map(self, data: dict[str, Any]) -> bool:
        """Keys with spaces may be the prompts themselves. Inside another object, keys without a
        digit are more likely a record's fields."""
        shape = re.compile(r"\S*\d\S*" if self.steps else r"\S+")
        are_ids = all(is_image_name(key) or shape.fullmatch(key) for key in data)
        has_texts = any(isinstance(value, str) for value in data.values())
        return are_ids and has_texts and not named(data, FIELDS)


def json_prompts(text: str, columns: Columns) -> Iterator[Prompt]:
    return Reader(columns).anywhere(parse(text))


def jsonl_prompts(text: str, columns: Columns) -> Iterator[Prompt]:
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip():
            yield from Reader(columns).at(f"line {number}").item(parse(line, number))
