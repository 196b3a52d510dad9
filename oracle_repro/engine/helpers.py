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
from subprocess import DEVNULL, PIPE, Popen
from tempfile import TemporaryFile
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
from oracle_repro.process import cores
from oracle_repro.progress import Say

FEWEST_IMAGES = 100  # fewer are drawn before a helper has imported its libraries
MOST_PROCESSES = 5  # a row of a miniature table has five batches
BYTES_EACH = 2 * 10**9
PROGRAM = f"from oracle_repro.process import tune; tune(); import {__name__} as h; h.main()"


def main() -> None:
    """A helper's whole life."""

    def follow_parent() -> None:
        os.read(0, 1)  # which returns once the parent's end of the pipe is closed
        os._exit(0)

    def pass_on(message: object, category: type[Warning], *_: Any, **__: Any) -> None:
        if category.__module__ == errors.__name__:
            print(json.dumps([str(message), category.__name__]), file=said, flush=True)

    code, experiment, root = pickle.load(sys.stdin.buffer)
    threading.Thread(target=follow_parent, daemon=True).start()
    said, sys.stdout, warnings.showwarning = sys.stdout, sys.stderr, pass_on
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
        models={arm.model: experiment.models[arm.model] for arm in arms},
        listings={arm.model: arm.listing for arm in arms},
        gauges=[gauge for gauge in experiment.gauges if is_built_in(type(gauge))],
        metrics=[],
    )
    return Experiment.model_construct(**fields)  # unchecked, as it may lack the reference


@contextmanager
def helpers(count: int, job: object, say: Say) -> Iterator[None]:
    own = dict.fromkeys(("LOCAL_RANK", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    variables = os.environ | own | {"PYTHONPATH": os.pathsep.join(sys.path)}
    words, started = [sys.executable, "-P", "-c", PROGRAM], []
    with ExitStack() as stack:
        with suppress(OSError, AttributeError, TypeError, pickle.PicklingError):
            data = pickle.dumps(job)  # a setting may be a metric with its network
            for _ in range(count):
                said = stack.enter_context(TemporaryFile())
                process = Popen(words, 0, stdin=PIPE, stdout=said, stderr=DEVNULL, env=variables)
                stack.callback(stack.enter_context(process).kill)
                started.append((process, said))
            for process, _ in started:
                assert process.stdin
                process.stdin.write(data)
        yield
        if len(started) < count or any(process.poll() for process, _ in started):
            say("A helper process failed, which cost time and nothing else.")
        for process, said in started:
            process.kill()
            process.wait()  # it shares the file's position
            said.seek(0)
            for message, category in map(json.loads, said):
                errors.warn(message, getattr(errors, category))


@contextmanager
def helped(plan: Plan, gaps: list[Gaps], say: Say) -> Iterator[None]:
    """Helpers draw the rows that need neither a user's own code nor a large network."""
    small = [each for each in gaps if not (each.arm.is_opaque or each.arm.order.may_be_large)]
    is_alone = plan.device.type == "cpu" and not (plan.hired or is_one_of_several())
    threads, room = torch.get_num_threads(), free_bytes(torch.device("cpu")) // BYTES_EACH
    count = min(threads, cores(), room, MOST_PROCESSES) - 1
    if not is_alone or count < 1 or sum(each.images for each in small) < FEWEST_IMAGES:
        yield
        return
    part = part_for_helpers(plan.experiment, [each.arm for each in small])
    job = fingerprint(), part, plan.store.root.absolute()
    with helpers(count, job, say), with_threads(threads - count):
        yield
