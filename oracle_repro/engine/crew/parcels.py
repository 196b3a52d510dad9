"""What is sent to a worker, which shares no disk with the caller and has none of its plug-ins."""

import functools
import io
import marshal
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from threading import Lock
from types import CodeType
from typing import Any

import cloudpickle

from oracle_repro.errors import ClusterError
from oracle_repro.methods.base import Method
from oracle_repro.models.catalogue import MODELS, Listing, find_model, hash_of_files, model_identity
from oracle_repro.plugins.blame import in_brief
from oracle_repro.plugins.ownership import is_users

CACHED = type(functools.cache(len))

_REGISTRY = Lock()  # cloudpickle has one for the whole process


class Unfit(Exception):
    """This worker cannot do what the caller's own process would."""


def model_here(name: str | None, identity: str, fields: dict[str, Any]) -> Listing:
    listing = Listing(**fields)
    if name:
        own = find_model(name)
        if model_identity(name) == identity:
            return replace(listing, source=own.source, revision=own.revision)
    elif listing.revision or hash_of_files(Path(listing.source)) in identity:
        return listing
    raise Unfit(f"it lacks the same files of the model {name or listing.source}")


def method_here(kind: type[Method], settings: dict[str, Any]) -> Method:
    return kind(**settings)


def cached_here(parameters: dict[str, Any], function: Any) -> Any:
    return functools.lru_cache(**parameters)(function)


class Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, Listing):
            name = next((x for x in MODELS if find_model(x).source == thing.source), None)
            return model_here, (name, model_identity(name) if name else thing.identity, vars(thing))
        if isinstance(thing, Method):  # without the networks that it has loaded
            return method_here, (type(thing), thing.given())
        if isinstance(thing, CACHED) and is_users(
            getattr(thing.__wrapped__, "__globals__", vars(sys))
        ):
            return cached_here, (thing.cache_parameters(), thing.__wrapped__)
        if isinstance(thing, CodeType):  # cloudpickle drops its file's name, which an error needs
            return marshal.loads, (marshal.dumps(thing),)
        return super().reducer_override(thing)


def pack(thing: Any) -> bytes:
    """A user's own functions and classes go whole. Those of libraries go by their names."""
    file, known = io.BytesIO(), cloudpickle.list_registry_pickle_by_value
    with _REGISTRY, ExitStack() as undo:
        for name, module in list(sys.modules.items()):
            names = getattr(module, "__dict__", {})
            if (
                names.get("__name__") == name
                and "__file__" in names
                and name not in known()
                and is_users(names)
            ):
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            Packer(file).dump(thing)
        except Exception as error:
            raise ClusterError(
                f"A plug-in cannot be sent to the workers ({in_brief(error)}). Let it open its "
                "files and connections inside a function, or run without workers."
            ) from error
    return file.getvalue()
