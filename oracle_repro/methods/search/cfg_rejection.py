"""CFG-Rejection (arXiv 2505.23343): keep the seed on which the prompt makes most difference."""

import torch
from pydantic import Field
from torch import Tensor

from oracle_repro.methods.base import Method
from oracle_repro.methods.job import Job, Outcome
from oracle_repro.methods.search.race import Race, step_at, too_few_steps
from oracle_repro.methods.sphere import length
from oracle_repro.models.levels import gap_factor
from oracle_repro.models.trajectory import Trajectory


def guidance_gap(trajectory: Trajectory) -> Tensor:
    """σₜ‖ε_cond − ε_uncond‖ for each row. The next step reuses both outputs, so it is free."""
    without, with_prompt = (x.flatten(1).double() for x in trajectory.branches())
    weight = (level := trajectory.level).noise * gap_factor(trajectory.model.output_kind, level)
    return weight * length(with_prompt - without)[:, 0]


class CfgRejection(Method):
    id, effort, chooses = "cfg-rejection", "candidates", True
    requires = ("steps",)

    candidates: int = Field(default=5, ge=1, le=1000)  # the authors keep 4 of 20
    look_at: float = Field(default=0.2, ge=0, le=1)  # as a share of the steps

    def refusal(self, job: Job) -> str | None:
        if job.model.guidance(job.sampling) <= 1:
            return f"it compares the two branches of guidance, so it needs {job.model.guided_by}"
        return too_few_steps(job)

    def passes(self, steps: int, branches: int) -> float:
        return (self.candidates - 1) * self.look_at * steps * branches

    def run(self, job: Job) -> Outcome:
        race, gaps = Race(job, self.candidates), []
        for _ in range(max(1, step_at(self.look_at, race.trajectory.steps))):
            gaps.append(guidance_gap(race.trajectory))
            race.trajectory.step()
        race.keep(1, torch.stack(gaps).mean(dim=0))
        return race.outcome()
