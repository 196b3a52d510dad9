"""The prompt sets, by name."""

from collections.abc import Callable
from functools import partial

from oracle_repro.prompts.prompt import Prompt
from oracle_repro.prompts.shapes import shapes_prompts

__all__ = ["PROMPT_SETS", "Prompt"]

PROMPT_SETS: dict[str, Callable[[], list[Prompt]]] = {
    "shapes": partial(shapes_prompts, "report"),
    "shapes-tuning": partial(shapes_prompts, "tuning"),
}
