"""The metrics, by name."""

from typing import Any

import torch

from oracle_repro.devices import check_dtype, pick_device
from oracle_repro.errors import InputError
from oracle_repro.metrics.aesthetics import Aesthetics
from oracle_repro.metrics.base import Metric
from oracle_repro.metrics.clip import ClipH, ClipScore
from oracle_repro.metrics.dinov2 import (
    FrechetDinov2,
    FrechetDinov2Small,
    VendiDinov2,
    VendiDinov2Small,
)
from oracle_repro.metrics.fid import Fid
from oracle_repro.metrics.function import function_metric
from oracle_repro.metrics.geneval_score import GenEval, GenEvalDetr
from oracle_repro.metrics.hps import Hps, Hps21
from oracle_repro.metrics.image_reward import ImageReward
from oracle_repro.metrics.miniature import Judge, MiniClip, MiniFrechet, MiniVendi
from oracle_repro.metrics.pickscore import PickScore
from oracle_repro.metrics.saturation import Saturation
from oracle_repro.metrics.siglip import Siglip
from oracle_repro.metrics.vendi import Vendi
from oracle_repro.plugins.naming import resolve

_CLASSES: tuple[type[Metric], ...] = (
    *(Hps, Hps21, ImageReward, PickScore, Aesthetics, ClipScore, ClipH),
    *(Vendi, Fid, GenEval, GenEvalDetr, Saturation),
    *(Siglip, FrechetDinov2, FrechetDinov2Small, VendiDinov2, VendiDinov2Small),
    *(Judge, MiniClip, MiniVendi, MiniFrechet),
)
METRICS = {metric.name: metric for metric in _CLASSES}
# What `score` computes unless it is told otherwise.
PAPER = ("hpsv2", "imagereward", "pickscore", "aesthetics", "vendi", "clip", "saturation")
MINIATURE = ("judge", "mini-clip", "mini-vendi", "mini-frechet", "saturation")


def default_metrics(mini: bool, count: int) -> list[str]:
    """One image has no diversity."""
    return [m for m in (MINIATURE if mini else PAPER) if METRICS[m].per_image or count > 1]


def metric_class(name: Any) -> type[Metric]:
    found = resolve("metric", name, METRICS)
    if isinstance(found, type) and issubclass(found, Metric) and not found.__abstractmethods__:
        return found
    if isinstance(found, type) or not callable(found):
        raise InputError(f"{name!r} is neither a whole Metric's class nor a function.")
    return function_metric(found)


def load_metric(
    name: Any, *, device: str | torch.device | None = None, dtype: str | torch.dtype | None = None
) -> Metric:
    """A metric, whose checkpoint is downloaded and loaded when it first scores.

    Args:
        name: Such as "hpsv2" or "mine.py:brightness"; or a `Metric`'s class, or a function.
            docs/metrics.md lists the names.
        device: By default the accelerator, if there is one.
        dtype: By default float32.
    """
    if isinstance(name, Metric):
        return name
    return metric_class(name)(pick_device(device), check_dtype(dtype) or torch.float32)
