"""A plain function as a method. Its parameters after the job are its settings."""

from collections.abc import Callable
from inspect import Parameter, signature
from typing import Any, ClassVar

from pydantic import Field, create_model
from torch import Tensor

from oracle_repro.errors import InputError
from oracle_repro.methods.base import Method
from oracle_repro.methods.job import Job, Outcome
from oracle_repro.plugins.ownership import name_of

EFFORTS = ("steps", "iterations", "n", "candidates")  # a budget sets the first that it has
BY_NAME = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


class FunctionMethod(Method):
    function: ClassVar[Any] = None

    def run(self, job: Job) -> Tensor | Outcome:
        result: Tensor | Outcome = type(self).function(job, **self.given())
        return result


def can_be_setting(parameter: Parameter) -> bool:
    name = parameter.name
    is_taken = name.startswith("_") or name == "id" or hasattr(FunctionMethod, name)
    return parameter.kind in BY_NAME and not is_taken


def function_method(function: Callable[..., Any]) -> type[Method]:
    name = name_of(function)
    try:
        (taken := signature(function)).bind_partial("job")
    except (TypeError, ValueError):
        raise InputError(f"The method {name} must take a job as its first argument.") from None
    if next(iter(taken.parameters)) == "images":
        raise InputError(f"{name} takes images, so it is a metric and no method.")
    settings = filter(can_be_setting, list(taken.parameters.values())[1:])
    defaults = {each.name: ... if each.default is each.empty else each.default for each in settings}
    fields: dict[str, Any] = {name: (Any, default) for name, default in defaults.items()}
    efforts = (x for x in EFFORTS if type(defaults.get(x)) is int or defaults.get(x) is ...)
    if effort := next(efforts, None):
        fields[effort] = int, Field(default=defaults[effort])
    kind: Any = create_model(name, __base__=FunctionMethod, __module__="a function", **fields)
    kind.function, kind.effort = staticmethod(function), effort
    return kind  # type: ignore[no-any-return]
