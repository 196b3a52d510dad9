"""Tries a method on an arm's first samples, to learn what it costs and how far it turns the noise.

The store keeps each answer, so a second run plans its rows without loading the model.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import islice
from statistics import fmean

from oracle_repro.engine.drawing import workshop_for
from oracle_repro.engine.failures import SETUP_ERRORS
from oracle_repro.engine.plan import Arm, Sample
from oracle_repro.engine.store.files import Record, key_of
from oracle_repro.engine.work import Work
from oracle_repro.engine.workers import share
from oracle_repro.engine.workshop import Workshop
from oracle_repro.errors import ReadOnlyStoreError, UnsupportedPipelineError
from oracle_repro.fingerprint import fingerprint
from oracle_repro.methods.base import Method
from oracle_repro.methods.sphere import turns

FEWEST, MOST = 4, 8  # samples; the second where one batch holds them


class Unknown(Exception):
    """Every sample failed, or the store has no answer and no model may be loaded."""


@dataclass(frozen=True)
class Tried:
    runs: float = 0
    angle: float = 0  # in radians
    optimised: tuple[str, ...] = ()
    refusal: str | None = None  # why the method cannot serve this model


class Pilot:
    """For the arms of one model. Without `work`, it only reads the store."""

    def __init__(self, first: Arm, work: Work | None) -> None:
        self.shop: Workshop = workshop_for(first)
        self.work, self.lacked = work, False

    def each(self, arm: Arm, batch: list[Sample]) -> Iterator[Tried]:
        self.shop.job(arm, batch)  # a wrong size or number of steps would fail every row
        try:
            job, noise = self.shop.noise(arm, batch)
            runs = self.shop.runs_of(job, noise)
        except SETUP_ERRORS:
            raise
        except UnsupportedPipelineError as error:
            yield Tried(refusal=str(error))
        except Exception:  # the run itself will meet this again, and report it
            for sample in batch if batch[1:] else ():
                yield from self.each(arm, [sample])
        else:
            angles = turns(noise.initial, noise.latents)
            yield from (Tried(runs, angle, noise.optimised) for angle in angles)

    def measure(self, arm: Arm, samples: list[Sample]) -> Record:
        size = arm.plan.experiment.batch_size
        batches = (samples[start : start + size] for start in range(0, len(samples), size))
        if not (found := [tried for batch in batches for tried in self.each(arm, batch)]):
            raise Unknown
        runs, angle = fmean(x.runs for x in found), fmean(x.angle for x in found)
        return asdict(replace(found[0], runs=runs, angle=angle))

    def __call__(self, arm: Arm, method: Method) -> Tried:
        arm, store = replace(arm, method=method.on(arm.traits)), arm.plan.store
        count = MOST if arm.plan.experiment.batch_size >= MOST else FEWEST
        samples = list(islice(arm.samples(), min(count, len(arm.prompts))))
        fields = arm.fields | {"code": fingerprint(), "samples": [s.name for s in samples]}
        found: Record = store.note("pilots", fields) or {}

        def find_out() -> None:
            found.update(store.note("pilots", fields) or {})  # another worker may have been first
            if not found:
                found["tried"] = self.measure(arm, samples)
                with suppress(ReadOnlyStoreError):
                    store.write_note("pilots", fields, found)

        if not found:
            if not self.work:
                self.lacked = True
                raise Unknown
            self.work.will_load()
            find_out() if store.is_read_only else share(store, [(key_of(fields), find_out)])
        return Tried(**found["tried"])
