"""Attention-Based Seed Selection (arXiv 2605.19532): keep the seed whose subjects stand out.

That is nearly Oracle's objective, read later, and used to choose a noise and not to change it.
"""

import torch
from pydantic import Field
from torch import Tensor

from oracle_repro.methods.base import Method
from oracle_repro.methods.job import Job, Outcome
from oracle_repro.methods.oracle.maps import reader_for
from oracle_repro.methods.search.race import Race, too_few_steps
from oracle_repro.methods.subjects import Subjects, find_subjects
from oracle_repro.models.base import STEP


def attention_to(words: list[list[int]], maps: list[Tensor]) -> Tensor:
    """For each sample, the mean over layers, heads, image positions and these text positions."""
    paid = torch.stack([x.mean(dim=(1, 2, 3)) for x in maps]).mean(dim=0)
    return torch.stack(
        [row[own].sum() / max(1, len(own)) for row, own in zip(paid, words, strict=True)]
    )


class AttentionSelection(Method):
    id, effort, chooses = "attention-selection", "candidates", True
    requires = ("denoise", "steps", "text", "layers")

    candidates: int = Field(default=3, ge=1, le=1000)  # the authors keep 3 of 10
    look_at: float = Field(default=0.2, ge=0, le=1)  # as a share of the steps
    subjects: Subjects = None

    def refusal(self, job: Job) -> str | None:
        return too_few_steps(job)

    def passes(self, steps: int, branches: int) -> float:
        return (self.candidates - 1) * self.look_at * steps * branches + self.candidates

    def run(self, job: Job) -> Outcome:
        subjects = find_subjects(job.text, job.read_texts, self.subjects)
        words = [own or list(every) for own, every in zip(subjects, job.tokens, strict=True)]
        (race := Race(job, self.candidates)).run_to(self.look_at)
        reader = reader_for(job, guided=False, places=None, to="text")
        reader.timestep, reader.input_scale = race.trajectory.timestep.float(), 1.0
        reader.text[STEP] = torch.tensor(race.trajectory.taken)
        batches = torch.split(race.trajectory.scaled().to(job.initial), race.batch)
        race.keep(1, torch.cat([attention_to(words, reader.maps(x)) for x in batches]))
        return race.outcome()
