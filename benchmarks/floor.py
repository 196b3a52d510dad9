"""Table 4's 920 images from the stock pipeline on every core, with no method, score or store."""

from concurrent.futures import ProcessPoolExecutor
from functools import cache
from typing import Any

from oracle_repro.process import cores, tune

BATCH, BATCHES = 23, 40


@cache
def pipeline() -> Any:
    import torch

    from oracle_repro import load_pipeline

    torch.set_num_threads(1)
    return load_pipeline("mini-sdxl", device="cpu")


def draw(number: int) -> None:
    texts = ["a red ring above a blue cross"] * BATCH
    pipeline()(texts, num_inference_steps=20, guidance_scale=7.5)


if __name__ == "__main__":
    tune()
    with ProcessPoolExecutor(cores()) as pool:
        list(pool.map(draw, range(BATCHES)))
