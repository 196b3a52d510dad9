"""The metrics, by name."""

from collections.abc import Callable

from PIL.Image import Image

from oracle_repro.metrics.geneval import is_correct
from oracle_repro.miniature.judge import detect
from oracle_repro.prompts import Prompt

Metric = Callable[[Image, Prompt], float]


def judge(image: Image, prompt: Prompt) -> float:
    """100 if the shapes in the image meet GenEval's rules for the prompt, else 0."""
    return 100.0 * is_correct(prompt.spec, detect(image))


METRICS: dict[str, Metric] = {"judge": judge}
