"""A kind of pipeline that the package can only sample: AuraFlow. This opens it to more methods.

oracle-repro compare --family family.py:AuraFlow --model FOLDER --prompts drawbench \
    --method seed-pruning
"""

from oracle_repro import Model, Traits


class AuraFlow(Model):
    pipeline_class, denoiser_name = "AuraFlowPipeline", "transformer"

    def guess(self):
        return Traits("auraflow", num_inference_steps=50, guidance_scale=3.5)

    def encode(self, prompts, sampling, guided):
        states, _, negative, _ = self.encode_prompt(prompts, sampling, guided)
        return [{"states": x} for x in (negative, states) if x is not None]

    def denoise(self, x, timestep, text, sampling):
        time = (timestep / 1000).expand(len(x)).to(x)
        return self.denoiser(x, text["states"], time).sample
