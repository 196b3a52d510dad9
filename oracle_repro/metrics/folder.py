"""Scores a user's folder of images, one metric at a time."""

from collections.abc import Sequence
from pathlib import Path

from oracle_repro.errors import InputError
from oracle_repro.images import check_images, read_images
from oracle_repro.metrics.base import Score
from oracle_repro.metrics.frechet import Frechet
from oracle_repro.metrics.registry import METRICS, load_metric
from oracle_repro.progress import Progress
from oracle_repro.prompts.pairing import Pairing

PAPER = ("hpsv2", "imagereward", "pickscore", "aesthetics", "vendi", "clip", "saturation")
MINIATURE = ("judge", "mini-clip", "mini-vendi", "mini-frechet", "saturation")


def default_metrics(mini: bool, count: int) -> list[str]:
    """One image has no diversity."""
    return [m for m in (MINIATURE if mini else PAPER) if METRICS[m].per_image or count > 1]


def score_folder(
    pairing: Pairing,
    names: Sequence[str],
    reference: Path | None,
    device: str | None,
    progress: Progress,
) -> list[Score]:
    metrics = [load_metric(name, device=device) for name in dict.fromkeys(names)]
    if reference and not any(isinstance(metric, Frechet) for metric in metrics):
        raise InputError("--reference is for --metric fid or mini-frechet.")
    # Every fault is found before the first model loads, and those of the input before a download.
    sizes = check_images(pairing.files)
    for metric in metrics:
        if isinstance(metric, Frechet):
            metric.reference_folder = reference
        metric.check(pairing.prompts, sizes)
    for metric in metrics:
        metric.prepare(pairing.prompts)

    scores = []
    while metrics:
        metric = metrics.pop(0)  # so that its network is freed before the next one loads
        images = progress(read_images(pairing.files), len(pairing.files), metric.label)
        scores.append(metric.score(images, pairing.prompts))
    return scores
