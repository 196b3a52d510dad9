"""The keywords of the pipeline call that a noise is prepared for."""

import re
from typing import Any, Self

from pydantic import ConfigDict, Field
from torch import Tensor

from oracle_repro.checks import Checked

# These have an entry for each prompt. So has a ControlNet's image, once it is a tensor.
TEXTS = re.compile(r"(negative_)?prompt(_\d)?")
EMBEDDINGS = re.compile(r"(?!.*image).*_(embeds|mask)(_\d)?")
CONTROLS = ("image", "control_image")

# Where a pipeline takes a LoRA's scale, among the keywords of its attention processors.
ATTENTION = ("cross_attention_kwargs", "joint_attention_kwargs")

# What our own calls of the denoiser, and our own sampler, do as the pipeline does. A family adds
# its own. Any other keyword might change the result unseen, so only `pipe(...)` is trusted with it.
FOLLOWED = frozenset({"timesteps", "sigmas", "output_type", "return_dict"})
OF_STEPS = frozenset({"guidance_rescale", "pag_scale", "pag_adaptive_scale", "eta"})
# We do not follow these, but they leave the first pass of the denoiser as it is.
LATE = re.compile(r"callback.*|denoising_end|skip_.*guidance.*")


class EachPrompt(list[Any]):
    """A list that is known to have an entry for each prompt, whatever its keyword."""


class Sampling(Checked):
    """The five that every call has, and any others that the pipeline takes.

    A keyword that differs from prompt to prompt has one entry for each sample.
    """

    model_config = ConfigDict(extra="allow")

    num_inference_steps: int
    guidance_scale: float = Field(ge=0, le=1000)
    height: int
    width: int
    negative_prompt: str | list[str] | None

    @property
    def others(self) -> dict[str, Any]:
        return self.model_extra or {}

    def get(self, name: str, default: Any = None) -> Any:
        return self.others.get(name, default)

    def changed(self, **keywords: Any) -> Self:
        return self.model_copy(update=keywords)

    @property
    def is_embedded(self) -> bool:
        """Whether embeddings were given in place of a prompt."""
        return "prompt_embeds" in self.others

    def texts(self, keyword: str, prompts: list[str]) -> list[str]:
        """What an encoder reads that has a keyword of its own, such as `prompt_2`."""
        return self.get(keyword) or prompts

    @property
    def lora_scale(self) -> Any:
        return next((self.get(x).get("scale", 1) for x in ATTENTION if x in self.others), 1)

    @property
    def attention(self) -> dict[str, Any]:
        """The processors' keywords without that scale, which `borrow.adapted` applies."""
        given = {name: self.others[name] for name in ATTENTION if name in self.others}
        return {name: {k: v for k, v in x.items() if k != "scale"} for name, x in given.items()}

    def of_rows(self, rows: list[int]) -> Self:
        def pick(name: str, value: Any) -> Any:
            if isinstance(value, EachPrompt):
                return EachPrompt(value[row] for row in rows)
            if name in CONTROLS and isinstance(value, list):  # one for each of several ControlNets
                return [pick(name, each) for each in value]
            is_batch = (
                getattr(value, "ndim", 0) == 4 if name in CONTROLS else EMBEDDINGS.fullmatch(name)
            )
            if isinstance(value, Tensor) and is_batch:
                return value[rows if len(value) > 1 else [0] * len(rows)]
            if isinstance(value, list) and (TEXTS.fullmatch(name) or EMBEDDINGS.fullmatch(name)):
                return [value[row] for row in rows]
            return value

        return self.changed(**{name: pick(name, value) for name, value in self})
