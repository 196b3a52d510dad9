"""Every image, with all that is recorded of it. A table adds the command that draws it again."""

import json
import shlex
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from oracle_repro.engine.gathering import angle_of, scored_samples
from oracle_repro.engine.names import ANGLE, NORM, SECONDS
from oracle_repro.engine.plan import Arm
from oracle_repro.engine.store.scores import Scored
from oracle_repro.output.data import Records, records_grid
from oracle_repro.output.pages import Page
from oracle_repro.paper.results import TableResult

RECORDED = ("moved", NORM, SECONDS, "total_seconds", "runs", "recomputed", "peak_bytes")
# These are too long for a page, and are in JSON and CSV.
LONG = ["image", "settings", "command", "peak_bytes", "recomputed", "total_seconds", "batch_size"]
SETUP = ["num_inference_steps", "guidance_scale", "dtype", "id", "group"]
PLACE = ["method", "model", "prompts", "label", "budget", "sweep", "control", "category"]


def values_of(arm: Arm, scores: dict[str, Scored]) -> dict[str, float]:
    """On the scale of the table's own columns. A metric of the set has no value for one image."""
    kinds, scales = arm.plan.experiment.metric_classes, arm.plan.experiment.scales
    return {
        name: scales.get(name, score.scale) * float(score.values[0])
        for name, score in scores.items()
        if name not in kinds or kinds[name].per_image
    }


def command(arm: Arm, record: dict[str, Any]) -> str:
    row, setup = arm.plan.experiment.rows[arm.row], arm.setup
    words = ["oracle-repro", "generate", "--model", arm.model, "--method", row.method]
    for name, value in (row.fitted.get(arm.model, {}) | row.settings).items():
        words += ["--set", f"{name}={json.dumps(value)}"]
    words += ["--num-inference-steps", setup.num_inference_steps]
    words += ["--guidance-scale", setup.guidance_scale, "--dtype", record["dtype"]]
    return shlex.join(map(str, [*words, "--seed", record["seed"], "--", record["prompt"]]))


def sample_records(arm: Arm) -> Iterator[dict[str, Any]]:
    names = {"model": arm.model, "prompts": arm.prompt_set, "method": arm.row}
    settings = json.dumps(arm.method.settings())
    for _, (prompt, seed, _), stored, scores in scored_samples(arm):
        origin, details = stored.record["provenance"], stored.record["details"]
        record = names | {"prompt": prompt.text, "seed": seed} | values_of(arm, scores)
        record |= {"image": str(stored.path)} | {name: stored.record[name] for name in RECORDED}
        if arm.plan.experiment.shows_angle:
            record |= {ANGLE: angle_of(stored), "category": prompt.category or None}
        record |= {k: v for k, v in details.items() if k not in record and not isinstance(v, list)}
        record |= {"id": prompt.id, "group": prompt.group} | arm.setup.given()
        record |= {"dtype": origin["dtype"], "batch_size": int(origin["batch_size"])}
        yield record | {"settings": settings}


def table_samples(result: TableResult) -> Records:
    pairs = ((arm, record) for arm in result.arms for record in sample_records(arm))
    return [record | {"command": command(arm, record)} for arm, record in pairs]


def samples_page(heading: str, records: Records, note: str | None) -> Page:
    def place(record: dict[str, Any]) -> tuple[str, str, str]:
        return record.get("label", record["method"]), record["model"], record["prompts"]

    page: Page = [heading]
    for where, own in groupby(records, key=place):
        title = "Samples of {} on {} and {}".format(*where)
        page.append(records_grid(title, list(own), [*LONG, *SETUP, *PLACE], labels=2))
    return [
        *page,
        "JSON and CSV add each image's path, its settings and more.",
        *filter(None, [note]),
    ]
