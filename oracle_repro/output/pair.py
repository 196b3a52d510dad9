"""One prompt and one seed, drawn from Gaussian noise and from a method's noise."""

import json
import re
from dataclasses import asdict, dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

from PIL.Image import Image

from oracle_repro.engine.provenance import provenance
from oracle_repro.images import is_blanked
from oracle_repro.methods.base import Method
from oracle_repro.methods.gaussian import Gaussian
from oracle_repro.methods.job import Job
from oracle_repro.methods.prepare import finish, prepare
from oracle_repro.metrics.miniature import rights
from oracle_repro.output.picture import draw_comparison
from oracle_repro.plugins.naming import parse_call
from oracle_repro.precision import exactly


@dataclass(frozen=True)
class Pair:
    gaussian: Image
    optimised: Image
    record: dict[str, Any]  # all that is needed to make the two again, and what the method did


def draw_pair(job: Job, model: str, name: str, method: Method) -> Pair:
    """In the precision of a table, so that it can draw a table's image again."""
    with exactly(job.model.device):
        return pair_of(job, model, name, method)


def pair_of(job: Job, model: str, name: str, method: Method) -> Pair:
    other = replace(job, initial=job.initial.clone())  # a method may work in place
    noise = prepare(job, method)
    plain = finish(other, prepare(other, Gaussian()))
    finished = finish(job, noise, plain.run)
    images = [plain.images[0], finished.images[0]]
    record = {
        "prompt": job.texts[0],
        "model": model,
        "note": job.model.traits.note,
        "right": rights(images, job.texts[0]) if job.model.traits.miniature else None,
        "blanked": [
            x for x, image in zip(("gaussian", name), images, strict=True) if is_blanked(image)
        ],
        "method": name,
        "seed": job.seeds[0],
        "settings": noise.method.settings(),
        "sampling": noise.keywords,
        **noise.details[0],
        "objective_name": noise.method.traced,
        "objective": noise.traces[0],
        "optimised_metrics": noise.optimised,
        "cost": asdict(noise.cost) | {"runs": finished.runs, "total_seconds": finished.seconds},
        "provenance": provenance(job.model.pipe),
    }
    return Pair(images[0], images[1], record)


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


def save(pair: Pair, out: Path) -> Path:
    record = pair.record
    folder = new_folder(out, record["prompt"], record["seed"])
    pair.gaussian.save(folder / "gaussian.png")
    # A plug-in's name holds a path, and its last part could be that of another picture.
    name = re.sub(r".*:", "own-", parse_call(record["method"])[0])
    pair.optimised.save(folder / f"{name}.png")
    text = json.dumps(record, indent=1, ensure_ascii=False)
    (folder / "run.json").write_text(text + "\n", encoding="utf-8")
    draw_comparison(pair.gaussian, pair.optimised, record, folder / "comparison.png")
    return folder
