"""Stable Diffusion 1.x and 2.x, and SD-Turbo: a UNet with cross-attention to one CLIP."""

from oracle_repro.models.base import Conditioning
from oracle_repro.models.keywords import Sampling
from oracle_repro.models.traits import Traits
from oracle_repro.models.unet import UNet

SD = Traits("sd", num_inference_steps=50, guidance_scale=7.5)
SD_TURBO = Traits("sd", num_inference_steps=1, guidance_scale=0.0)


class StableDiffusion(UNet):
    pipeline_class = "StableDiffusionPipeline"
    variants = tuple(f"StableDiffusion{x}Pipeline" for x in ("ControlNet", "PAG", "ControlNetPAG"))

    def guess(self) -> Traits:
        # Turbo has SD 2.1-base's UNet, so only its scheduler tells the two apart.
        unet, scheduler = self.denoiser.config, self.pipe.scheduler
        is_base = unet.use_linear_projection and scheduler.config.prediction_type == "epsilon"
        is_trailing = scheduler.config.get("timestep_spacing") == "trailing"
        return SD_TURBO if is_base and is_trailing and "Euler" in type(scheduler).__name__ else SD

    def encode_text(
        self, prompts: list[str], sampling: Sampling, guided: bool
    ) -> list[Conditioning]:
        both = self.encode_prompt(prompts, sampling, guided)
        return [{"states": states} for states in both[: 1 + guided][::-1]]
