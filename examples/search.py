"""A method with checked settings, which watches several seeds and finishes only the best.

oracle-repro compare --method search.py:Shortlist --budget 2,3 --num-inference-steps 20
"""

import torch
from pydantic import Field

from oracle_repro import Method, Outcome


class Shortlist(Method):
    effort = "candidates"  # the setting that a budget chooses
    chooses = True  # among seeds, so keeping the seed's own noise is worth no note

    candidates: int = Field(default=3, ge=1)
    look_at: float = Field(default=0.5, ge=0, le=1)  # as a share of the steps

    def run(self, job):
        count = len(job.initial)
        noises = torch.cat([job.other_noise(number) for number in range(self.candidates)])
        trajectory = job.trajectory(noises)
        trajectory.step(round(self.look_at * trajectory.steps))
        best = job.score(trajectory.preview()).view(-1, count).argmax(dim=0).tolist()
        rows = [count * number + sample for sample, number in enumerate(best)]
        details = [{"chosen": number} for number in best]
        return Outcome(noises[rows], details=details, images=trajectory.select(rows).finish())
