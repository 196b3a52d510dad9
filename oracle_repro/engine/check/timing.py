"""Times a sample with its budget cut, and scales that to the whole budget."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from PIL.Image import Image
from torch import Tensor
from torch.utils._pytree import tree_map_only

from oracle_repro.engine.forecast import passes
from oracle_repro.engine.order import Sample
from oracle_repro.engine.plan import Arm
from oracle_repro.engine.workshop import Workshop
from oracle_repro.models.borrow import borrowed
from oracle_repro.models.cost import Stopwatch
from oracle_repro.models.families import model_for
from oracle_repro.models.savings import wrapped

Encodings = dict[str, tuple[Any, float]]  # by call: a text encoder's output, and its seconds


class Phase(Stopwatch):
    """Also parts the seconds of the text encoders and the denoiser from the rest."""

    def __init__(self, pipe: Any, known: Encodings) -> None:
        self.model, self.known = model_for(pipe), known
        super().__init__(self.model.device)
        self.denoising = 0.0
        self.encoding = 0.0  # before the denoiser's first call
        self.text = 0.0  # all that encoding would take in a run, which remembers none of it

    def start_pass(self, *_: Any) -> None:
        self.denoising -= self.clock()

    def end_pass(self, *_: Any) -> None:
        self.denoising += self.clock()

    def encode(self, name: str, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """On a CPU, T5 alone would take most of the check, so a text is encoded there only once."""
        call, started = (
            f"{name} {tree_map_only(Tensor, Tensor.tolist, (args, kwargs))}",
            self.clock(),
        )
        if self.device.type != "cpu" or call not in self.known:
            self.known[call] = forward(*args, **kwargs), self.clock() - started
            self.encoding += 0 if self.denoising else self.known[call][1]
        self.text += self.known[call][1]
        return self.known[call][0]

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as stack:
            denoiser = self.model.denoiser  # a tap ends its pass by raising
            stack.enter_context(denoiser.register_forward_pre_hook(self.start_pass))
            stack.enter_context(denoiser.register_forward_hook(self.end_pass, always_call=True))
            for name, part in self.model.pipe.components.items():
                if name.startswith("text_encoder") and part is not None:
                    # Not its `forward`, which offloading sets anew after each call of a pipeline.
                    stack.enter_context(wrapped(part, partial(self.encode, name), "_call_impl"))
            with self.timing():
                yield


@dataclass(frozen=True)
class Trial:
    images: list[Image]
    unmoved: int
    recomputed: bool
    seconds: float  # that it took
    peak_bytes: int
    sample_seconds: float  # for one sample with the whole budget, at the model's own size


def try_batch(shop: Workshop, arm: Arm, batch: list[Sample], known: Encodings) -> Trial:
    """The steps of a real run. Only the passes of the denoiser are multiplied up to the budget,
    and all but the text grows with the pixels."""
    model = model_for(shop.pipe)
    steps = min(arm.setup.num_inference_steps or 1, 1 if model.device.type == "cpu" else 2)
    brief = replace(arm, method=arm.method.briefly().on(arm.traits))  # at the true timestep
    quick = replace(arm, setup=arm.setup.model_copy(update={"num_inference_steps": steps}))
    making, measuring, drawing = phases = [Phase(shop.pipe, known) for _ in range(3)]
    with making.watching():
        job, noise = shop.noise(brief.order, batch)
    with measuring.watching(), borrowed(model):
        for gauge in (g for g in arm.plan.gauges.values() if any(noise.moved) or not g.of_change):
            gauge.measure(job, job.as_noise(noise.latents))
    with drawing.watching():
        images = shop.job(quick.order, batch).images(job.as_noise(noise.latents))

    height, width = (side or model.default_side for side in (arm.setup.height, arm.setup.width))
    pixels = height * width / (job.sampling.height * job.sampling.width)
    more_passes = passes(arm)[0] / cut if (cut := passes(brief)[0]) else 1
    more_steps = job.sampling.num_inference_steps / steps
    noise_work = more_passes * (noise.cost.seconds - making.encoding)
    noise_work += measuring.seconds - measuring.encoding
    image_work = drawing.seconds - drawing.encoding + (more_steps - 1) * drawing.denoising
    noise_seconds = making.text + measuring.text + pixels * noise_work
    image_seconds = drawing.text + pixels * image_work
    seconds = noise_seconds + (0 if noise.images else image_seconds)
    if runs := arm.plan.experiment.rows[arm.row].unfitted:
        seconds = runs * image_seconds
    return Trial(
        images,
        unmoved=noise.moved.count(False),
        recomputed=noise.cost.recomputed,
        seconds=sum(phase.seconds for phase in phases),
        peak_bytes=max(noise.cost.peak_bytes, *(phase.peak_bytes for phase in phases)),
        sample_seconds=seconds / len(batch),
    )
