"""The one way from what a user names to the thing itself."""

import hashlib
import pkgutil
import re
import sys
from collections.abc import Mapping
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from oracle_repro.errors import InputError, choose

BOUND = ("__defaults__", "__kwdefaults__", "__self__")


def run_file(path: Path) -> ModuleType:
    """Not through importlib, whose cache of bytecode can miss an edit made within a second."""
    module = ModuleType(f"plugin {path.resolve()}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def recipe(function: Any) -> str:
    """What tells a function from another of its name: its code, and the values bound to it."""
    if isinstance(function, partial):
        return f"{recipe(function.func)} {function.args} {function.keywords}"
    if isinstance(code := getattr(function, "__code__", function), CodeType):
        cells = [cell.cell_contents for cell in getattr(function, "__closure__", None) or ()]
        bound = [getattr(function, name, None) for name in BOUND]
        inner = [recipe(x) if isinstance(x, CodeType) else x for x in code.co_consts]
        return f"{code.co_qualname} {code.co_code!r} {code.co_names} {inner} {cells} {bound}"
    return f"{function!r} {getattr(function, '__dict__', '')}"


def as_subclass(base: type, function: Any, **body: Any) -> Any:
    """A class for a plain function. Its `recipe` goes into the keys of its results."""
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    steady = re.sub(r" at 0x\w+", "", recipe(function))  # an address changes from run to run
    body |= {"recipe": hashlib.sha256(steady.encode()).hexdigest(), "__module__": "a function"}
    return type(name, (base,), body)


def resolve(what: str, given: Any, known: Mapping[str, Any]) -> Any:
    """A known name, `file.py:name`, `package.module:name`, or the name of an entry point in the
    group `oracle_repro.<what>`. Whatever is not a text is the thing itself."""
    if not isinstance(given, str) or given in known:
        return known[given] if isinstance(given, str) else given
    source, colon, name = given.rpartition(":")
    installed = {entry.name: entry for entry in entry_points(group=f"oracle_repro.{what}")}
    entry: Any = None if colon else choose(what, given, {**known, **installed})
    try:
        if source.endswith(".py"):
            return getattr(run_file(Path(source).expanduser()), name)
        return pkgutil.resolve_name(given) if colon else entry.load()
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).rstrip('.')}"
        raise InputError(f"Cannot load the {what} {given} ({cause}).") from error
