"""The one way from what a user names to the thing itself."""

import ast
import json
import pkgutil
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from oracle_repro.errors import InputError, PluginError, choose
from oracle_repro.plugins.blame import in_brief, own_traceback
from oracle_repro.plugins.ownership import adopt, name_of

PLUGIN = re.compile(r".+\.py:\w+|[\w.]{2,}:[\w.]+")

_siblings: set[str] = set()  # the modules that a plug-in's file imported from its own folder


def run_file(path: Path) -> ModuleType:
    """Not through importlib, whose cache of bytecode can miss an edit made within a second."""
    code, folder = compile(path.read_bytes(), path, "exec"), str(path.parent)
    while _siblings:  # they may have been edited too, or be another folder's of the same name
        sys.modules.pop(_siblings.pop(), None)
    module, before = ModuleType(f"plugin {path}"), set(sys.modules)
    module.__file__, sys.modules[module.__name__] = str(path), module
    sys.path.insert(0, folder)
    try:
        exec(code, vars(module))
    finally:
        sys.path.remove(folder)
        sys.path += [folder] * (folder not in sys.path)  # for an import inside a function
        for name in set(sys.modules) - before:
            top = Path(folder, name.partition(".")[0])
            if top.with_suffix(".py").is_file() or (top / "__init__.py").is_file():
                _siblings.add(name)
    return module


def load(what: str, given: str, known: Mapping[str, Any]) -> Any:
    source, colon, name = given.rpartition(":")
    if not colon:
        installed = {entry.name: entry for entry in entry_points(group=f"oracle_repro.{what}")}
        if given.endswith(".py"):
            raise InputError(f"Say which {what} of that file, as in {given}:name.")
        entry = choose(what, given, {**known, **installed})
    try:
        if not colon:
            return entry.load()
        if not source.endswith(".py"):
            # As under `python -m`. An installed command does not look in the working folder.
            sys.path += [str(Path.cwd())] * (str(Path.cwd()) not in sys.path)
            return pkgutil.resolve_name(given)
        names = vars(run_file(Path(source).expanduser().resolve()))
    except (Exception, SystemExit) as error:
        message = f"Cannot load the {what} {given} ({in_brief(error)})."
        raise PluginError(message, own_traceback(error)) from error
    if name not in names:
        own = [k for k, v in names.items() if getattr(v, "__module__", None) == names["__name__"]]
        raise InputError(f"{source} has no {name}; it defines {', '.join(own) or 'no function'}.")
    return names[name]


def resolve(what: str, given: Any, known: Mapping[str, Any]) -> Any:
    """A known name, `file.py:name`, `package.module:name`, or the name of an entry point in the
    group `oracle_repro.<what>`. Whatever is not a text is the thing itself."""
    if isinstance(given, str) and given in known:
        return known[given]
    adopt(found := load(what, given, known) if isinstance(given, str) else given)
    return found


def parse_value(text: str) -> Any:
    """As Python or JSON would write it, or else a plain word."""
    for parse in (ast.literal_eval, json.loads):
        with suppress(ValueError, SyntaxError, TypeError):
            return parse(text.strip())
    return text.strip()


def split_commas(text: str) -> Iterator[str]:
    """At the commas that are in no bracket and no quotation."""
    depth, start = 0, 0
    for token in re.finditer(r"""'[^']*'|"[^"]*"|[][(){},]""", text):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if token[0] == "," and not depth:
            yield text[start : token.start()]
            start = token.end()
    if text[start:].strip():
        yield text[start:]


def parse_call(text: str) -> tuple[str, dict[str, Any]]:
    """The name and the settings of "oracle(eta=0.01, steps=5)", or of a bare name."""
    # A folder's name may have brackets of its own, so a path runs as far as its ".py:name".
    call = re.fullmatch(r"([^=]+?\.py:\w+|[^(]+?)\s*\((.*)\)", text.strip(), re.DOTALL)
    if not call:
        return text.strip(), {}
    settings = {}
    for part in split_commas(call[2]):
        name, equals, value = part.partition("=")
        if (name := name.strip().replace("-", "_")) in settings:
            raise InputError(f"{text} gives {name} twice.")
        if not (equals and name.isidentifier() and value.strip()):
            raise InputError(f"In {text}, write each setting as NAME=VALUE.")
        settings[name] = parse_value(value)
    return call[1], settings


def write_value(value: Any) -> str:
    if type(value) is float:
        return repr(float(f"{value:.12g}"))  # without the trace that `linspace` leaves
    return name_of(value) if callable(value) else value if isinstance(value, str) else repr(value)


def write_call(text: str, settings: Mapping[str, Any]) -> str:
    """A name, which may have settings already, with these added."""
    added = ", ".join(f"{name}={write_value(value)}" for name, value in settings.items())
    if not added:
        return text
    return f"{text[:-1]}, {added})" if text.endswith(")") else f"{text}({added})"
