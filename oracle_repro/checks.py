"""Settings that pydantic checks as they are made. A wrong one gets one plain sentence."""

from typing import Any, get_args

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from oracle_repro.errors import InputError, choose


class Checked(BaseModel):
    # Strict, or the word "False" would count as true, and True as the number 1.
    model_config = ConfigDict(
        strict=True, frozen=True, extra="forbid", arbitrary_types_allowed=True, defer_build=True
    )

    def __init__(self, /, **given: Any) -> None:
        plain = {k: v.item() if isinstance(v, np.generic) else v for k, v in given.items()}
        try:
            super().__init__(**plain)
        except ValidationError as error:
            raise InputError(self.explain(error.errors()[0])) from None

    @classmethod
    def title(cls) -> str:
        return cls.__name__

    @classmethod
    def explain(cls, fault: Any) -> str:
        if fault["type"] == "value_error":  # one of our own sentences
            return str(fault["ctx"]["error"])
        if (field := cls.model_fields.get(name := fault["loc"][0])) is None:
            known = ", ".join(cls.model_fields) or "none"
            return f"{cls.title()} has no setting {name}; it has {known}."
        if fault["type"] == "missing":
            return f"{cls.title()} needs a value for {name}."
        wanted = fault["msg"].removeprefix("Input should be ").replace("valid ", "")
        ends = [getattr(m, end) for end in ("ge", "le") for m in field.metadata if hasattr(m, end)]
        if len(ends) == 2:
            whole = int in (field.annotation, *get_args(field.annotation))
            wanted = f"a {'whole ' * whole}number from {ends[0]:.10g} to {ends[1]:.10g}"
        wanted = wanted.replace("a boolean", "true or false").replace("a integer", "a whole number")
        return f"{name} must be {wanted}, not {fault['input']!r}."


def one_of(what: str, options: dict[str, Any], *kinds: type) -> BeforeValidator:
    """For a setting that names one of the options, or else is an object of one of these kinds."""

    def check(value: Any) -> Any:
        if not isinstance(value, kinds):
            choose(what, value, options)
        return value

    return BeforeValidator(check)
