"""InitNO's losses. `maps` holds one smoothed attention map for each subject."""

import math

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.nn import functional


def smooth(maps: Tensor) -> Tensor:
    """Taps in proportion to exp(−d²), which is not a Gaussian of the nominal σ = 0.5."""
    taps = maps.new_tensor([1, math.e, 1]) / (2 + math.e)
    padded = functional.pad(maps[:, None], (1, 1, 1, 1), mode="reflect")
    return functional.conv2d(padded, taps.outer(taps)[None, None])[:, 0]


def cross_loss(maps: Tensor) -> Tensor:
    """How far the most neglected subject is from having a patch to itself."""
    return 1 - maps.amax(dim=(1, 2)).min()


def self_loss(maps: Tensor) -> Tensor:
    """The mean overlap between what two subjects' peaks attend to."""
    if len(maps) < 2:
        return maps.new_zeros(())
    first, second = maps.flatten(1)[torch.combinations(torch.arange(len(maps))).T]
    overlaps: Tensor = torch.minimum(first, second).sum(1) / ((first + second).sum(1) + 1e-6)
    return overlaps.mean()


def otsu(values: Tensor) -> int:
    """The byte that splits these bytes, up to and above it, with the most variance between."""
    counts = np.bincount(values.flatten().long().numpy(), minlength=256)
    below, total = counts.cumsum(), (counts * np.arange(256)).cumsum()
    sizes = below * (below[-1] - below)
    between = (total[-1] * below - total * below[-1]) ** 2 / np.maximum(sizes, 1)
    return int(between.argmax())


def clean_loss(maps: Tensor) -> Tensor:
    """The strongest response away from each subject's main region, where it rivals that region."""
    loss = maps.new_zeros(())
    for subject in maps:
        values = subject.detach().cpu()
        regions, _ = scipy.ndimage.label((values >= otsu(255 * values) / 255).numpy())
        inside = torch.from_numpy(regions == regions.flat[int(values.argmax())])
        if not inside.all() and values[~inside].max() > values[inside].min():
            loss = loss + subject[~inside.to(subject.device)].max()
    return loss


def kl_divergence(mean: Tensor, log_variance: Tensor) -> Tensor:
    """From the unit Gaussian, per element."""
    return (mean.square() + log_variance.exp() - 1 - log_variance).mean() / 2
