"""Tries a method on an arm's first samples, to learn what it costs and how far it turns the noise.

The store keeps each answer, so a second run plans its rows without loading the model. Of a plug-in,
every run checks one answer, and finds them all anew if that has changed.
"""

import math
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import islice
from statistics import fmean

from oracle_repro.engine.crew.desk import Desk
from oracle_repro.engine.order import Order, Sample
from oracle_repro.engine.plan import Arm
from oracle_repro.engine.reasons import SETUP_ERRORS
from oracle_repro.engine.store.files import Record, key_of
from oracle_repro.engine.work import Work
from oracle_repro.engine.workers import share
from oracle_repro.errors import ReadOnlyStoreError, UnsupportedPipelineError, WorkerDiedError
from oracle_repro.fingerprint import fingerprint
from oracle_repro.methods.base import Method
from oracle_repro.methods.sphere import turns

FEWEST, MOST = 4, 8  # samples; the second where one batch holds them
ALIKE = 0.03
NEW_NOISE = 1.2  # in radians; a noise that is further from the seed's is as good as another seed


class Unknown(Exception):
    """The store has no answer, and no model may be loaded."""


@dataclass(frozen=True)
class Tried:
    runs: float = 0
    angle: float = 0  # in radians: the mean of the samples that were turned, and not replaced
    optimised: tuple[str, ...] = ()
    refusal: str | None = None  # why the method cannot serve this model


def is_alike(now: Tried, then: Tried) -> bool:
    pairs = (now.runs, then.runs), (now.angle, then.angle)
    is_close = all(math.isclose(*pair, rel_tol=ALIKE, abs_tol=1e-6) for pair in pairs)
    return is_close and (now.refusal, set(now.optimised)) == (then.refusal, set(then.optimised))


def try_out(desk: Desk, order: Order, batch: list[Sample]) -> list[Tried]:
    (shop := desk.shop(order)).job(order, batch)  # a wrong size or number of steps fails every row
    try:
        job, noise = shop.noise(order, batch)
        runs = shop.runs_of(job, noise)
    except SETUP_ERRORS:
        raise
    except UnsupportedPipelineError as error:
        return [Tried(refusal=str(error))]
    except Exception:  # the run itself will meet this again, and report it
        return [x for sample in batch if batch[1:] for x in try_out(desk, order, [sample])]
    return [Tried(runs, angle, noise.optimised) for angle in turns(noise.initial, noise.latents)]


class Pilot:
    """For the arms of one model. Without `work`, it only reads the store."""

    def __init__(self, work: Work | None) -> None:
        self.work, self.lacked = work, False
        self.is_steady: dict[str, bool] = {}  # by row: whether a plug-in does what it did before
        self.answers: dict[str, Tried | None] = {}

    def measure(self, arm: Arm, samples: list[Sample]) -> Tried | None:
        size = arm.plan.experiment.batch_size
        batches = (samples[start : start + size] for start in range(0, len(samples), size))
        found = []
        for batch in batches:
            with suppress(WorkerDiedError):  # the run itself will meet this again, and report it
                found += arm.plan.crew.call(try_out, arm.order, batch)
        if not found:
            return None
        angle = fmean([x.angle for x in found if x.angle < NEW_NOISE] or [0])
        return replace(found[0], runs=fmean(x.runs for x in found), angle=angle)

    def is_trusted(self, arm: Arm, note: Record) -> bool:
        if not arm.is_opaque:
            return True
        return note["run"] == arm.plan.store.once or self.is_steady.get(arm.row, False)

    def find_out(self, arm: Arm, samples: list[Sample], fields: Record) -> None:
        store = arm.plan.store
        note = store.note("pilots", fields)  # another worker may have been first
        tried = stored = Tried(**note["tried"]) if note else None
        if not (note and self.is_trusted(arm, note)):
            tried = self.measure(arm, samples)
            if stored and self.is_steady.setdefault(
                arm.row, bool(tried and is_alike(tried, stored))
            ):
                tried = stored  # so that rounding moves no control
            if tried:
                run = store.once if arm.is_opaque else None
                with suppress(ReadOnlyStoreError):
                    store.write_note("pilots", fields, {"tried": asdict(tried), "run": run})
        self.answers[key_of(fields)] = tried

    def __call__(self, arm: Arm, method: Method) -> Tried | None:
        """None if every sample fails."""
        arm, store = replace(arm, method=method.on(arm.traits)), arm.plan.store
        count = MOST if arm.plan.experiment.batch_size >= MOST else FEWEST
        samples = list(islice(arm.samples(), min(count, len(arm.prompts))))
        fields = arm.fields | {"code": fingerprint(), "samples": [s.name for s in samples]}
        note, key = store.note("pilots", fields), key_of(fields)
        if note and (not self.work or self.is_trusted(arm, note)):
            return Tried(**note["tried"])
        if not self.work:
            self.lacked = True
            raise Unknown
        if key not in self.answers:
            self.work.will_load()
            find_out = partial(self.find_out, arm, samples, fields)
            find_out() if store.is_read_only else share(store, [(key, find_out)])
        return self.answers[key]
