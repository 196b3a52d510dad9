"""Every choice that the method leaves open, and the two presets of those choices."""

import math
from contextlib import suppress
from typing import Annotated, Any

import torch
from pydantic import BeforeValidator, Field

from oracle_repro.checks import Checked, one_of
from oracle_repro.errors import InputError
from oracle_repro.methods.sphere import UPDATES
from oracle_repro.methods.subjects import Subjects
from oracle_repro.plugins.naming import resolve

MOST_STEPS = 10_000
WEIGHTINGS = {"impact": "Eq. 4 and 5", "uniform": "1 for every token of the prompt"}


class Reading(Checked):
    """One way to fill the paper's gaps. The defaults keep to its text."""

    up_block: int = Field(default=0, ge=0, le=1)  # which up block with attention has the deep tap
    split_heads: bool = True  # SDXL: else one product over the whole width
    normalised_logits: bool = True  # SD3: read after QK normalisation, as the network does
    joint_softmax: bool = False  # SD3: the softmax spans image keys as well as text keys
    # SD3: one weight for special, padding and T5 positions.
    filler_weight: float | None = Field(default=None, ge=0, le=1000)
    sum_heads: bool = False  # else their mean
    tokens_by_id: bool = False  # a token is special if its id is, even where it was typed
    own_pooling: bool = False  # Eq. 4 takes the pooled output of an encoder that has a projection
    empty_unconditional: bool = False  # without a negative prompt, encode "" in place of zeros
    # With unscaled noise. None follows the sampler's first step.
    timestep: int | None = Field(default=None, ge=0, le=1000)


READINGS = {
    "paper": Reading(),
    "released": Reading(
        up_block=1,
        split_heads=False,
        normalised_logits=False,
        joint_softmax=True,
        filler_weight=1.0,
        sum_heads=True,
        tokens_by_id=True,
        own_pooling=True,
        empty_unconditional=True,
        timestep=999,
    ),
}


def find_objective(given: Any) -> Any:
    if isinstance(given, str) and ":" not in given:
        raise InputError(f"Name an objective as file.py:{given} or package.module:{given}.")
    if given is not None and not callable(given := resolve("objective", given, {})):
        raise InputError(f"objective must be a function of the attention, not {given!r}.")
    return given


def as_rows(given: Any) -> list[list[float]] | None:
    if given is None:
        return None
    with suppress(RuntimeError, TypeError, ValueError):
        rows = torch.as_tensor(given, dtype=torch.float64)
        rows = rows[None] if rows.ndim == 1 else rows
        if rows.ndim == 2 and rows.numel() and rows.isfinite().all():
            return rows.tolist()
    raise InputError("token_weights must be finite numbers: one row, or a row for each prompt.")


class Settings(Checked):
    """How the noise is optimised. Each ablation of Tables 6 and 8 changes one of these.

    Attributes:
        eta: The angle of one step, in radians. None is §5.1's value for the model.
        steps: The number of iterations, N; likewise.
        reading: "paper" keeps to the text; "released" to the code that appears to be its authors'.
        update: "geodesic" (Eq. 14), "euclidean" (a straight step as long) or "euclidean-raw".
        weighting: "impact" (Eq. 4, 5) or "uniform".
        token_weights: Your own, by text position: one row, or a row for each prompt.
        cfg_aware: False leaves guidance out of the objective.
        adaptive: Appendix F's schedule: `eta` is only the first angle, and `steps` the most.
        max_angle: How far that schedule may take a sample from its initial noise, in radians.
        balanced: Raise the weakest subject in place of Eq. 12, in prompts that have several.
        subjects: Their words, as one list or a list for each prompt. By default a rule finds them.
        objective: Your own, in place of Eq. 12: a function from `Attention` to one value for each
            sample, or its name as "file.py:name".
    """

    eta: float | None = Field(default=None, ge=0, le=1e6)
    steps: int | None = Field(default=None, ge=0, le=MOST_STEPS)
    reading: Annotated[str | Reading, one_of("reading", READINGS, Reading)] = "paper"
    update: Annotated[str, one_of("update", UPDATES)] = "geodesic"
    weighting: Annotated[str, one_of("weighting", WEIGHTINGS)] = "impact"
    token_weights: Annotated[Any, BeforeValidator(as_rows)] = None
    cfg_aware: bool = True
    adaptive: bool = False
    max_angle: float | None = Field(default=None, ge=0, le=math.pi / 2)
    balanced: bool = False
    subjects: Subjects = None
    objective: Annotated[Any, BeforeValidator(find_objective)] = None

    def model_post_init(self, _: Any) -> None:
        # Past a quarter turn, a step heads for the opposite of the noise.
        if self.update != "euclidean-raw" and (self.eta or 0) > math.pi / 2:
            raise InputError(f"eta, an angle in radians, must be at most π/2, not {self.eta}.")
        if self.max_angle is not None and not self.adaptive:
            raise InputError("max_angle limits the adaptive schedule; set adaptive too.")
        if self.adaptive and self.update != "geodesic":
            raise InputError("The adaptive schedule turns along geodesics; leave out update.")
        if self.token_weights and self.weighting != "impact":
            raise InputError("Give either token_weights or weighting, not both.")
        if self.objective and self.balanced:
            raise InputError("balanced is an objective of its own; give either that or objective.")
        if self.subjects is not None and not self.objective:
            if not self.balanced:
                raise InputError("subjects are for the balanced objective; set balanced too.")
            if sum(len(s) if isinstance(s, list | tuple) else 1 for s in self.subjects) < 2:
                raise InputError("Balancing needs at least two subjects; name them, or name none.")

    @property
    def choices(self) -> Reading:
        return READINGS[self.reading] if isinstance(self.reading, str) else self.reading
