"""What a cluster's caller spends on one task, which limits the GPUs that it can feed.

The worker does next to nothing. The scheduler runs in the caller's process, and so counts too.
"""

import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import PIL.Image
import torch
from PIL.Image import Image

from benchmarks.summary import summary
from oracle_repro.engine.crew.desk import Desk
from oracle_repro.engine.crew.local import Crew
from oracle_repro.engine.crew.starting import crew_for
from oracle_repro.engine.errands import Drawn
from oracle_repro.engine.scoring import SCORED_TOGETHER
from oracle_repro.engine.store.files import Files
from oracle_repro.engine.store.samples import Stored, write_sample

RUNS, TASKS = 5, 16


@cache
def picture(side: int) -> Image:
    """Smooth shapes with grain, which compress about as a photograph does."""
    chance = np.random.default_rng(0)
    coarse = PIL.Image.fromarray(chance.integers(20, 235, (side // 32, side // 32, 3), np.uint8))
    smooth = np.asarray(coarse.resize((side, side), PIL.Image.Resampling.BILINEAR))
    return PIL.Image.fromarray(smooth + chance.integers(0, 8, smooth.shape, np.uint8))


def draw(desk: Desk, side: int) -> Drawn:
    return Drawn(picture(side), torch.randn(4, side // 8, side // 8).half(), {})


def count(desk: Desk, _: None, images: list[Image]) -> int:
    return len(images)


def store_one(crew: Crew, path: Path, side: int) -> None:
    write_sample(Files(path.parent), path, *crew.call(draw, side))


def score_some(crew: Crew, path: Path) -> None:
    crew.call(count, None, [Stored(path, {}).image() for _ in range(SCORED_TOGETHER)])


def report(crew: Crew, name: str, task: Callable[[], object], share: int = 1) -> None:
    task()
    times = []
    for _ in range(RUNS):
        started = time.process_time()
        list(crew.each([task] * (TASKS // share)))
        times.append(1000 * (time.process_time() - started) / TASKS)
    print(f"| {name} | {summary(times)} |", flush=True)


def main() -> None:
    print("| The caller's work | Milliseconds of one core |\n|---|--:|")
    with crew_for(None, 1, "cpu", print) as crew, TemporaryDirectory() as folder:
        assert crew
        report(crew, "An empty task", partial(crew.call, count, None, []))
        for side in (512, 1024):
            path = Path(folder, f"{side}.png")
            report(crew, f"Storing an image of {side}²", partial(store_one, crew, path, side))
            send = partial(score_some, crew, path)
            report(crew, f"Sending an image of {side}² to one metric", send, SCORED_TOGETHER)


if __name__ == "__main__":
    from benchmarks import cluster  # under the name by which a worker finds these functions

    cluster.main()
