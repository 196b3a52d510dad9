"""What a plan would make, download and take. It writes and downloads nothing."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from oracle_repro.downloads.sources import SOURCES
from oracle_repro.engine.audit import SAMPLES
from oracle_repro.engine.names import SECONDS
from oracle_repro.engine.plan import Arm, Plan
from oracle_repro.engine.supplies import supplies_for
from oracle_repro.engine.survey import Gaps
from oracle_repro.models.catalogue import CARDS
from oracle_repro.prompts.prompt import Prompt
from oracle_repro.prompts.registry import PROMPT_SETS

SCORE_BYTES = 2000  # a score takes far less, and the features of Vendi or FID take 11,000


@dataclass(frozen=True)
class Pending:
    model: str
    prompts: str
    method: str
    images_to_make: int
    images_stored: int
    scores_to_make: int
    seconds: float
    images_to_audit: int  # other code stored the row, so these are made again to check it


@dataclass(frozen=True)
class Forecast:
    plan: Plan
    rows: list[Pending]  # one for each arm of the plan
    downloads: dict[str, int]  # megabytes, by name

    @property
    def seconds(self) -> float:
        return sum(row.seconds for row in self.rows)

    @property
    def answer_seconds(self) -> float:
        """Until the rows that come first are printed."""
        pairs = zip(self.plan.arms, self.rows, strict=True)
        return sum(row.seconds for arm, row in pairs if arm.comes_first)

    @property
    def store_bytes(self) -> int:
        pairs = zip(self.plan.arms, self.rows, strict=True)
        images = sum(row.images_to_make * x.listing.sample_bytes * area(x) for x, row in pairs)
        return round(images) + SCORE_BYTES * sum(row.scores_to_make for row in self.rows)

    @property
    def untimed(self) -> list[str]:
        """The models for which the catalogue has no seconds."""
        arms = self.plan.arms
        return list(dict.fromkeys(arm.model for arm in arms if not arm.listing.pass_seconds))

    @property
    def machine(self) -> str:
        """That the catalogue's seconds are for."""
        is_miniature = all(arm.traits.miniature for arm in self.plan.arms)
        return "two CPU cores" if is_miniature else f"one {card_for(self.plan)}"


def card_for(plan: Plan) -> str:
    """The smallest that holds each of the plan's models."""
    cards = (plan.experiment.listing(model).card for model in plan.experiment.models)
    return max(cards, key=list(CARDS).index)


def area(arm: Arm) -> float:
    """Of its images, as a multiple of the model's own."""
    side = arm.listing.side
    return (arm.setup.height or side) * (arm.setup.width or side) / side**2


def blanks(name: str) -> list[Prompt]:
    """Stand-ins for prompts that are not here. A published set still has a known size."""
    size = PROMPT_SETS[name].size if name in PROMPT_SETS else 2
    spec = {"tag": "colors", "include": [{"class": "cat", "count": 1, "color": "red"}]}
    has_records = name == "geneval" or name not in PROMPT_SETS
    return [Prompt(f"a red cat, {number}", spec if has_records else None) for number in range(size)]


class PromptsAhead:
    """Reads prompts for a dry run, which downloads none."""

    def __init__(self, read: Callable[..., list[Prompt]]) -> None:
        self.read, self.absent = read, list[str]()

    def __call__(self, name: Any, *options: Any) -> list[Prompt]:
        if name not in PROMPT_SETS or PROMPT_SETS[name].is_here():
            return self.read(name, *options)
        self.absent.append(PROMPT_SETS[name].source)
        return blanks(name)

    def added_to(self, ahead: Forecast) -> Forecast:
        files = {source: SOURCES[source].megabytes for source in self.absent}
        return replace(ahead, downloads=files | ahead.downloads)


def passes(arm: Arm) -> tuple[float, float]:
    """Of the denoiser, for one sample's noise and for its image."""
    setup, scale = arm.setup, arm.setup.guidance_scale
    if arm.traits.embeds_guidance:
        scale = setup.true_cfg_scale if setup.negative_prompt is not None else None
    branches, steps = 1 + ((scale or 0) > 1), setup.num_inference_steps or 1
    return arm.method.passes(steps, branches), steps * branches


def pending(gaps: Gaps) -> Pending:
    """Timed by counts of the denoiser's passes, or for the noise by the arm's stored times."""
    arm, images = gaps.arm, gaps.images
    speed = 1 if arm.traits.miniature else CARDS[card_for(arm.plan)] / CARDS["RTX 4090"]
    noise, image = (arm.listing.pass_seconds * area(arm) / speed * n for n in passes(arm))
    if runs := arm.plan.experiment.rows[arm.row].unfitted:
        images, noise = arm.size, max(0, runs - 1) * image
    elif times := [stored.record[SECONDS] for stored in arm.stored(hopeful=True)]:
        noise = sum(times) / len(times)
    scores, audited = sum(gaps.scores[n] for n in arm.metrics), SAMPLES * gaps.audits[None]
    seconds = (images + audited) * (noise + image)
    return Pending(*arm.name, images, arm.size - images, scores, seconds, audited)


def forecast(plan: Plan, all_gaps: list[Gaps]) -> Forecast:
    supplies = supplies_for(all_gaps).items()
    downloads = {name: supply.megabytes for name, supply in supplies if not supply.is_here}
    return Forecast(plan, list(map(pending, all_gaps)), downloads)
