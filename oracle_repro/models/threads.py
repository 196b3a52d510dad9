"""Keeps a call apart from other threads, as in a server that shares one pipeline.

A call changes shared things for a while: hooks on the networks, and torch's compile stance, of
which a process has only one. So our calls take turns. A thread that is calling the pipeline itself
does not wait for them, so our hooks let its passes by, and we tokenise with copies.
"""

import threading
from collections.abc import Callable
from copy import copy, deepcopy
from functools import wraps
from typing import Any, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

import torch

P = ParamSpec("P")
T = TypeVar("T")

TURN = threading.RLock()

_COPIES: WeakKeyDictionary[Any, tuple[Any, Any]] = WeakKeyDictionary()


def in_turn(function: Callable[P, T]) -> Callable[P, T]:
    @wraps(function)
    def waiting(*args: P.args, **kwargs: P.kwargs) -> T:
        with TURN:
            return function(*args, **kwargs)

    return waiting


def is_thread(identity: int) -> bool:
    """A compiled graph cannot ask, and is only ever run by the thread whose turn it is."""
    return torch.compiler.is_dynamo_compiling() or threading.get_ident() == identity


def in_this_thread(ours: Callable[..., T], others: Callable[..., T]) -> Callable[..., T]:
    """A function that is `ours` in the thread that made it, and `others` elsewhere."""
    owner = threading.get_ident()
    return lambda *args, **kwargs: (ours if is_thread(owner) else others)(*args, **kwargs)


def own_tokenizer(tokenizer: Any) -> Any:
    """Each call of a tokenizer first sets its padding, which another thread's call would undo."""
    settings = ("model_max_length", "pad_token", "padding_side", "truncation_side")
    state = [tokenizer.added_tokens_decoder, *(getattr(tokenizer, name) for name in settings)]
    if _COPIES.get(tokenizer, (None,))[0] != state:
        _COPIES[tokenizer] = state, deepcopy(tokenizer)
    return _COPIES[tokenizer][1]


def own_view(pipe: Any) -> Any:
    """The same networks, in a pipeline whose attributes and tokenizers nobody else uses."""
    view = copy(pipe)
    for name, part in vars(pipe).items():
        if name.startswith("tokenizer") and hasattr(part, "added_tokens_decoder"):
            vars(view)[name] = own_tokenizer(part)
    return view
