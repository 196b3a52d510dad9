"""A plain function as a metric."""

from collections.abc import Callable, Sequence
from inspect import signature
from typing import Any, ClassVar

from PIL.Image import Image
from torch import Tensor

from oracle_repro.errors import InputError, PluginError
from oracle_repro.metrics.base import Metric
from oracle_repro.plugins.ownership import name_of
from oracle_repro.prompts.prompt import Prompt


class FunctionMetric(Metric):
    function: ClassVar[Any]

    def measure_batch(self, images: Sequence[Image], prompts: Sequence[Prompt]) -> Any:
        return self.function(list(images), [prompt.text for prompt in prompts])

    def checked_batch(self, images: Sequence[Image], prompts: Sequence[Prompt]) -> Tensor:
        values = super().checked_batch(images, prompts)
        if (each := values[0].numel()) != 1:
            raise PluginError(f"{self.name} must give one number for each image, not {each}.")
        if not values.isfinite().all():
            raise PluginError(f"{self.name} gave a value that is not finite: NaN or infinity.")
        return values


def function_metric(function: Callable[..., Any]) -> type[Metric]:
    """Nothing says which way is better, unless the function has `higher_is_better`."""
    try:
        signature(function).bind("images", "prompts")
    except (TypeError, ValueError):
        raise InputError(f"The metric {name_of(function)} must take (images, prompts).") from None
    body = {"function": staticmethod(function), "__module__": "a function"}
    body["higher_is_better"] = getattr(function, "higher_is_better", None)
    return type(name_of(function), (FunctionMetric,), body)
