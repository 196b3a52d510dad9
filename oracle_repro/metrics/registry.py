"""The metrics, by name."""

import torch

from oracle_repro.devices import check_dtype, pick_device
from oracle_repro.errors import choose
from oracle_repro.metrics.aesthetics import Aesthetics
from oracle_repro.metrics.base import Metric
from oracle_repro.metrics.clip import ClipH, ClipScore
from oracle_repro.metrics.fid import Fid
from oracle_repro.metrics.geneval_score import GenEval, GenEvalDetr
from oracle_repro.metrics.hps import Hps, Hps21
from oracle_repro.metrics.image_reward import ImageReward
from oracle_repro.metrics.miniature import Judge, MiniClip, MiniFrechet, MiniVendi
from oracle_repro.metrics.pickscore import PickScore
from oracle_repro.metrics.saturation import Saturation
from oracle_repro.metrics.vendi import Vendi

_CLASSES: tuple[type[Metric], ...] = (
    *(Hps, Hps21, ImageReward, PickScore, Aesthetics, ClipScore, ClipH),
    *(Vendi, Fid, GenEval, GenEvalDetr, Saturation),
    *(Judge, MiniClip, MiniVendi, MiniFrechet),
)
METRICS = {metric.name: metric for metric in _CLASSES}


def load_metric(
    name: str, *, device: str | torch.device | None = None, dtype: str | torch.dtype | None = None
) -> Metric:
    """A metric, whose checkpoint is downloaded and loaded when it first scores.

    Args:
        name: Such as "hpsv2", "imagereward" or "mini-clip"; docs/metrics.md lists them all.
        device: By default the accelerator, if there is one.
        dtype: By default float32.
    """
    return choose("metric", name, METRICS)(pick_device(device), check_dtype(dtype) or torch.float32)
