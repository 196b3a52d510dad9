"""How much one prompt's images differ from seed to seed."""

from collections.abc import Sequence

import scipy

from oracle_repro.metrics.base import Metric, Rows
from oracle_repro.metrics.dinov2 import Dinov2Features
from oracle_repro.metrics.miniature import MiniFeatures
from oracle_repro.prompts.prompt import Prompt

DIVERSITY = "diversity"


class SeedDiversity(Metric):
    """The mean over pairs of images. Unlike Vendi, it does not grow with the number of seeds."""

    scale, limits = 100.0, (0, 2)
    per_image, per_prompt = False, True

    def summarise(self, rows: Rows, prompts: Sequence[Prompt]) -> float:
        return float(scipy.spatial.distance.pdist(rows.astype(float), "cosine").mean())


class Dinov2Diversity(Dinov2Features, SeedDiversity):
    name, label = DIVERSITY, "Diversity"
    unit = "100 × the cosine distance in DINOv2 small"
    sources = ("dinov2-small",)


class MiniDiversity(MiniFeatures, SeedDiversity):
    name, label = DIVERSITY, "Diversity"
    unit = "100 × the cosine distance in the small CLIP"
