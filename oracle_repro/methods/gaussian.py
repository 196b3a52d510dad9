"""The seed's own noise, which every other method is compared with."""

from torch import Tensor

from oracle_repro.methods.base import Method
from oracle_repro.methods.job import Job


class Gaussian(Method):
    id, chooses = "gaussian", True

    def run(self, job: Job) -> Tensor:
        return job.initial
