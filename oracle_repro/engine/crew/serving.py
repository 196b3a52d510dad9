"""A worker's side of one call."""

import pickle
import sys
import threading
import warnings
from functools import cache, lru_cache
from typing import Any, NamedTuple

import torch

from oracle_repro.devices import pick_device
from oracle_repro.engine.crew.desk import Desk
from oracle_repro.engine.crew.parcels import Unfit
from oracle_repro.engine.reasons import detached
from oracle_repro.errors import InputError
from oracle_repro.fingerprint import fingerprint, library_versions
from oracle_repro.models.families import using_families
from oracle_repro.plugins.blame import in_brief
from oracle_repro.progress import quiet_libraries

_TURN = threading.Lock()  # a worker with several threads still has one device


class Reply(NamedTuple):
    value: Any = None
    error: Exception | None = None
    warned: tuple[tuple[str, type[Warning]], ...] = ()


@cache
def own_code() -> dict[str, str]:
    python = "{}.{}".format(*sys.version_info)
    return {"Python": python, **library_versions(), "oracle-repro's code": fingerprint()}


def check_code(wanted: dict[str, str]) -> None:
    for name in (name for name in wanted | own_code() if wanted.get(name) != own_code().get(name)):
        here, there = (x.get(name, "absent") for x in (own_code(), wanted))
        raise Unfit(f"its {name} is {here}, and the caller's is {there}")


class Post:
    """A worker's state from one call to the next."""

    def __init__(self) -> None:
        self.stage: Any = None
        self.desk: Desk | None = None

    def desk_for(self, stage: Any, device: str | None) -> Desk:
        """A new stage begins with nothing in memory, as it would in the caller's own process."""
        if not self.desk or stage != self.stage:
            self.clear()
            quiet_libraries()
            try:
                self.stage, self.desk = stage, Desk(pick_device(device), fetches=True)
            except InputError:
                raise Unfit(f"it has no device {device}") from None
            if self.desk.device.type == "cuda" and self.desk.device.index is not None:
                torch.cuda.set_device(self.desk.device)
        return self.desk

    def clear(self) -> None:
        if self.desk:
            self.desk.clear()


POST = Post()


@lru_cache(4)
def unpacked(stage: Any, subject: bytes) -> Any:
    """Once, so that a plug-in keeps what it has loaded."""
    try:
        return pickle.loads(subject)
    except Unfit:
        raise
    except Exception as error:
        raise Unfit(f"it cannot load what it was sent ({in_brief(error)})") from None


def serve(
    code: dict[str, str], stage: Any, device: str | None, subject: bytes, call: bytes
) -> bytes | str:
    """A pickled `Reply`, or else why this worker is unfit."""
    with _TURN, warnings.catch_warnings(record=True) as caught:
        try:
            check_code(code)
            desk, (families, thing) = POST.desk_for(stage, device), unpacked(stage, subject)
        except Unfit as reason:
            return str(reason)
        try:
            function, arguments = pickle.loads(call)
            with using_families(families):
                reply = Reply(desk.do(function, thing, *arguments))
        except Exception as error:
            reply = Reply(error=detached(error))
    ours = (x for x in caught if x.category.__module__ == InputError.__module__)
    return pickle.dumps(reply._replace(warned=tuple((str(x.message), x.category) for x in ours)))
