"""A figure's way to its data: the tables' engine and store, on one model."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from figures.setups import SETUPS
from oracle_repro.devices import free_memory
from oracle_repro.engine.experiment import Experiment, Row
from oracle_repro.engine.plan import Plan
from oracle_repro.engine.run import Result, run
from oracle_repro.engine.store import Store
from oracle_repro.engine.store.samples import Stored
from oracle_repro.engine.work import Work
from oracle_repro.errors import OracleError, check_integer, choose
from oracle_repro.fingerprint import fingerprint, of_code
from oracle_repro.methods.base import Gauge
from oracle_repro.methods.oracle.method import published
from oracle_repro.models.catalogue import MODELS, model_identity
from oracle_repro.models.loading import load_pipeline
from oracle_repro.output.terminal import say
from oracle_repro.paper.definitions import load_table
from oracle_repro.paper.names import GAUSSIAN, ORACLE
from oracle_repro.paper.selection import table_device
from oracle_repro.progress import Progress, quiet_libraries, silently
from oracle_repro.prompts.prompt import Prompt
from oracle_repro.prompts.registry import load_prompts

PAIR = {
    GAUSSIAN: Row(label="Gaussian", method=GAUSSIAN),
    ORACLE: Row(label="Oracle", method=ORACLE),
}
PROBES = [Path(__file__).parents[1] / name for name in ("figures", "theory")]  # their own code


def to_key(argument: Any) -> Any:
    is_samples = isinstance(argument, list) and all(isinstance(x, Stored) for x in argument)
    return [sample.id for sample in argument] if is_samples else argument


class Study:
    def __init__(
        self,
        model: str,
        store: Path,
        device: str | None = None,
        limit: int | None = None,
        progress: Progress = silently,
    ) -> None:
        self.model, self.setup = model, choose("model", model, SETUPS)
        self.store, self.device_name, self.progress = Store(store), device, progress
        self.limit = None if limit is None else check_integer("limit", limit, 2, 10**9)
        traits = MODELS[model].traits
        assert traits
        self.traits, self.published = traits, published(traits)
        self.protocol = load_table(self.setup.table).protocols[self.setup.scale]

    @cached_property
    def device(self) -> torch.device:
        return table_device(self.setup.scale, self.device_name, "leave out --model")

    def prompts(self, most: int) -> list[Prompt]:
        return load_prompts(self.setup.prompts)[:most][: self.limit]

    @property
    def guidance(self) -> str:
        return f"guidance {self.traits.guidance_scale:g}"

    @property
    def settings(self) -> str:
        return f"η = {self.published.eta:g}, N = {self.published.steps}, {self.guidance}"

    def caption(self, text: str) -> str:
        return f"{self.model}; {text} " + (self.traits.note or "")

    def run(
        self,
        prompts: list[Prompt],
        rows: dict[str, Row] = PAIR,
        metrics: Sequence[str] = (),
        seeds: int = 1,
        number: int | None = None,
        gauges: Sequence[Gauge] = (),
    ) -> Result:
        """The model is sampled as in a table, so that the two share what they can."""
        protocol = load_table(number or self.setup.table).protocols[self.setup.scale]
        experiment = Experiment(
            models={self.model: protocol.models[self.model]},
            prompts={"figure": prompts},
            rows=rows,
            metrics=list(metrics),
            gauges=list(gauges),
            seeds=seeds,
            batch_size=protocol.batch_size,
        )
        self.release()
        result = run(
            Plan(experiment, self.device, Store(self.store.root)),
            Work(self.progress, say, quiet_libraries),
        )
        if losses := result.work.losses:
            raise OracleError(f"A figure needs all its samples, and this failed: {losses[0]}")
        return result

    @cached_property
    def pipe(self) -> Any:
        quiet_libraries()
        dtype = self.protocol.models[self.model].dtype
        return load_pipeline(self.model, device=self.device, dtype=dtype)

    def release(self) -> None:
        """The engine loads its own copy of the model, and two would not fit."""
        if vars(self).pop("pipe", None) is not None:
            free_memory()

    def probe(self, function: Callable[..., Any], **arguments: Any) -> Any:
        """`function(study, **arguments)` as JSON, read from the store until any code changes."""
        dtype = self.protocol.models[self.model].dtype
        fields = {
            "probe": f"{function.__module__}.{function.__name__}",
            "code": [fingerprint(), of_code(*PROBES)],
            "model": model_identity(self.model),
            "dtype": dtype,
            "arguments": {name: to_key(value) for name, value in arguments.items()},
        }
        if (record := self.store.note("probes", fields)) is None:
            record = self.store.write_note(
                "probes", fields, {"result": function(self, **arguments)}
            )
        return record["result"]

    def in_batches(self, texts: list[str]) -> Iterator[tuple[list[str], int]]:
        """Each batch of texts, with the seed of its first sample."""
        size = self.protocol.batch_size
        return ((texts[start : start + size], start) for start in range(0, len(texts), size))
