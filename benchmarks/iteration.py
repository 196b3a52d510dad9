"""Why an SDXL iteration gains less time than operations. It takes 20 GB and a few minutes.

Ours runs one guidance branch where the plain version runs two, so each weight that it reads serves
half as many rows. With two prompts it has as many rows again.
"""

import time

import torch

from benchmarks.summary import summary
from oracle_repro.bench.architecture import Architecture
from oracle_repro.bench.plain import PlainObjective
from oracle_repro.bench.run import PROMPT
from oracle_repro.methods.calls import make_job
from oracle_repro.methods.job import Job
from oracle_repro.methods.oracle.attention import AttentionObjective
from oracle_repro.methods.oracle.loop import Objective, value_and_gradient
from oracle_repro.methods.oracle.settings import Settings
from oracle_repro.models.borrow import borrowed
from oracle_repro.process import tune
from oracle_repro.progress import quiet_libraries

RUNS, SIDE = 5, 512


def main() -> None:
    tune()
    quiet_libraries()
    pipe = Architecture("sdxl").with_random_weights(torch.float32, torch.device("cpu"), True)
    one, two = (make_job(pipe, [PROMPT] * n, 0, height=SIDE, width=SIDE) for n in (1, 2))
    with borrowed(one.model):
        ours = AttentionObjective(one, Settings())
        cases: dict[str, tuple[Objective, Job]] = {
            "Plain, one prompt": (PlainObjective(one, Settings(), ours.token_weights), one),
            "Ours, one prompt": (ours, one),
            "Ours, two prompts": (AttentionObjective(two, Settings()), two),
        }
        times: dict[str, list[float]] = {name: [] for name in cases}
        for _ in range(RUNS):
            for name, (objective, job) in cases.items():
                started = time.perf_counter()
                value_and_gradient(objective, job.initial)
                times[name].append((time.perf_counter() - started) / len(job.seeds))
    print("| Iteration | Seconds for each prompt | Times as fast |\n|---|--:|--:|")
    for name, own in times.items():
        ratios = [plain / x for plain, x in zip(times["Plain, one prompt"], own, strict=True)]
        print(f"| {name} | {summary(own, 2)} | {summary(ratios, 2)} |")


if __name__ == "__main__":
    main()
