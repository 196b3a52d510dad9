"""Tells a user's own code from this package's and from the libraries'."""

import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from typing import Any

PACKAGE = "oracle_repro"
# Even in an editable install, these are nobody's plug-in.
LIBRARIES = {PACKAGE, *"torch diffusers transformers accelerate peft numpy PIL pydantic".split()}
INSTALLED = {sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")}

_adopted: set[str] = set()  # the installed packages that a plug-in came from


def adopt(plugin: Any) -> None:
    top = str(getattr(plugin, "__module__", "")).partition(".")[0]
    if top not in sys.stdlib_module_names:
        _adopted.add(top)


def is_users(namespace: Mapping[str, Any]) -> bool:
    """Of a module's globals."""
    top, file = str(namespace.get("__name__")).partition(".")[0], namespace.get("__file__")
    if top in LIBRARIES or top in _adopted:
        return top not in LIBRARIES
    if not file:  # a notebook, or a module that is built into Python
        return top not in sys.stdlib_module_names
    is_installed = any(map(Path(file).is_relative_to, INSTALLED))
    return not (is_installed or {"site-packages", "dist-packages"} & set(Path(file).parts))


def is_built_in(kind: type | None) -> bool:
    return kind is not None and kind.__module__.startswith(f"{PACKAGE}.")


def name_of(plugin: Any) -> str:
    return str(getattr(getattr(plugin, "func", plugin), "__name__", type(plugin).__name__))
