"""PickScore (Kirstain et al. 2023): a CLIP tuned on people's choices between images."""

from oracle_repro.metrics.clip import TransformersClip


class PickScore(TransformersClip):
    name, label = "pickscore", "PickScore"
    sources = ("pickscore", "clip-vocabulary")
