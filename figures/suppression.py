"""Figure 6(b): one subject suppressing the other, and how often it does."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from figures.study import Study
from figures.style import BLUE, GREY, sheet, show_image
from oracle_repro.engine.statistics import estimate
from oracle_repro.engine.store.samples import Stored
from oracle_repro.fingerprint import fingerprint
from oracle_repro.metrics.accuracy import Accuracy
from oracle_repro.metrics.base import Metric
from oracle_repro.metrics.geneval import THRESHOLD
from oracle_repro.metrics.registry import load_metric
from oracle_repro.progress import quiet_libraries
from oracle_repro.prompts.registry import load_prompts

PROMPTS, SEEDS = 20, 6


def count_subjects(study: Study, samples: list[Stored], detector: Any) -> list[int]:
    """How many of its prompt's two subjects each stored image shows."""
    quiet_libraries()
    metric = load_metric(study.setup.detector, device=study.device)
    assert isinstance(metric, Accuracy)
    counts = []
    for sample in samples:
        spec = metric.spec(sample.prompt)
        seen = {d.label for d in metric.detect(sample.image(), spec) if d.score > THRESHOLD}
        counts.append(sum(wanted["class"] in seen for wanted in spec["include"]))
    return counts


def subjects_shown(study: Study, metric: Metric, samples: list[Stored]) -> list[int]:
    counts: list[int] = study.probe(
        count_subjects,
        samples=samples,
        detector=[*metric.checkpoints(), fingerprint(sources=metric.sources)],
    )
    return counts


def changes(before: list[int], after: list[int]) -> dict[str, Any]:
    """For each pair, whether Oracle took one of two subjects away, or brought a missing one."""
    a, b = np.array(before), np.array(after)
    return {
        "Loses one\nof the two": (a == 2) & (b == 1),
        "Restores a\nmissing one": (a == 1) & (b == 2),
    }


def measure(study: Study) -> dict[str, Any]:
    prompts = [p for p in load_prompts(study.setup.two_subjects) if p.category == "two_object"]
    prompts = prompts[:PROMPTS][: study.limit]
    result = study.run(prompts, metrics=[study.setup.detector], seeds=SEEDS)
    samples, metric = (
        [arm.stored() for arm in result.arms],
        result.plan.metric(study.setup.detector),
    )
    counts = [subjects_shown(study, metric, row) for row in samples]
    found = changes(*counts)
    rates = {
        name: estimate([100.0 * hit.reshape(SEEDS, -1).T], (0, 100)) for name, hit in found.items()
    }
    lost, restored = found.values()
    case = [row[lost.argmax()] for row in samples] if lost.any() else []
    caption = (
        f"{len(prompts)} two-subject prompts × {SEEDS} seeds; {study.settings}; 95% intervals. The "
        f"rule: {metric.name} finds both subjects with Gaussian noise, as it does in "
        f"{counts[0].count(2)} pairs, and one with Oracle. {lost.sum()} of {len(lost)} pairs meet "
        f"it, and {restored.sum()} its reverse. The first is shown, by seed and then by prompt."
    )
    return {
        "text": case[0].prompt.text if case else "No pair lost a subject.",
        "images": [sample.image() for sample in case],
        "rates": rates,
        "caption": study.caption(caption),
    }


def draw(data: dict[str, Any]) -> Figure:
    figure = sheet("Figure 6(b). One subject suppressing the other", data["caption"], (9, 4.2))
    *pictures, axes = figure.subplots(1, 3)
    for index, (panel, label) in enumerate(zip(pictures, ("Gaussian", "Oracle"), strict=True)):
        panel.set_title(label)
        if data["images"]:
            show_image(panel, data["images"][index])
            panel.set_xlabel(textwrap.fill(data["text"], 36))
        else:
            panel.set_axis_off()
            panel.text(0.5, 0.5, data["text"], ha="center")
    values = np.array([rate.value for rate in data["rates"].values()])
    reach = abs(np.array([rate.interval for rate in data["rates"].values()]).T - values)
    axes.bar(list(data["rates"]), values, 0.6, yerr=reach, color=[BLUE, GREY])
    axes.set(title="How often", xlabel="What Oracle does", ylabel="Per cent of pairs")
    return figure
