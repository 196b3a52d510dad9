"""Scores a user's folder of images, one metric at a time."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from oracle_repro.backbones.models import MINIATURE_NOTE
from oracle_repro.errors import InputError
from oracle_repro.experiments.folders import Pairing
from oracle_repro.experiments.workers import Progress
from oracle_repro.images import check_images, read_images
from oracle_repro.metrics.base import Score
from oracle_repro.metrics.frechet import Frechet
from oracle_repro.metrics.registry import METRICS, load_metric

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


def note_on(scores: Sequence[Score]) -> str | None:
    return MINIATURE_NOTE if any(METRICS[score.metric].miniature for score in scores) else None


def as_json(pairing: Pairing, scores: Sequence[Score]) -> dict[str, Any]:
    pairs = zip(pairing.files, pairing.prompts, strict=True)
    return {
        "note": note_on(scores),
        "pairing": pairing.rule,
        "images": [{"file": str(file), "prompt": prompt.text} for file, prompt in pairs],
        "scores": [{"value": score.value} | asdict(score) for score in scores],
    }


def as_terminal(pairing: Pairing, scores: Sequence[Score]) -> Group:
    grid = Table("Metric", "Value", "Scale", box=box.SIMPLE_HEAD, pad_edge=False)
    grid.columns[1].justify = "right"
    for score in scores:
        grid.add_row(score.label, f"{score.value:.3f}", score.unit)
    ends = dict.fromkeys([0, len(pairing.files) - 1])
    lines = [f"{len(pairing.files)} images, paired with prompts {pairing.rule}:"]
    lines += [f"  {str(pairing.files[i])!r}: {pairing.prompts[i].text!r}" for i in ends]
    return Group(*map(Text, lines), grid, Text(note_on(scores) or "--json names the checkpoints."))
