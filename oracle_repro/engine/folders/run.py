"""Scores folders with one metric in memory at a time, after finding every fault of the input."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from PIL.Image import Image

from oracle_repro.devices import free_memory
from oracle_repro.engine.folders.cells import FolderCell, make_cells, sizes_match
from oracle_repro.engine.folders.measuring import Measuring
from oracle_repro.engine.work import Work
from oracle_repro.errors import InputError
from oracle_repro.images import check_images, has_alpha
from oracle_repro.metrics.base import Score
from oracle_repro.metrics.frechet import Frechet
from oracle_repro.metrics.registry import METRICS, load_metric
from oracle_repro.prompts.pairing.listing import some
from oracle_repro.prompts.pairing.rules import NO_RULE, Pairing


@dataclass
class Comparison:
    pairings: list[Pairing]  # the differences are from the first
    scores: dict[Path, list[Score]]
    cells: list[FolderCell] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    transparent: int = 0  # images with an alpha channel
    made: int = 0  # the scores that the cache lacked


def check_alike(pairings: list[Pairing]) -> None:
    if len({each.folder.resolve() for each in pairings}) < len(pairings):
        raise InputError("A folder is given twice; name each one once.")
    first, *others = ({prompt.meaning for prompt in each.prompts} for each in pairings)
    for pairing, own in zip(pairings[1:], others, strict=True):
        if pairing.rule != NO_RULE and (texts := sorted({text for text, _ in first ^ own})):
            raise InputError(
                f"{pairings[0].folder} and {pairing.folder} can be compared only on the same "
                f"prompts, and these are not the same in both: {some(texts, 3)}."
            )


def check_input(measurings: list[Measuring], work: Work) -> None:
    """Every fault is found before the first network loads, and the input's before a download."""
    lacking = [measuring.lacking() for measuring in measurings]
    sizes = check_images(
        list(dict.fromkeys(item.file for items in lacking for item in items)), measurings[0].decoded
    )
    for measuring, items in zip(measurings, lacking, strict=True):
        own = {sizes[item.file] for item in items}
        for pairing in measuring.pairings:
            measuring.metric.check(measuring.metric.readable(pairing.prompts), own)
    for measuring, items in zip(measurings, lacking, strict=True):
        if items or not measuring.has_summaries():
            work.will_load()
            measuring.metric.prepare([item.prompt for item in items])


def add_results(result: Comparison, measuring: Measuring) -> None:
    metric, first = measuring.metric, result.pairings[0]
    for pairing in result.pairings:
        rows = measuring.rows(measuring.items[pairing.folder])
        raw = None if metric.per_image else float(measuring.jackknifed(pairing.folder)[0])
        score = metric.conclude(rows, pairing.prompts, measuring.scale, raw)
        result.scores[pairing.folder].append(score)
        if not (metric.per_image or sizes_match(measuring, pairing.folder, first.folder)):
            result.left_out.append(
                f"{metric.label} moves with the number of images, so it has no difference between "
                f"{pairing.folder} and {first.folder}, whose prompts have different numbers."
            )
    result.cells += make_cells(measuring)
    result.left_out += filter(None, [metric.omission(first.prompts)])


def score_folders(
    pairings: list[Pairing],
    names: Sequence[str],
    reference: Path | None,
    device: str | None,
    work: Work,
) -> Comparison:
    check_alike(pairings)
    decoded: dict[Path, Image] = {}
    measurings = [
        Measuring(load_metric(n, device=device), pairings, decoded) for n in dict.fromkeys(names)
    ]
    if len({each.metric.name for each in measurings}) < len(measurings):
        raise InputError("Two metrics have the same name; give each its own.")
    distances = [each.metric for each in measurings if isinstance(each.metric, Frechet)]
    if reference and not distances:
        known = (name for name, kind in METRICS.items() if issubclass(kind, Frechet))
        raise InputError(f"--reference is for a Fréchet distance: --metric {', '.join(known)}.")
    while distances:
        distances.pop().reference_folder = reference
    check_input(measurings, work)

    result = Comparison(pairings, {each.folder: [] for each in pairings})
    result.transparent = sum(has_alpha(file) for each in pairings for file in each.files)
    while measurings:
        measuring = measurings.pop(0)
        measuring.cache.catch_up()  # an earlier metric may have left the same features
        made = measuring.fill(work.progress)
        add_results(result, measuring)
        result.made += made
        is_large = measuring.metric.may_be_large()
        del measuring  # so that its network is freed before the next one loads
        if made and measurings and is_large:
            free_memory()
    return result
