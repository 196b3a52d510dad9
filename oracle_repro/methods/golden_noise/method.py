"""NPNet as a method."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from oracle_repro.downloads.fetch import fetch, is_here, sha256
from oracle_repro.errors import InputError, require
from oracle_repro.methods.base import Method
from oracle_repro.methods.golden_noise.network import CHANNELS, NPNet, SwinResidual, load_npnet
from oracle_repro.methods.job import Job, Outcome
from oracle_repro.metrics.checkpoints import place
from oracle_repro.metrics.random_weights import at_random, weights_are_random
from oracle_repro.miniature import WEIGHTS
from oracle_repro.models.traits import Traits
from oracle_repro.prompts.prompt import Prompt

SHIPPED = {"mini-npnet": WEIGHTS / "mini-npnet" / "model.safetensors"}


class GoldenNoise(Method):
    id, requires = "golden-noise", ("denoise", "text")

    checkpoint: str | Path | None = None  # or "mini-npnet"; None is the published one for SDXL

    def model_post_init(self, _: Any) -> None:
        if self.checkpoint is not None and not self.path.is_file():
            raise InputError(f"checkpoint must be a file or mini-npnet, not {self.checkpoint!r}.")

    def defaults_on(self, traits: Traits) -> dict[str, Any]:
        return {"checkpoint": "mini-npnet"} if traits.miniature else {}

    @cached_property
    def path(self) -> Path:
        if self.checkpoint is None:
            return fetch("golden-noise")
        return SHIPPED.get(str(self.checkpoint)) or Path(self.checkpoint).expanduser()

    @cached_property
    def network(self) -> NPNet:
        return load_npnet(self.path)

    @property
    def is_random(self) -> bool:
        return self.checkpoint is None and weights_are_random()

    def network_for(self, job: Job) -> NPNet:
        if not self.is_random:
            return self.network
        side, text = job.initial.shape[2], job.text
        network: NPNet = at_random(lambda: NPNet(side, text.positions * text.width, SwinResidual()))
        return network

    def needs(self, prompts: Sequence[Prompt]) -> tuple[str, ...]:
        return () if self.checkpoint else ("golden-noise",)

    @property
    def packages(self) -> tuple[str, ...]:
        return () if self.checkpoint and self.path.suffix == ".safetensors" else ("timm",)

    def prepare(self, prompts: Sequence[Prompt]) -> None:
        require("golden-noise", self.packages)
        if not self.is_random:
            _ = self.network  # it is small, and a wrong file is better found now

    def checkpoints(self) -> list[str]:
        """The published file has no known hash, so it can be named only once it is here."""
        here = self.checkpoint or is_here("golden-noise")
        return [f"NPNet (SHA-256 {sha256(self.path)})" if here else "NPNet"]

    def refusal(self, job: Job) -> str | None:
        if (model := job.model).traits.family != "sdxl" or model.traits.one_step:
            return "NPNet was trained for SDXL's own latents and many-step sampling alone"
        self.prepare([])
        network, shape = self.network_for(job), job.initial.shape[1:]
        if job.text.positions * job.text.width != network.text_size:
            return "this NPNet was trained for a model with other text encoders"
        if shape != (CHANNELS, side := network.side, side):
            side *= model.pipe.vae_scale_factor
            return f"this NPNet was trained for images of {side}×{side} alone"
        return None

    def run(self, job: Job) -> Outcome:
        with job.meter.paused():
            network = place(self.network_for(job), job.initial.device, job.initial.dtype)
        (text,) = job.model.encode(job.texts, job.sampling, guided=False)
        job.meter.count("npnet", len(job.initial))
        return Outcome(network(job.initial, text["states"].to(job.initial)))
