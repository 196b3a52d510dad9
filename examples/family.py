"""A kind of pipeline that the package does not know: Stable Diffusion 1.x.

oracle-repro compare --family family.py:StableDiffusion --model FOLDER --prompts drawbench \
    --method best-of-n
"""

from oracle_repro import Model, Traits


class StableDiffusion(Model):
    pipeline_class, denoiser_name = "StableDiffusionPipeline", "unet"

    def guess(self):
        return Traits("sd", num_inference_steps=50, guidance_scale=7.5)

    def encode(self, prompts, negatives, guided):
        both = self.view.encode_prompt(prompts, self.device, 1, guided, negatives)
        return [{"states": states} for states in both[::-1] if states is not None]

    def denoise(self, x, timestep, text, sampling):
        return self.denoiser(x, timestep, text["states"]).sample
