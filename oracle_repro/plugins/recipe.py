"""A hash of a user's code, which goes into the keys of its results.

It covers the files that the code comes from, and what is in memory: the functions and classes that
it can reach, and the values that they name. The second part serves a notebook, which has no file,
and a module that was edited after its import. A pickle would not do, since it holds an imported
function by its name alone, and differs from process to process.
"""

import ast
import hashlib
import re
import sys
import uuid
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel

from oracle_repro.plugins.ownership import INSTALLED, LIBRARIES, is_users

PLAIN = (type(None), bool, int, float, complex, str, bytes)
DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
HEAP_TYPE = 1 << 9  # the flag of a class that Python code made
OF_EVERY_MODULE = vars(torch.nn.Module()).keys() - {"training"}
# What each of these is made of.
PARTS: dict[Any, tuple[str, ...]] = {
    partial: ("func", "args", "keywords"),
    MethodType: ("__func__", "__self__"),
    property: ("fget",),
    cached_property: ("func",),
    staticmethod | classmethod: ("__func__",),
    CodeType: ("co_code", "co_names", "co_varnames", "co_consts"),
}


def digest_of(tensor: torch.Tensor) -> str:
    if tensor.is_meta:
        return uuid.uuid4().hex  # nothing says that it equals any other
    if type(tensor.data) is not torch.Tensor or tensor.is_quantized:
        tensor = tensor.dequantize()
    data = tensor.detach().to_dense().cpu().contiguous().view(-1).view(torch.uint8).numpy()
    return f"{tensor.dtype} {tuple(tensor.shape)} {hashlib.sha256(data.data).hexdigest()}"


def imported_files(tree: ast.AST, path: Path) -> Iterator[Path]:
    """Those that may lie beside this one, or in its package."""
    package = [*takewhile(lambda folder: (folder / "__init__.py").is_file(), path.parents)][-1:]
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        level, start = getattr(node, "level", 0), getattr(node, "module", None) or ""
        for name in (start, *(f"{start}.{alias.name}".lstrip(".") for alias in node.names)):
            top, folder = name.partition(".")[0], path.parents[: max(level, 1)][-1]
            if not level and package and top == package[0].name:
                folder = package[0].parent
            elif not level and (top in LIBRARIES or str(folder) in INSTALLED):
                continue
            module = folder.joinpath(*name.split("."))
            yield from (Path(f"{module}.py"), module / "__init__.py") if name else ()


def names_in(code: CodeType) -> list[str]:
    inner = (name for x in code.co_consts if isinstance(x, CodeType) for name in names_in(x))
    return list(dict.fromkeys([*code.co_names, *inner]))


def namespace_of(kind: type) -> Mapping[str, Any]:
    return getattr(sys.modules.get(kind.__module__), "__dict__", {})


def is_from_library(kind: type) -> bool:
    if kind.__module__ == "builtins":  # which is also where code that `exec` ran claims to be from
        return not kind.__flags__ & HEAP_TYPE
    return not is_users(namespace_of(kind))


def attributes(module: torch.nn.Module) -> dict[str, Any]:
    """Those that its own class gave it. A library's private ones are caches and the like."""
    is_own = not is_from_library(type(module))
    found = ((name, x) for name, x in vars(module).items() if name not in OF_EVERY_MODULE)
    return {name: x for name, x in found if is_own or not name.startswith("_")}


