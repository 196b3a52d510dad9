"""ReNO (Eyring et al. 2024): gradient ascent on reward models, through a one-step model."""

from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from oracle_repro.errors import InputError
from oracle_repro.methods.base import Method
from oracle_repro.methods.job import Job, Outcome
from oracle_repro.methods.sphere import length
from oracle_repro.metrics.base import Reward
from oracle_repro.models.borrow import differentiable_vae
from oracle_repro.models.levels import CLEAN, level_at, move
from oracle_repro.models.pag import pag_scale
from oracle_repro.models.traits import Traits

# Weights on the printed scales. On the raw cosine, the authors' weight for HPS is 5.
REWARDS = {"hpsv2.1": 0.05, "imagereward": 1.0, "pickscore": 0.05, "clip-h": 0.01}
MOST_STEPS = 4  # a model that is distilled to this many also draws in one


def norm_penalty(z: Tensor) -> Tensor:
    """½‖z‖² − (D − 1) ln ‖z‖: minus the log density of a Gaussian's norm, up to a constant."""
    norm = length(z)[:, 0]
    return norm.square() / 2 - (z.shape[1] - 1) * norm.log()


class ReNO(Method):
    id, traced, effort, differentiates = "reno", "Weighted reward", "iterations", True
    requires = ("denoise", "steps")

    rewards: dict[str, Annotated[float, Field(ge=0, le=1e6)]] = REWARDS
    iterations: int = Field(default=50, ge=1, le=10_000)
    learning_rate: float = Field(default=5.0, ge=0, le=1e6)
    momentum: float = Field(default=0.9, ge=0, le=0.999)
    gradient_limit: float = Field(default=0.1, ge=0, le=1e6)
    regularisation: float = Field(default=0.01, ge=0, le=1e6)

    def model_post_init(self, _: Any) -> None:
        if not self.rewards:
            raise InputError('rewards must give a weight to each metric, as {"hpsv2.1": 0.05}.')
        if rigid := [metric.name for metric in self.scorers if not isinstance(metric, Reward)]:
            raise InputError(f"There is no differentiable metric {rigid[0]!r}, so it is no reward.")

    def defaults_on(self, traits: Traits) -> dict[str, Any]:
        return {"rewards": {traits.scorer: 0.05}} if traits.scorer else {}

    def scorer_names(self) -> list[str]:
        return list(self.rewards)

    def passes(self, steps: int, branches: int) -> float:
        # The decoder and the scorers cost more than the denoiser. The last has no backward pass.
        return 4 * (2 * self.iterations - 1)

    def refusal(self, job: Job) -> str | None:
        if (
            job.model.traits.num_inference_steps > MOST_STEPS
            or job.sampling.num_inference_steps != 1
        ):
            return (
                "it differentiates the finished image, so it needs a model that draws in one step: "
                "sdxl-turbo, sd-turbo, flux.1-schnell or mini-turbo, with num_inference_steps=1"
            )
        if pag_scale(job.model, job.sampling) or job.sampling.get("guidance_rescale"):
            return "its image has plain guidance alone; set pag_scale and guidance_rescale to 0"
        if hasattr(job.model.denoiser, "_hf_hook"):
            return "its backward pass needs the denoiser and the VAE at once; turn offloading off"
        return None

    def run(self, job: Job) -> Outcome:
        model = job.model
        metrics = [m for m in self.load_scorers(job, model.dtype) if isinstance(m, Reward)]
        weighted = list(zip(self.rewards.values(), metrics, strict=True))
        predict = model.predictor(job.texts, job.sampling)
        timestep, input_scale = model.first_step(job.sampling)
        level = level_at(model.pipe.scheduler, model.output_kind, timestep.item())

        def reward(z: Tensor) -> Tensor:
            x = z.view_as(job.initial) * input_scale
            clean = move(x, predict(x, level.timestep), model.output_kind, level, CLEAN)
            pixels = model.decode(clean, job.sampling)
            job.meter.count("scorer", len(z) * len(metrics))
            terms = [weight * m.scale * m.reward(pixels, job.texts) for weight, m in weighted]
            return torch.stack(terms).sum(dim=0)

        z = job.initial.flatten(1).clone().requires_grad_()
        optimiser = torch.optim.SGD(
            [z], lr=self.learning_rate, momentum=self.momentum, nesterov=self.momentum > 0
        )
        best, values = z.detach().clone(), z.new_empty(self.iterations, len(z))
        with differentiable_vae(model):
            for step in range(self.iterations):
                with torch.set_grad_enabled(updates := step + 1 < self.iterations):
                    value = reward(z)
                    loss = (self.regularisation * norm_penalty(z) - value).sum()
                values[step] = value.detach()
                best = z.where((values[: step + 1].argmax(dim=0) == step)[:, None], best)
                if updates:
                    (gradient,) = torch.autograd.grad(loss, z)
                    del value, loss  # or their graph would live on through the next pass
                    job.meter.count("scorer backward", len(z) * len(metrics))
                    # Each sample has its own limit, as if it were alone.
                    z.grad = gradient * (self.gradient_limit / (length(gradient) + 1e-6)).clamp(
                        max=1
                    )
                    optimiser.step()
        traces = torch.cat([values, values.amax(dim=0, keepdim=True)]).T.tolist()
        details = [{"best_iteration": step} for step in values.argmax(dim=0).tolist()]
        return Outcome(best.view_as(job.initial), traces, details)
