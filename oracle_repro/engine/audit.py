"""Finds out whether today's code repeats what other code stored, by making a few samples again.

No tolerance suits every method, precision and device, since a loop can amplify rounding. So where
a sample differs, it is made three more times from noise that is shaken by about as much as
rounding. The stored one must be no further from today's than twice as far as those are.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cache, partial
from statistics import mean
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from oracle_repro.engine.crew.desk import Desk
from oracle_repro.engine.gathering import is_widened
from oracle_repro.engine.order import Order, Sample
from oracle_repro.engine.plan import Arm
from oracle_repro.engine.reasons import SETUP_ERRORS, reason_for
from oracle_repro.engine.store.files import Record, key_of
from oracle_repro.engine.store.samples import Stored
from oracle_repro.engine.workers import share
from oracle_repro.engine.workshop import root_mean_square
from oracle_repro.fingerprint import ONCE
from oracle_repro.methods.job import Job
from oracle_repro.metrics.base import Rows

SAMPLES, SCORES = 4, 32  # that are made again, of each row
SHAKE = 1e-5  # of each entry: a hundred roundings in float32, and enough to tip some in float16
ALIKE = {"noise": 1e-5, "image": 1e-3, "score": 1e-4}  # relative distances that need no more ado

Compute = Callable[[Arm, list[Stored]], tuple[Rows, Record]]  # raw scores, and what to say of them
Judge = Callable[[str], Record]  # from an edition to the verdict on it


@dataclass(frozen=True)
class Audit:
    model: str
    method: str
    metric: str | None  # None where it was of the samples themselves
    agrees: bool
    reason: str
    is_routine: bool = False  # as a plug-in's is, on every run

    def __str__(self) -> str:
        what = f"{self.metric} scores" if self.metric else "images"
        fate = "are reused" if self.agrees else "stay in the store, but are made again"
        who = "An earlier run" if self.is_routine else "Other code"
        about = f"{who} stored the {what} of {self.method} on {self.model}."
        hint = " If you changed nothing, the result may depend on its batch or on chance." * (
            self.is_routine and not self.agrees
        )
        return f"{about} They {fate}, as {self.reason}.{hint}"


def shake(z: Tensor, seed: int) -> Tensor:
    if not seed:
        return z
    size = max(SHAKE, torch.finfo(z.dtype).eps / 2)  # or rounding would undo it
    factors = 1 + size * torch.randn(z.shape, generator=torch.Generator().manual_seed(seed))
    return (z * factors.to(z.device)).to(z.dtype)


@dataclass(frozen=True)
class Shaken(Job):
    by: int = 0

    @classmethod
    def of(cls, by: int, job: Job) -> "Shaken":
        own = {field.name: getattr(job, field.name) for field in fields(Job)}
        return replace(cls(**own, by=by), initial=shake(job.initial, by))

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


def remake(
    desk: Desk, order: Order, sample: Sample, z: Tensor, image: Image
) -> tuple[str, bool | None, Record]:
    """The last part that was compared, whether it repeats, and what the sample costs today."""
    shop = desk.shop(order)
    again = cache(lambda seed: shop.noise(order, [sample], partial(Shaken.of, seed)))
    job, noise = again(0)
    if not (same := repeats("noise", z, lambda seed: again(seed)[1].latents, noise.initial)):
        return "noise", same, {}
    # From the stored noise, so that the sampler is judged apart from the method.
    finished = shop.finish(job, replace(noise, latents=z))

    def draw(seed: int) -> Any:
        if not seed:
            return finished.images[0]
        return (
            (noise.images and again(seed)[1].images) or job.images(job.as_noise(shake(z, seed)))
        )[0]

    cost = {"runs": finished.runs, "evaluations": noise.cost.evaluations}
    return "image", repeats("image", image, draw, np.asarray(image).mean()), cost


def judge_sample(arm: Arm, stored: Stored) -> tuple[str, bool | None, Record]:
    sample, z = Sample(stored.prompt, stored.record["seed"], ""), stored.noise()[None]
    if changed := stored.record.get("changed"):  # a key does not show that a default has changed
        return f"setting {changed[0]}", False, {}
    if not math.isclose(root_mean_square(z), stored.record["norm"], rel_tol=1e-9):
        return "norm", False, {}
    what, same, cost = arm.plan.crew.call(remake, arm.order, sample, z, stored.image())
    return what, same, cost | {"was": stored.record}


def todays_cost(stored: list[Stored], costs: list[Record]) -> Record:
    """`runs` where none was stored, or a `factor` where the stored ones are over 5% out."""
    now = mean(cost["runs"] for cost in costs)
    if not all(before := [cost["was"]["runs"] for cost in costs]):
        return {"runs": now}

    def is_steady(passes: list[Record]) -> bool:
        return all(x == passes[0] and all(n % 1 == 0 for n in x.values()) for x in passes)

    # A stored figure is a batch's mean, which says little of one sample if a search can stop early.
    alone = all(cost["was"]["provenance"]["batch_size"] == "1" for cost in costs)
    both = [s.record for s in stored], costs
    is_like = alone or all(is_steady([each["evaluations"] for each in side]) for side in both)
    return {"factor": now / mean(before)} if is_like and abs(now / mean(before) - 1) > 0.05 else {}


def punctuation(text: str) -> int:
    return sum(not (character.isalnum() or character == " ") for character in text)


def picks(samples: list[Stored], count: int) -> list[Stored]:
    """An edit may touch only odd prompts, so the longest and the most punctuated are among them."""
    odd = [max(samples, key=lambda s: by(s.prompt.text)) for by in (len, punctuation) if samples]
    others = sorted(samples, key=lambda s: (not s.record["moved"], s.id))  # moved ones show more
    return list({s.id: s for s in [*odd, *others]}.values())[:count]


def refusal(reason: str, lasting: bool = True) -> Record:
    """A failure may pass, so a refusal that rests on one does not last beyond this run."""
    return {"agrees": False, "reason": reason, "lasting": lasting}


def judge_samples(arm: Arm, edition: str) -> Record:
    stored = [sample for sample in arm.shelf.edition(edition) if not is_widened(arm, sample)]
    costs, unclear = [], refusal("rounding alone changes them too much to tell")
    for sample in picks(stored, SAMPLES):
        try:
            what, same, cost = judge_sample(arm, sample)
        except SETUP_ERRORS:
            raise
        except Exception as error:  # one bad sample is no reason to redo a row
            unclear = refusal(f"the audit failed ({reason_for(error)})", lasting=False)
            continue
        if same is False:
            return refusal(f"the {what} for {sample.prompt.text!r} now differs")
        costs += [cost] if same else []
    agreement = {"agrees": True, "reason": f"today's code repeats {len(costs)} of them"}
    return agreement | todays_cost(stored, costs) if costs else unclear


def judge_scores(arms: list[Arm], name: str, compute: Compute, count: int, edition: str) -> Record:
    """One verdict for all rows, or a gain could be the difference between two scorers."""
    for arm in arms:
        old = partial(arm.scores(name).read, edition)
        samples = (s for each in list(arm.shelf.samples.held) for s in arm.shelf.edition(each))
        chosen = picks([sample for sample in samples if old(sample.id)], count)
        try:
            rows, about = compute(arm, chosen)
        except SETUP_ERRORS:
            raise
        except Exception as error:
            return refusal(f"the audit failed ({reason_for(error)})", lasting=False)
        stored = [score.scale * score.values for sample in chosen if (score := old(sample.id))]
        for sample, was, now in zip(chosen, stored, about["scale"] * rows, strict=True):
            reach = ALIKE["score"] * (np.linalg.norm(was) + 2)  # a score may lie near zero
            if was.shape != now.shape or np.linalg.norm(was - now) > reach:
                return refusal(f"the one for {sample.prompt.text!r} now differs")
    return {"agrees": True, "reason": "today's code repeats those that were tried"}


def settle(arms: list[Arm], name: str | None, edition: str, judge: Judge) -> list[Audit]:
    """One worker judges, and the others read its verdict."""
    doubted = [arm.scores(name) if name else arm.shelf.samples for arm in arms]

    def decide() -> None:
        if any(each.verdict(edition, again=True) is None for each in doubted):
            verdict = judge(edition)
            for each in doubted:
                each.decide(edition, verdict)

    if (store := arms[0].plan.store).is_read_only:
        decide()
    else:
        share(store, [(key_of(doubted[0].fields(edition)), decide)])
    verdicts = zip(arms, (each.verdict(edition) or {} for each in doubted), strict=True)
    routine = doubted[0].code.startswith(ONCE)
    return [Audit(x.model, x.row, name, v["agrees"], v["reason"], routine) for x, v in verdicts]


def audit_samples(arm: Arm) -> list[Audit]:
    editions = arm.shelf.samples.doubts(sample.name for sample in arm.samples())
    return [x for e in editions for x in settle([arm], None, e, partial(judge_samples, arm))]


def audit_scores(arms: list[Arm], name: str, compute: Compute, count: int = SCORES) -> list[Audit]:
    doubts: dict[str, list[Arm]] = {}
    for arm in arms:
        unscored = arm.unscored(name, arm.stored(hopeful=True))
        for edition in arm.scores(name).doubts(sample.id for sample in unscored):
            doubts.setdefault(edition, []).append(arm)
    audits = []
    for edition, some in doubts.items():
        audits += settle(some, name, edition, partial(judge_scores, some, name, compute, count))
    return audits
