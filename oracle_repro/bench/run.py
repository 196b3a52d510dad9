"""The benchmark: count first, refuse what cannot fit, and then measure."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field

from oracle_repro.bench.agreement import agreement, precisions
from oracle_repro.bench.architecture import Architecture, Skeleton
from oracle_repro.bench.timing import Ours, Plain, measure
from oracle_repro.checks import Checked, one_of
from oracle_repro.devices import check_dtype, dtype_name, free_bytes, pick_device
from oracle_repro.engine.provenance import environment
from oracle_repro.errors import (
    InputError,
    OutOfMemoryError,
    UnsupportedPipelineError,
    explain_out_of_memory,
)
from oracle_repro.methods.calls import make_job
from oracle_repro.methods.oracle.method import Oracle, published
from oracle_repro.methods.oracle.settings import MOST_STEPS, READINGS
from oracle_repro.models.base import Model
from oracle_repro.models.catalogue import find_model
from oracle_repro.models.files import explain_damage
from oracle_repro.models.inputs import plan_sampling
from oracle_repro.models.keywords import Sampling
from oracle_repro.models.loading import default_dtype, load_pipeline

# Twenty tokens, both for CLIP and for the miniatures.
PROMPT = "a photo of a red circle left of a blue square and a green triangle right of a yellow ring"
# A full-size model on a CPU: more would outgrow 24 GB in float32, and take many minutes.
CPU_SIDES, CPU_STEPS, FULL_SIZE_FLOP = (512, 256), 2, 1e11
UNLIMITED = 10**18
ADVICE = "lower --size, or on a GPU pass --offload"
# Each is the plain version's figure over ours.
RATIOS = {
    "speedup": "iteration_seconds",
    "weighting_speedup": "weighting_seconds",
    "call_speedup": "call_seconds",
    "flop_ratio": "flop",
    "activation_ratio": "activation_bytes",
}

Report = dict[str, Any]


class Options(Checked):
    model: str = "mini-sdxl"
    random_weights: bool = False
    size: int | None = None
    steps: int | None = Field(default=None, ge=1, le=MOST_STEPS)
    reading: Annotated[str, one_of("reading", READINGS)] = "paper"
    device: str | None = None
    dtype: str | None = None
    offload: bool = False
    memory: float | None = Field(default=None, ge=0, le=10**6)  # gigabytes
    compile: bool = False
    precisions: bool = False
    dry_run: bool = False

    def model_post_init(self, _: Any) -> None:
        if self.compile and self.offload:
            raise InputError("An offloaded model cannot be compiled; give --compile or --offload.")


class Benchmark:
    def __init__(self, options: Options, say: Callable[[str], object] = lambda _: None) -> None:
        self.options, self.say, self.device = options, say, pick_device(options.device)
        self.on_cpu = self.device.type == "cpu" and not options.dry_run
        if self.on_cpu and options.offload:
            raise InputError("--offload needs a GPU, or --dry-run.")
        if options.memory is not None and not (options.dry_run or self.device.type == "cuda"):
            raise InputError("--memory needs a CUDA device, or --dry-run.")
        self.architecture = Architecture(options.model)
        model, family = find_model(options.model), self.architecture.family
        if family.layers is Model.layers:
            raise UnsupportedPipelineError(
                f"bench times Oracle, which cannot serve {family.pipeline_class}."
            )
        self.dtype = check_dtype(options.dtype) or default_dtype(model, family, self.on_cpu)
        folder = Path(model.source, family.denoiser_name)
        bare = folder.is_dir() and all(f.suffix == ".json" for f in folder.glob("*"))
        if bare and not (options.random_weights or options.dry_run):
            raise InputError(f"There are no weights in {folder}; pass --random-weights.")
        self.share_layers = self.on_cpu and options.random_weights

    def count_at(self, skeleton: Skeleton, sampling: Sampling, memory: int) -> Report:
        options, architecture = self.options, self.architecture
        weights = architecture.weight_bytes(self.dtype, self.share_layers)
        denoiser = weights[architecture.family.denoiser_name]
        # Offloading can leave all the text encoders on the device, but none beside the denoiser.
        encoders = sum(weights[name] for name in architecture.encoders)
        resident = denoiser if options.offload else sum(weights.values())
        room = UNLIMITED if options.compile else memory - resident  # a graph does not watch it
        with explain_damage(architecture.source):
            counts = skeleton.counts(PROMPT, sampling, options.reading, room)
        report: Report = {name: asdict(count) for name, count in counts.items()}
        for name in ("ours", "plain"):
            activations = counts[name].activation_bytes
            needed = max(resident + activations, encoders)
            if name == "ours" and options.precisions and self.dtype.itemsize == 2:
                needed += denoiser + activations  # both are twice as large in float32
            report[name] |= {"needed_bytes": needed, "fits": needed <= memory}
        return report

    def count(self) -> tuple[Report, Sampling, Oracle]:
        options = self.options
        self.say("Counting operations and memory")
        skeleton, memory = Skeleton(self.architecture, self.dtype), self.memory()
        own, usual = skeleton.model.default_side, published(skeleton.model.traits)
        sides = list(dict.fromkeys(min(own, most) for most in CPU_SIDES)) if self.on_cpu else [own]
        for side in sides if options.size is None else [options.size]:
            sampling = plan_sampling(skeleton.model, height=side, width=side)
            if (report := self.count_at(skeleton, sampling, memory))["plain"]["fits"]:
                break

        slow = self.on_cpu and report["plain"]["flop"] > FULL_SIZE_FLOP
        steps = options.steps or (min(usual.steps, CPU_STEPS) if slow else usual.steps)
        about = {
            "model": options.model,
            "weights": "none" if options.dry_run else "random" if options.random_weights else "own",
            "size": side,
            "steps": steps,
            "guidance_scale": sampling.guidance_scale,
            "reading": options.reading,
            "dtype": dtype_name(self.dtype),
            "offload": options.offload,
            "compile": options.compile,
            "memory_bytes": None if options.dry_run and options.memory is None else memory,
            "environment": environment(self.device),
            "note": None,
        }
        return about | report, sampling, Oracle(eta=usual.eta, steps=steps, reading=options.reading)

    def memory(self) -> int:
        """What the run may take. A dry run has no limit but the one that it is given."""
        free = UNLIMITED if self.options.dry_run else free_bytes(self.device)
        if self.on_cpu:  # a heap has gaps, and a process that outgrows the memory is killed
            return int(0.9 * free)
        return free if self.options.memory is None else min(free, int(self.options.memory * 1e9))

    def load(self) -> Any:
        options = self.options
        self.say("Building random weights" if options.random_weights else "Loading the model")
        if not options.random_weights:
            return load_pipeline(
                options.model, device=self.device, dtype=self.dtype, offload=options.offload
            )
        place = torch.device("cpu") if options.offload else self.device
        pipe = self.architecture.with_random_weights(self.dtype, place, self.share_layers)
        if options.offload:
            pipe.enable_model_cpu_offload(device=self.device)
        return pipe

    def measure(self, report: Report, sampling: Sampling, settings: Oracle) -> None:
        job = make_job(self.load(), PROMPT, 0, **dict(sampling))
        report["note"] = job.model.traits.note
        # Ours goes first, because a process keeps much of the memory that it has once used.
        versions = {"ours": Ours(job, settings, self.options.compile)}
        if report["plain"]["fits"]:
            versions["plain"] = Plain(job, settings)
        measured, report["sampling_step"]["seconds"] = measure(versions, self.say)
        for name, version in measured.items():
            report[name] |= version.figures
        if "plain" in measured:
            report["agreement"] = agreement(job, measured["ours"], measured["plain"])
        if self.options.precisions:
            self.say("Comparing precisions")
            report["precisions"] = precisions(job, settings)

    def run(self) -> Report:
        report, sampling, settings = self.count()
        report |= {"agreement": None, "precisions": None}
        if not self.options.dry_run:
            needed, memory = report["ours"]["needed_bytes"], report["memory_bytes"]
            if needed > memory:
                advice = ADVICE + (", or leave out --precisions" if self.options.precisions else "")
                raise OutOfMemoryError(
                    f"This needs {needed / 1e9:.1f} GB, and {memory / 1e9:.1f} GB are free; "
                    f"{advice}. --dry-run counts without that memory."
                )
            # Holding the rest of a larger GPU makes it behave as a smaller one would.
            spare = 0 if self.options.memory is None else free_bytes(self.device) - memory
            held = torch.empty(max(0, spare - 2**26), dtype=torch.uint8, device=self.device)
            with explain_out_of_memory("measuring", ADVICE):
                self.measure(report, sampling, settings)
            for name in ("ours", "plain"):
                if "peak_bytes" in report[name]:
                    report[name]["peak_bytes"] -= held.nbytes
        plain, ours = report["plain"], report["ours"]
        return report | {
            name: plain[key] / ours[key] if key in plain else None for name, key in RATIOS.items()
        }
