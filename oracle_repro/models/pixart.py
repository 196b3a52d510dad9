"""PixArt-Σ: a transformer with cross-attention to T5's text, whose padding is masked."""

from contextlib import AbstractContextManager
from functools import partial

from torch import Tensor, nn

from oracle_repro.models.base import LARGEST_SIDE, MASK, Conditioning, Model
from oracle_repro.models.keywords import Sampling
from oracle_repro.models.savings import within_memory
from oracle_repro.models.taps import Layer, tap_of
from oracle_repro.models.text import T5, Text
from oracle_repro.models.traits import Traits

SIGMA = Traits("pixart", num_inference_steps=20, guidance_scale=4.5)

OF_EACH_BRANCH = ("prompt_embeds", "prompt_attention_mask")


class PixArt(Model):
    pipeline_class, denoiser_name = "PixArtSigmaPipeline", "transformer"
    variants = ("PixArtSigmaPAGPipeline",)
    follows = frozenset({sign + x for sign in ("", "negative_") for x in OF_EACH_BRANCH})
    follows |= {"max_sequence_length", "clean_caption"}
    shares_negatives, first_word = True, 0

    def guess(self) -> Traits:
        return SIGMA

    def side_limits(self) -> tuple[int, int]:
        return self.pipe.vae_scale_factor * self.denoiser.config.patch_size, LARGEST_SIDE

    def encode(self, prompts: list[str], sampling: Sampling, guided: bool) -> list[Conditioning]:
        states, mask, *negative = self.encode_prompt(prompts, sampling, guided)
        pairs = [negative, (states, mask)][-1 - guided :]
        return [{"states": states, MASK: mask} for states, mask in pairs]

    def denoise(
        self, x: Tensor, timestep: Tensor, text: Conditioning, sampling: Sampling
    ) -> Tensor:
        output: Tensor = self.denoiser(
            x,
            encoder_hidden_states=text["states"],
            encoder_attention_mask=text[MASK],
            timestep=timestep.expand(len(x)),
            added_cond_kwargs={"resolution": None, "aspect_ratio": None},
        ).sample
        return output[:, : x.shape[1]]  # the other channels predict a variance

    def text(self, sampling: Sampling) -> Text:
        view, length = self.view, self.keyword(sampling, "max_sequence_length")
        clean = partial(view._text_preprocessing, clean_caption=sampling.get("clean_caption"))
        return Text([T5(view, view.tokenizer, view.text_encoder, length, clean=clean)])

    def layers(self) -> list[Layer]:
        blocks, stride = self.denoiser.transformer_blocks, self.side_limits()[0]
        return [Layer(tap_of(block.attn2), tap_of(block.attn1), stride) for block in blocks]

    def savings(self, known: dict[nn.Module, Tensor]) -> AbstractContextManager[None]:
        return within_memory(self.denoiser, self.has_room)
