"""The scores of a user's folder, for a terminal or as JSON."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from oracle_repro.metrics.base import Score
from oracle_repro.metrics.registry import METRICS
from oracle_repro.models.traits import MINIATURE_NOTE
from oracle_repro.prompts.pairing import Pairing


def note_on(scores: Sequence[Score]) -> str | None:
    ours = (METRICS[score.metric] for score in scores if score.metric in METRICS)
    return MINIATURE_NOTE if any(metric.miniature for metric in ours) else None


def as_json(pairing: Pairing, scores: Sequence[Score]) -> dict[str, Any]:
    pairs = zip(pairing.files, pairing.prompts, strict=True)
    return {
        "note": note_on(scores),
        "pairing": pairing.rule,
        "images": [{"file": str(file), "prompt": prompt.text} for file, prompt in pairs],
        "scores": [{"value": score.value} | asdict(score) for score in scores],
    }


def as_terminal(pairing: Pairing, scores: Sequence[Score]) -> Group:
    grid = Table("Metric", "Value", "Scale", box=box.SIMPLE_HEAD, pad_edge=False)
    grid.columns[1].justify = "right"
    for score in scores:
        grid.add_row(score.label, f"{score.value:.3f}", score.unit)
    ends = dict.fromkeys([0, len(pairing.files) - 1])
    lines = [f"{len(pairing.files)} images, paired with prompts {pairing.rule}:"]
    lines += [f"  {str(pairing.files[i])!r}: {pairing.prompts[i].text!r}" for i in ends]
    return Group(*map(Text, lines), grid, Text(note_on(scores) or "--json names the checkpoints."))
