"""Finds out whether today's code repeats what other code stored, by making a few samples again.

No tolerance suits every method, precision and device, since a loop can amplify rounding. So where
a sample differs, it is made three more times from noise that is shaken by about as much as
rounding. The stored one must be no further from today's than twice as far as those are.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from statistics import mean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oracle_repro.engine.failures import SETUP_ERRORS, reason_for
from oracle_repro.engine.plan import Arm, Sample
from oracle_repro.engine.store.editions import Editions
from oracle_repro.engine.store.files import Record, key_of
from oracle_repro.engine.store.samples import Stored
from oracle_repro.engine.workers import share
from oracle_repro.engine.workshop import Workshop
from oracle_repro.methods.job import Job
from oracle_repro.metrics.base import Rows

SAMPLES, SCORES = 4, 32  # that are made again, of each row
SHAKE = 1e-5  # of each entry: a hundred roundings in float32, and enough to tip some in float16
ALIKE = {"noise": 1e-5, "image": 1e-3, "score": 1e-4}  # relative distances that need no more ado

Compute = Callable[[Arm, list[Stored]], tuple[Rows, Record]]  # raw scores, and what to say of them


@dataclass(frozen=True)
class Audit:
    model: str
    method: str
    metric: str | None  # None where it was of the samples themselves
    agrees: bool
    reason: str

    def __str__(self) -> str:
        what = f"{self.metric} scores" if self.metric else "images"
        fate = "are reused" if self.agrees else "stay in the store, but are made again"
        about = f"Other code stored the {what} of {self.method} on {self.model}."
        return f"{about} They {fate}, as {self.reason}."


def shake(z: Tensor, seed: int) -> Tensor:
    if not seed:
        return z
    size = max(SHAKE, torch.finfo(z.dtype).eps / 2)  # or rounding would undo it
    factors = 1 + size * torch.randn(z.shape, generator=torch.Generator().manual_seed(seed))
    return (z * factors.to(z.device)).to(z.dtype)


@dataclass(frozen=True)
class Shaken(Job):
    by: int

    @classmethod
    def of(cls, by: int, job: Job) -> "Shaken":
        return cls(job.model, job.prompts, job.seeds, job.sampling, shake(job.initial, by), by)

    def other_noise(self, number: int) -> Tensor:
        return shake(super().other_noise(number), self.by if number else 0)


def repeats(what: str, stored: Any, make: Callable[[int], Any], origin: Any) -> bool | None:
    """None where rounding alone takes the result so far that nothing can be told. `origin` is what
    a result would be had no work been done."""

    def array(x: Any) -> Rows:
        return np.asarray(x.cpu().double() if isinstance(x, Tensor) else x, dtype=np.float64)

    stored, fresh, length = array(stored), array(make(0)), np.linalg.norm
    if fresh.shape != stored.shape:
        return False
    if length(stored - fresh) <= ALIKE[what] * length(stored):
        return True
    others = [array(make(seed)) for seed in (1, 2, 3)]
    error = min(length(stored - each) for each in (fresh, *others))
    if error > 2 * max(length(each - fresh) for each in others):
        return False
    return True if error < length(stored - array(origin)) / 2 else None


def remake(arm: Arm, shop: Workshop, stored: Stored) -> tuple[dict[str, bool | None], float | None]:
    """Whether a sample's noise and image repeat; and its runs, if the stored figure will not do."""
    batch, z = [Sample(stored.prompt, stored.record["seed"], "")], stored.noise()[None]
    again = cache(lambda seed: shop.noise(arm, batch, partial(Shaken.of, seed)))
    job, noise = again(0)
    if not (same := repeats("noise", z, lambda seed: again(seed)[1].latents, noise.initial)):
        return {"noise": same}, None
    # From the stored noise, so that the sampler is judged apart from the method.
    finished, image = shop.finish(job, replace(noise, latents=z)), stored.image()

    def draw(seed: int) -> Any:
        if not seed:
            return finished.images[0]
        return ((noise.images and again(seed)[1].images) or job.images(shake(z, seed)))[0]

    runs, passes = stored.record["runs"], stored.record["evaluations"]
    # Where the passes differ, as in a search that stops early, the stored figure is a batch's mean.
    outdated = not runs or (
        passes == noise.cost.evaluations and abs(finished.runs / runs - 1) > 0.05
    )
    found = {"image": repeats("image", image, draw, np.asarray(image).mean())}
    return found, finished.runs if outdated else None


