"""From one record, which is a table's row or a JSON object, to a prompt."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from oracle_repro.images import SUFFIXES
from oracle_repro.prompts.prompt import Prompt
from oracle_repro.prompts.spec import spec_fault

Columns = tuple[str, ...]  # the names that the prompts' column may have: these, or the user's one

COLUMNS = ("prompt", "prompts", "caption", "captions", "text")
FILE_COLUMNS = ("file_name", "filename")  # as in a Hugging Face image folder's metadata
# Of several, the first counts. COCO's images are named after `image_id`, and not after `id`.
ID_COLUMNS = ("image_id", "id", "prompt_id", "item_id", "uid", "idx", "index", "key")
GROUP_COLUMNS = ("group", "category", "tag")
WHOLE = re.compile(r"^(\d+)\.0$")  # as pandas writes an integer in a column with gaps


class Unreadable(Exception):
    """Why a file cannot be read, as the second half of a sentence."""


def named(names: Iterable[str], columns: Columns) -> list[str]:
    return [name for name in names if name.strip().lower() in columns]


def the_column(names: Iterable[str], columns: Columns, place: str) -> str:
    found = named(names, columns)
    if len(found) > 1:
        both = " and ".join(map(repr, found))
        raise Unreadable(f"{place} has both {both}; rename one, or choose with --column")
    if not found:
        raise Unreadable(f"{place} has no {' or '.join(columns)}; name the key with --column")
    return found[0]


def is_image_name(text: str) -> bool:
    return text.lower().endswith(SUFFIXES)


def labels(record: Mapping[str, Any]) -> dict[str, Any]:
    """The file name, id and group, and the other values that could be an id, from a record without
    its prompt."""
    texts = {
        name.strip().lower().replace(" ", "_"): WHOLE.sub(r"\1", text)
        for name, value in record.items()
        if type(value) in (str, int, float) and (text := str(value).strip())
    }
    # A column that names images does so whatever it is called, unless it has a rival.
    images = list(filter(is_image_name, texts.values()))
    found: dict[str, Any] = {"file_name": images[0]} if len(images) == 1 else {}
    for label, names in ("file_name", FILE_COLUMNS), ("id", ID_COLUMNS), ("group", GROUP_COLUMNS):
        if present := [name for name in names if name in texts]:
            found[label] = texts.pop(present[0])
    keys = {name: text for name, text in texts.items() if " " not in text and len(text) <= 100}
    return found | ({"keys": keys} if keys else {})


def as_prompt(item: Any, columns: Columns, place: str, known: Mapping[str, Any]) -> Prompt:
    """`known` has the labels that follow from the record's place in its file."""
    record = dict(item) if isinstance(item, dict) else {}
    text = record.pop(the_column(item, columns, place)) if isinstance(item, dict) else item
    if not isinstance(text, str):
        raise Unreadable(f"{place} has {json.dumps(text)[:40]} where a text should be")
    if not text.strip():
        raise Unreadable(f"{place} has an empty prompt; fill it in or remove it")
    found = labels(record) | dict(known) if record else known
    try:
        f"{text} {found.get('id')} {found.get('group')} {found.get('file_name')}".encode()
    except UnicodeEncodeError as error:
        raise Unreadable(f"{place} has half of a surrogate pair, which is not text") from error
    spec = None
    if "tag" in record and "include" in record:
        if fault := spec_fault(record):
            raise Unreadable(f"{place} is not a valid GenEval record: {fault}")
        spec = {key: record[key] for key in ("tag", "include", "exclude") if key in record}
    return Prompt(text, spec, **found)
