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

from oracle_repro import errors
from oracle_repro.devices import free_bytes
from oracle_repro.engine.drawing import draw
from oracle_repro.engine.plan import Plan
from oracle_repro.engine.store import Store
from oracle_repro.engine.survey import find_gaps
from oracle_repro.engine.work import Work
from oracle_repro.engine.workers import is_one_of_several
from oracle_repro.fingerprint import fingerprint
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


@contextmanager
def helpers(plan: Plan, count: int, say: Say) -> Iterator[None]:
    own = dict.fromkeys(("LOCAL_RANK", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    variables = os.environ | own | {"PYTHONPATH": os.pathsep.join(sys.path)}
    words = [sys.executable, "-P", "-c", PROGRAM]
    with ExitStack() as stack:
        started = []
        for _ in range(count):
            said = stack.enter_context(TemporaryFile())
            process = Popen(words, 0, stdin=PIPE, stdout=said, stderr=DEVNULL, env=variables)
            stack.callback(stack.enter_context(process).kill)
            started.append((process, said))
        for process, _ in started:
            with suppress(BrokenPipeError):
                assert process.stdin
                pickle.dump((fingerprint(), plan.experiment, plan.store.root), process.stdin)
        yield
        if any(process.poll() for process, _ in started):
            say("A helper process stopped early, which cost time and nothing else.")
        for process, said in started:
            process.kill()
            said.seek(0)
            for message, category in map(json.loads, said):
                errors.warn(message, getattr(errors, category))


@contextmanager
def one_process_for_each_core(plan: Plan, say: Say) -> Iterator[None]:
    """Even a short run keeps to one thread, so that the times in a store can be compared."""
    is_small = plan.device.type == "cpu" and all(arm.traits.miniature for arm in plan.arms)
    if not is_small or plan.hired or is_one_of_several():
        yield
        return
    threads, images = torch.get_num_threads(), sum(each.images for each in find_gaps(plan))
    count = min(threads, cores(), MOST_PROCESSES, free_bytes(plan.device) // BYTES_EACH)
    torch.set_num_threads(1)
    try:
        with helpers(plan, count - 1 if images >= FEWEST_IMAGES else 0, say):
            yield
    finally:
        torch.set_num_threads(threads)
