"""The one way from what a user names to the thing itself."""

import pkgutil
import sys
from collections.abc import Mapping
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from oracle_repro.errors import InputError, choose


def run_file(path: Path) -> ModuleType:
    """Not through importlib, whose cache of bytecode can miss an edit made within a second."""
    module = ModuleType(f"plugin {path.resolve()}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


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
