"""One prompt and one seed, drawn from Gaussian noise and from a method's noise."""

import json
import re
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from typing import Any

from PIL.Image import Image

from oracle_repro.backbones.models import note_for
from oracle_repro.backbones.sampling import sample_images
from oracle_repro.baselines.prepare import prepare_noise
from oracle_repro.experiments.picture import draw_comparison
from oracle_repro.experiments.provenance import provenance


@dataclass(frozen=True)
class Comparison:
    gaussian: Image
    optimised: Image
    record: dict[str, Any]  # all that is needed to make the two again, and what the method did


def compare(
    pipe: Any, model: str, method: str, prompt: str, seed: int, **keywords: Any
) -> Comparison:
    noise = prepare_noise(pipe, [prompt], method, seed=seed, **keywords)
    (gaussian,) = sample_images(pipe, [prompt], [seed], noise.sampling)
    (optimised,) = noise.images or sample_images(
        pipe, [prompt], [seed], noise.sampling, noise.latents
    )
    record = {
        "prompt": prompt,
        "model": model,
        "note": note_for(pipe),
        "method": method,
        "seed": seed,
        "settings": noise.method.settings(),
        "sampling": noise.sampling,
        **noise.details[0],
        "objective_name": noise.method.objective,
        "objective": noise.traces[0],
        "optimised_metrics": noise.method.optimised(),
        "cost": asdict(noise.cost),
        "provenance": provenance(pipe),
    }
    return Comparison(gaussian, optimised, record)


def new_folder(out: Path, prompt: str, seed: int) -> Path:
    """A folder of its own for each run, so that no earlier picture is overwritten."""
    words = "-".join(re.findall(r"\w+", prompt.lower()))[:48].strip("-") or "prompt"
    for attempt in count(1):
        folder = out / (f"{words}-seed{seed}" + (f"-{attempt}" if attempt > 1 else ""))
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        break
    return folder


def save(comparison: Comparison, out: Path) -> Path:
    record = comparison.record
    folder = new_folder(out, record["prompt"], record["seed"])
    comparison.gaussian.save(folder / "gaussian.png")
    comparison.optimised.save(folder / f"{record['method']}.png")
    text = json.dumps(record, indent=1, ensure_ascii=False)
    (folder / "run.json").write_text(text + "\n", encoding="utf-8")
    draw_comparison(comparison.gaussian, comparison.optimised, record, folder / "comparison.png")
    return folder
