"""Loads every model and scorer, and takes one sample through each."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import islice
from typing import Any, TypeVar

import PIL.Image
import torch
from PIL.Image import Image

from oracle_repro.devices import DTYPES, check_room, dtype_name, free_memory, size
from oracle_repro.engine.check.captions import check_captions
from oracle_repro.engine.check.checklist import SKIPPED, Checklist
from oracle_repro.engine.check.timing import Encodings, Trial, try_batch
from oracle_repro.engine.forecast import Pending
from oracle_repro.engine.order import Sample
from oracle_repro.engine.plan import Arm, Plan
from oracle_repro.engine.reasons import SETUP_ERRORS
from oracle_repro.engine.supplies import make_ready
from oracle_repro.engine.survey import Gaps
from oracle_repro.engine.workshop import Workshop
from oracle_repro.errors import NothingWorkedError, OutOfMemoryError
from oracle_repro.images import is_blanked
from oracle_repro.metrics.base import Metric
from oracle_repro.metrics.random_weights import CLIP_WORDS, clip_tokenizer, weights_are_random
from oracle_repro.models.architecture import Architecture
from oracle_repro.models.cost import Stopwatch
from oracle_repro.models.families import model_for
from oracle_repro.models.files import folder_of
from oracle_repro.models.loading import load_pipeline
from oracle_repro.prompts.prompt import Prompt

T = TypeVar("T")

CPU = torch.device("cpu")
OFFLOAD_ADVICE = "With --offload, it holds only one network at a time."
CPU_SIDE = 128  # at 1024, one sample of each method would take a CPU hours
TRIES = 3  # one bad sample is no reason to refuse a run
BLANK_SIDE = 64  # which every metric takes


def first_to_work(work: Callable[[list[Sample]], T], arm: Arm) -> T:
    """A whole batch, so that time and memory are those of the run; or else single samples."""
    singles = ([sample] for sample in islice(arm.samples(), 1, TRIES))
    *others, last = arm.batches()[0], *singles
    for batch in others:
        try:
            return work(batch)
        except (*SETUP_ERRORS, OutOfMemoryError):
            raise
        except Exception:
            continue
    return work(last)


@dataclass(frozen=True)
class Scope:
    """How a check is made."""

    everything: bool = False  # and not only the parts that the store's gaps need
    random_weights: bool = False
    side: int | None = None  # of its images; by default the model's, or on a CPU at most 128
    keeps_dtype: bool = False  # or else random weights on a CPU are in float32


class Trials:
    def __init__(self, plan: Plan, checklist: Checklist, scope: Scope) -> None:
        self.plan, self.checklist, self.scope = plan, checklist, scope
        self.rows: dict[tuple[str, str], Trial] = {}  # by model and row
        self.scoring: dict[str, float] = {}  # each metric's seconds for an image
        self.reduced = False  # some images were smaller than the model's own

    def load(self, arm: Arm) -> Any:
        if arm.listing.lent:
            return arm.listing.lent.load()
        device, dtype, random = self.plan.device, DTYPES[arm.setup.dtype], weights_are_random()
        share_layers = random and device.type == "cpu"
        if share_layers and not self.scope.keeps_dtype:
            dtype = torch.float32  # most CPUs only imitate half precision, and very slowly
        folder = None if random else folder_of(arm.listing, arm.setup.dtype)
        architecture = Architecture(str(folder) if folder else arm.listing)
        offload = arm.order.offload and device.type != "cpu"
        sizes = architecture.weight_bytes(dtype, share_layers).values()
        if offload:  # the device holds one network at a time
            check_room(CPU, sum(sizes))
            check_room(device, max(sizes))
        else:
            check_room(device, sum(sizes), "" if device.type == "cpu" else OFFLOAD_ADVICE)
        if not random:
            return load_pipeline(arm.listing, device=device, dtype=dtype, offload=offload)
        pipe = architecture.with_random_weights(dtype, CPU if offload else device, share_layers)
        # The stand-in spells words out, which would make every prompt several times as long.
        for name in architecture.encoders if find_spec("open_clip") else ():
            if getattr(pipe, name).config.vocab_size == CLIP_WORDS:
                pad = getattr(pipe, name := name.replace("text_encoder", "tokenizer")).pad_token
                pipe.register_modules(**{name: clip_tokenizer(pad)})
        if offload:
            pipe.enable_model_cpu_offload(device=device)
        return pipe

    def try_loading(self, shop: Workshop) -> str:
        with (watch := Stopwatch(self.plan.device)).timing():
            dtype = dtype_name(model_for(shop.pipe).dtype)
        verb = "built with random weights" if weights_are_random() else "loaded"
        return f"{verb} in {dtype}; {watch.seconds:.1f} s, {size(watch.peak_bytes)} at peak"

    def try_row(self, shop: Workshop, arm: Arm, known: Encodings) -> str:
        model = model_for(shop.pipe)
        own, on_cpu = model.default_side, self.plan.device.type == "cpu"
        height, width = arm.setup.height or own, arm.setup.width or own
        shop.side = self.scope.side or (
            CPU_SIDE if on_cpu and max(height, width) > CPU_SIDE else None
        )
        if arm.method.misfit(shop.job(arm.order, arm.batches()[0])):  # NPNet knows only one size
            shop.side = None

        def work(batch: list[Sample]) -> Trial:
            if not on_cpu:
                try_batch(shop, arm, batch, known)  # a GPU's first call also loads its kernels
            trial = try_batch(shop, arm, batch, known)
            if arm.row == self.plan.experiment.focus and trial.unmoved == len(batch):
                raise NothingWorkedError(
                    "It left the noise unchanged, so its row would only repeat the reference's. "
                    "Either the prompts' words get no attention at all, or the prompts are empty."
                )
            return trial

        trial = self.rows[arm.model, arm.row] = first_to_work(work, arm)
        self.reduced |= (drawn := trial.images[0].size) != (width, height)
        notes = ["recomputed activations"] * trial.recomputed
        if trial.unmoved and not arm.method.chooses:
            notes.append(f"{trial.unmoved} of {len(trial.images)} noises did not move")
        spent = f"{trial.seconds:.1f} s, {size(trial.peak_bytes)} at peak"
        return "; ".join(["drawn at {}×{}".format(*drawn), spent, *notes])

    def try_model(self, arms: list[Arm], absent: Collection[str]) -> None:
        model = arms[0].model
        if model in absent:
            self.checklist.add(f"model {model}", SKIPPED, "its files are not here")
            return
        shop = Workshop(partial(self.load, arms[0]))
        known: Encodings = {}
        if self.checklist.attempt(f"model {model}", partial(self.try_loading, shop)):
            for arm in arms:
                name = f"{arm.row} on {model}"
                if lacks := [s for s in arm.method.needs(arm.prompts) if s in absent]:
                    self.checklist.add(name, SKIPPED, f"it needs the files {lacks[0]}")
                else:
                    self.checklist.attempt(name, partial(self.try_row, shop, arm, known))
        shop.close()

    def try_metric(self, name: str, arm: Arm, prompts: list[Prompt]) -> str:
        metric, blank = self.plan.metric(name), PIL.Image.new("RGB", (BLANK_SIDE, BLANK_SIDE))
        first: list[Image] = next((trial.images for trial in self.rows.values()), [])
        drawn = [image for image in first if not is_blanked(image)] or [blank]
        loading, scoring = Stopwatch(metric.device), Stopwatch(metric.device)

        spare = metric.readable(prompts)[0]

        def work(batch: list[Sample]) -> int:
            images = [drawn[i % len(drawn)] for i in range(len(batch))]
            with scoring.timing():
                metric.measure(
                    images, [spare if metric.fault(s.prompt) else s.prompt for s in batch]
                )
            return len(batch)

        with loading.timing():
            if weights_are_random():  # FID's reference would be built, and cached for real runs
                metric.prepare(prompts)
            else:
                make_ready(self.plan.metric(name), arm)
            metric.warm_up(drawn[0], prompts)
        count = first_to_work(work, arm)
        self.scoring[name] = scoring.seconds / count
        peak = size(max(loading.peak_bytes, scoring.peak_bytes))
        each = f"{self.scoring[name]:.2f} s an image"
        found = [f"ready in {loading.seconds:.1f} s", f"{each}, {peak} at peak"]
        return "; ".join([*found, *self.try_captions(metric, prompts)])

    def try_captions(self, metric: Metric, prompts: list[Prompt]) -> list[str]:
        """Random weights have learnt nothing, so they are not asked."""
        return [] if weights_are_random() else list(map(check_captions, metric.readers(prompts)))

    def try_inner(self, metric: Metric, arm: Arm) -> str | None:
        """A scorer that a method calls, and that no column has. Its row has already run it."""
        if not metric.readers(arm.prompts):
            return None
        own = type(metric)(self.plan.device, torch.float32)
        return "; ".join(self.try_captions(own, arm.prompts)) or None

    def run(self, all_gaps: list[Gaps], absent: Collection[str]) -> None:
        """Tries what these gaps need, but for the parts whose files are `absent`."""
        rows: dict[str, dict[str, Arm]] = {}
        scored: dict[str, list[Arm]] = {}
        for gaps in all_gaps:
            if gaps.needs_model:
                rows.setdefault(gaps.arm.model, {}).setdefault(gaps.arm.row, gaps.arm)
            for name in gaps.metrics:
                scored.setdefault(name, []).append(gaps.arm)
        for arms in rows.values():
            self.try_model(list(arms.values()), absent)
        for name, users in scored.items():
            prompts = [prompt for arm in users for prompt in arm.prompts]
            if lacks := [s for s in self.plan.metric(name).needs(prompts) if s in absent]:
                self.checklist.add(f"scorer {name}", SKIPPED, f"it needs the files {lacks[0]}")
            else:
                work = partial(self.try_metric, name, users[0], prompts)
                self.checklist.attempt(f"scorer {name}", work)
                free_memory()
        drawing = (gaps.arm for gaps in all_gaps if gaps.draws)
        inner = {x.name: (x, arm) for arm in drawing for x in arm.method.scorers}
        for name, (metric, arm) in inner.items():
            if name not in scored and not any(s in absent for s in metric.needs(arm.prompts)):
                self.checklist.attempt(f"scorer {name}", partial(self.try_inner, metric, arm))
                free_memory()

    def seconds(self, row: Pending, gaps: Gaps) -> float:
        """What an arm's gaps would take here."""
        total = sum(count * self.scoring.get(name, 0) for name, count in gaps.scores.items())
        if trial := self.rows.get((row.model, row.method)):
            total += (row.images_to_make + row.images_to_audit) * trial.sample_seconds
        return total