class Recipe:
    def __init__(self, *values: Any) -> None:
        self.seen: dict[int, tuple[int, Any]] = {}  # it keeps each value, so that no id comes twice
        self.files: set[Path] = set()
        self.reached: set[CodeType] = set()  # the code of the user's functions
        digest = hashlib.sha256()
        for word in self.words(values):
            digest.update(word.encode(errors="backslashreplace") + b"\0")
        self.hash = digest.hexdigest()

    def words(self, value: Any) -> Iterator[str]:
        if isinstance(value, PLAIN):
            yield repr(value)
        elif isinstance(value, tuple | list):
            if type(value) not in (tuple, list):  # a named tuple may have methods
                yield from self.words(type(value))
            yield f"{len(value)} items"
            if isinstance(value, tuple) or self.is_new(value):
                yield from (word for each in value for word in self.words(each))
        elif self.is_new(value):
            yield type(value).__name__
            yield from self.words(self.parts(value))
        else:
            yield f"again {self.seen[id(value)][0]}"

    def is_new(self, value: Any) -> bool:
        count = len(self.seen)
        return self.seen.setdefault(id(value), (count, value))[0] == count

    def parts(self, value: Any) -> Any:
        for kind, names in PARTS.items():
            if isinstance(value, kind):
                return [getattr(value, name) for name in names]
        match value:
            case Mapping():
                return list(value.items())
            case set() | frozenset():
                return sorted(Recipe(each).hash for each in value)
            case torch.Tensor():
                return digest_of(value)
            case np.ndarray():
                return value.shape, value.tolist() if value.dtype.hasobject else value.tobytes()
            case FunctionType():
                return self.of_function(value)
            case ModuleType():
                return self.source(vars(value)) if is_users(vars(value)) else value.__name__
            case type():
                return self.of_class(value)
            case BaseModel():
                return type(value), [getattr(value, name) for name in type(value).model_fields]
        return self.of_object(value)

    def source(self, namespace: Mapping[str, Any]) -> list[str]:
        file, is_script = namespace.get("__file__"), namespace.get("__name__") == "__main__"
        return list(self.read(Path(file).absolute(), is_script)) if file else []

    def read(self, path: Path, is_script: bool = False) -> Iterator[str]:
        """A file and those that it imports, without comments and layout. Of the script that is
        running, only the definitions count, so that asking it for more seeds redoes nothing."""
        if path in self.files:
            return
        self.files.add(path)
        try:
            tree = ast.parse(path.read_bytes())
        except (OSError, SyntaxError, ValueError):  # then what is in memory is all there is
            return
        tree.body = [x for x in tree.body if not is_script or isinstance(x, DEFINITIONS)]
        yield ast.dump(tree)
        for other in imported_files(tree, path):
            yield from self.read(other)

    def named(self, namespace: Mapping[str, Any], names: list[str], within: set[int]) -> list[Any]:
        """A namespace's values of these names, and likewise those of the user's modules in it."""
        found = [
            (name, namespace[name]) for name in names if name in namespace and name[:2] != "__"
        ]
        modules = [vars(x) for _, x in found if isinstance(x, ModuleType) and is_users(vars(x))]
        inside = within | {id(namespace)}
        return [found, [self.named(x, names, inside) for x in modules if id(x) not in inside]]

    def of_function(self, function: FunctionType) -> Any:
        namespace, code = function.__globals__, function.__code__
        if not is_users(namespace):  # it may be a decorator's, as that of `torch.no_grad`
            return function.__module__, function.__qualname__, vars(function).get("__wrapped__")
        self.reached.add(code)
        cells = [x.cell_contents for x in function.__closure__ or () if "empty>" not in repr(x)]
        bound = [cells, function.__defaults__, function.__kwdefaults__, vars(function)]
        return code, bound, self.source(namespace), self.named(namespace, names_in(code), set())

    def of_class(self, kind: type) -> Any:
        if is_from_library(kind):
            return kind.__module__, kind.__qualname__
        body = [
            (name, value)
            for name, value in vars(kind).items()
            if isinstance(value, FunctionType) or not name.startswith(("__", "_abc", "model_"))
        ]
        fields = kind.model_fields.items() if issubclass(kind, BaseModel) else ()
        defaults = [(name, field.default) for name, field in fields]
        return kind.__name__, kind.__bases__, body, defaults, self.source(namespace_of(kind))

    def of_object(self, value: Any) -> Any:
        state = getattr(value, "__dict__", {})
        if isinstance(value, torch.nn.Module):
            buffers = list(value.buffers())  # a state has only those that are saved
            return [(type(x), attributes(x)) for x in value.modules()], value.state_dict(), buffers
        if "__wrapped__" in state:  # as by `functools.cache`
            return state["__wrapped__"]
        said = re.sub(r" at 0x\w+", "", repr(value))  # an address changes from run to run
        return said if is_from_library(type(value)) else (type(value), said, state)