def picks(samples: list[Stored], count: int) -> list[Stored]:
    """An edit may touch only odd prompts, so the longest and the most punctuated are among them."""
    sizes: list[Callable[[str], int]] = [
        len,
        lambda s: sum(not (c.isalnum() or c == " ") for c in s),
    ]
    odd = [max(samples, key=lambda s: size(s.record["prompt"])) for size in sizes if samples]
    return list({s.id: s for s in [*odd, *sorted(samples, key=lambda s: s.id)]}.values())[:count]


def judge_samples(arm: Arm, shop: Workshop, edition: str) -> Record:
    stored = arm.shelf.edition(edition)
    chosen = picks(
        [s for s in stored if s.record["provenance"]["dtype"] == arm.setup.dtype], SAMPLES
    )
    verdicts, costs, failures = [], [], []
    for sample in chosen:
        try:
            found, runs = remake(arm, shop, sample)
        except SETUP_ERRORS:
            raise
        except Exception as error:  # one bad sample is no reason to redo a row
            failures.append(reason_for(error))
            continue
        ((what, same),) = found.items()
        if same is False:
            return {"agrees": False, "reason": f"the {what} for {sample.prompt.text!r} now differs"}
        verdicts.append(same)
        costs += [runs] if runs else []
    if not any(verdicts):
        reason = (
            f"it failed ({failures[0]})" if failures else "rounding alone changes them too much"
        )
        return {
            "agrees": False,
            "reason": f"they could not be checked: {reason}",
            "passing": bool(failures),
        }
    reason = f"today's code repeats the {verdicts.count(True)} that were tried"
    return {"agrees": True, "reason": reason, "runs": mean(costs) if costs else None}


def judge_scores(arms: list[Arm], name: str, compute: Compute, count: int, edition: str) -> Record:
    """One verdict for all rows, or a gain could be the difference between two scorers."""
    for arm in arms:
        scores, shelf = arm.scores(name), arm.shelf
        samples = (s for each in list(shelf.samples.held) for s in shelf.edition(each))
        chosen = picks([s for s in samples if scores.read(edition, s.id)], count)
        try:
            rows, about = compute(arm, chosen)
        except SETUP_ERRORS:
            raise
        except Exception as error:
            reason = f"they could not be checked: it failed ({reason_for(error)})"
            return {"agrees": False, "reason": reason, "passing": True}
        for sample, row in zip(chosen, about["scale"] * rows, strict=True):
            old = scores.read(edition, sample.id)
            assert old
            was = old.scale * old.values
            reach = ALIKE["score"] * (np.linalg.norm(was) + 2)  # a difference may lie near zero
            if was.shape != row.shape or np.linalg.norm(was - row) > reach:
                return {
                    "agrees": False,
                    "reason": f"the one for {sample.prompt.text!r} now differs",
                }
    return {"agrees": True, "reason": "today's code repeats those that were tried"}


def settle(
    doubted: Sequence[tuple[Arm, Editions[Any]]],
    name: str | None,
    edition: str,
    judge: Callable[[], Record],
) -> list[Audit]:
    """One worker judges, and the others read its verdict."""

    def decide() -> None:
        if any(each.verdict(edition, again=True) is None for _, each in doubted):
            verdict = judge()
            for _, each in doubted:  # a failure may pass, so the next run judges again
                each.decide(edition, verdict, lasting=not verdict.get("passing"))

    store, lock = doubted[0][1].files, key_of(doubted[0][1].fields(edition))
    if store.is_read_only:
        decide()
    else:
        share(store, [(lock, decide)])
    verdicts = ((arm, each.verdict(edition) or {}) for arm, each in doubted)
    return [Audit(arm.model, arm.row, name, v["agrees"], v["reason"]) for arm, v in verdicts]


def audit_samples(arm: Arm, shop: Workshop) -> list[Audit]:
    samples, audits = arm.shelf.samples, []
    for edition in samples.doubts(sample.name for sample in arm.samples()):
        audits += settle(
            [(arm, samples)], None, edition, partial(judge_samples, arm, shop, edition)
        )
    return audits


def audit_scores(arms: list[Arm], name: str, compute: Compute, count: int = SCORES) -> list[Audit]:
    doubts: dict[str, list[Arm]] = {}
    for arm in arms:
        scores = arm.scores(name)
        ids = (s.id for _, s in arm.stored(hopeful=True) if s and arm.lacks(name, s, scores))
        for edition in scores.doubts(ids):
            doubts.setdefault(edition, []).append(arm)
    audits = []
    for edition, some in doubts.items():
        judge = partial(judge_scores, some, name, compute, count, edition)
        audits += settle([(arm, arm.scores(name)) for arm in some], name, edition, judge)
    return audits
