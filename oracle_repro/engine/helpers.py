"""Turns PyTorch's threads into processes, since a miniature's layers are too small to share out.

A helper draws into the same store as a worker under torchrun does. The process that started it
does whatever it leaves undone, so no result depends on a helper.
"""

import json
import os
import pickle
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from tempfile import TemporaryDirectory
from typing import Any

import torch
from pydantic import BaseModel

from oracle_repro import errors
from oracle_repro.devices import free_bytes, with_threads
from oracle_repro.engine.drawing import draw
from oracle_repro.engine.experiment import Experiment, Row
from oracle_repro.engine.plan import Arm, Plan
from oracle_repro.engine.store import Store
from oracle_repro.engine.survey import Gaps
from oracle_repro.engine.work import Work
from oracle_repro.engine.workers import is_one_of_several
from oracle_repro.fingerprint import fingerprint
from oracle_repro.plugins.ownership import is_built_in
from oracle_repro.process import container_bytes, cores
from oracle_repro.progress import Say

FEWEST_IMAGES = 100  # fewer are drawn before a helper has imported its libraries
MOST_PROCESSES = 5  # the miniatures' prompts make five batches
BYTES_EACH = 2 * 10**9
PROGRAM = f"from oracle_repro.process import tune; tune(); import {__name__} as h; h.main()"


def main() -> None:
    """A helper's whole life."""

    def follow_parent() -> None:
        os.read(0, 1)  # which returns once the parent's end of the pipe is closed
        os._exit(0)

    def pass_on(message: object, category: type[Warning], *_: Any, **__: Any) -> None:
        if category.__module__ == errors.__name__:
            with warned.open("a", encoding="utf-8") as file:
                file.write(json.dumps([str(message), category.__name__]) + "\n")

    code, experiment, root, warned = pickle.load(sys.stdin.buffer)
    threading.Thread(target=follow_parent, daemon=True).start()
    warnings.showwarning = pass_on
    if code != fingerprint():
        sys.exit(1)  # the package was edited meanwhile
    plan = Plan(experiment, torch.device("cpu"), Store(root))
    for arms in plan.stages:
        draw(plan, arms, Work())


def fields_of(thing: BaseModel, **changes: Any) -> dict[str, Any]:
    """Without its cached properties, which may hold networks or a user's code."""
    return {name: getattr(thing, name) for name in type(thing).model_fields} | changes


def part_for_helpers(experiment: Experiment, arms: list[Arm]) -> Experiment:
    """These rows on these models, without any metric."""
    rows = {arm.row: experiment.rows[arm.row] for arm in arms}
    fields = fields_of(
        experiment,
        rows={name: Row(**fields_of(x, method=x.loaded.changed())) for name, x in rows.items()},
        reference=experiment.reference if experiment.reference in rows else arms[0].row,
        focus=experiment.focus if experiment.focus in rows else None,
        models={arm.model: experiment.models[arm.model] for arm in arms},
        listings={arm.model: arm.listing for arm in arms},
        gauges=[gauge for gauge in experiment.gauges if is_built_in(type(gauge))],
        metrics=[],
    )
    return Experiment(**fields)


def how_many(plan: Plan, images: int) -> int:
    if plan.device.type != "cpu" or plan.hired or is_one_of_several() or images < FEWEST_IMAGES:
        return 0
    room = int(min(free_bytes(plan.device), container_bytes()) // BYTES_EACH)
    return max(0, min(torch.get_num_threads(), cores(), room, MOST_PROCESSES) - 1)


class Helpers(ExitStack):
    """They draw the rows that need neither a user's own code nor a large network."""

    def __init__(self, plan: Plan, gaps: list[Gaps], say: Say) -> None:
        super().__init__()
        small = [each for each in gaps if not (each.arm.is_opaque or each.arm.order.may_be_large)]
        self.plan, self.arms, self.say = plan, [each.arm for each in small], say
        self.count = how_many(plan, sum(each.images for each in small))
        self.processes: list[Popen[bytes]] = []
        self.warned: Path | None = None  # a line for each of their warnings
        self.passed_on = 0

    def start(self) -> None:
        if not self.count:
            return
        own = dict.fromkeys(("LOCAL_RANK", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")
        own["PYTHONPATH"] = os.pathsep.join(x for x in sys.path if isinstance(x, str))
        part = part_for_helpers(self.plan.experiment, self.arms)
        # The system may refuse a process, and a setting may be a network that cannot be pickled.
        with suppress(OSError, AttributeError, TypeError, pickle.PicklingError):
            (warned := Path(self.enter_context(TemporaryDirectory()), "warnings")).touch()
            job = pickle.dumps((fingerprint(), part, self.plan.store.root.absolute(), warned))
            self.warned, words = warned, [sys.executable, "-P", "-c", PROGRAM]
            for _ in range(self.count):
                process = Popen(
                    words, 0, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, env=os.environ | own
                )
                self.processes.append(self.enter_context(process))
                self.callback(process.kill)
            for pipe in filter(None, (process.stdin for process in self.processes)):
                pipe.write(job)

    @contextmanager
    def beside(self) -> Iterator[None]:
        """For this process's own work, which gets the cores that no helper is using."""
        busy = sum(process.poll() is None for process in self.processes)
        try:
            with with_threads(max(1, torch.get_num_threads() - busy)):
                yield
        finally:
            *lines, _ = self.warned.read_bytes().split(b"\n") if self.warned else [b""]
            new, self.passed_on = lines[self.passed_on :], len(lines)
            for message, category in map(json.loads, new):
                errors.warn(message, getattr(errors, category))

    def dismiss(self) -> None:
        """Once everything is drawn."""
        if len(self.processes) < self.count or any(each.poll() for each in self.processes):
            self.say("A helper process failed, which cost time and nothing else.")
        self.close()
        self.warned = None
