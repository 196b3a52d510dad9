"""What the meter adds to a method's seconds: `python -m benchmarks.meter`.

The networks have their true depth and next to no width, so the host's time is all that there is.
That is the meter's worst case, as on a fast GPU with small images. The target is 3%.
"""

from collections.abc import Callable
from functools import partial
from statistics import quantiles
from typing import Any

import torch

from oracle_repro import load_method
from oracle_repro.methods.base import Method
from oracle_repro.methods.calls import make_job
from oracle_repro.methods.prepare import prepare
from oracle_repro.models.borrow import borrowed
from oracle_repro.process import tune
from tests.support.pipelines import build

RUNS = 80
PROMPT = "a red circle and a blue square"


def plug_in(job: Any) -> torch.Tensor:
    z: torch.Tensor = job.initial.clone().requires_grad_()
    for _ in range(3):
        torch.autograd.grad(job.predict(z).square().mean(), z)
    return z


METHODS: dict[str, Callable[[], Method]] = {
    "oracle": partial(load_method, "oracle"),
    "initno": partial(load_method, "initno", rounds=1, iterations=2, final_iterations=2),
    "stable-noise": partial(load_method, "stable-noise", iterations=1, round_trip_steps=3),
    "best-of-n": partial(load_method, "best-of-n", n=2, scorer="mini-clip"),
    "a plug-in": partial(load_method, plug_in),
}


def seconds(pipe: Any, method: Method, is_metered: bool) -> float:
    job = make_job(pipe, PROMPT, 0, height=64, width=64, num_inference_steps=4)
    if is_metered:
        return prepare(job, method).cost.seconds
    job.scorers.kept, method = method.kept, method.on(job.model.traits)
    with borrowed(job.model, job.sampling), torch.set_grad_enabled(method.id == "plug_in"):
        job.meter.switch(True)  # only its clock, which leaves out what a method pauses it for
        method.run(job)
        job.meter.switch(False)
    return job.meter.seconds


def added(pipe: Any, method: Method, metered_first: bool) -> float:
    """In per cent, from one run with the meter and one without."""
    found = {x: seconds(pipe, method, x) for x in (metered_first, not metered_first)}
    return 100 * (found[True] / found[False] - 1)


def main() -> None:
    tune()
    torch.set_num_threads(1)
    print(f"Per cent that the meter adds: the median of {RUNS} pairs of runs, and their quartiles.")
    for model in ("sdxl", "sd3.5-medium"):
        pipe = build(model)  # type: ignore[no-untyped-call]
        for name, make in METHODS.items():
            added(pipe, method := make(), True)  # each kind of pass is counted the first time
            found = [added(pipe, method, bool(run % 2)) for run in range(RUNS)]
            low, middle, high = quantiles(found)
            print(f"{model:<14}{name:<14}{middle:+.1f} ({low:+.1f} to {high:+.1f})")


if __name__ == "__main__":
    main()
