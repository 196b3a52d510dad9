"""Every image of a table, with all that is recorded of it and the command that draws it again."""

import json
import shlex
from collections.abc import Iterator
from typing import Any

from oracle_repro.engine.experiment import NORM, SECONDS
from oracle_repro.engine.gathering import scored_samples
from oracle_repro.engine.plan import Arm
from oracle_repro.engine.store.scores import Scored
from oracle_repro.models.traits import MINIATURE_NOTE
from oracle_repro.output.data import Records, records_grid
from oracle_repro.output.pages import Page
from oracle_repro.output.wording import heading
from oracle_repro.paper.definitions import MINI
from oracle_repro.paper.results import TableResult
from oracle_repro.paper.selection import TablePlan

RECORDED = ("moved", NORM, SECONDS, "total_seconds", "runs", "recomputed", "peak_bytes")
# These are too long for a page, and are in JSON and CSV.
LONG = ["image", "settings", "command", "peak_bytes", "recomputed", "total_seconds", "batch_size"]
SETUP = ["num_inference_steps", "guidance_scale", "dtype", "id", "group"]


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


def sample_records(result: TableResult) -> Iterator[dict[str, Any]]:
    for arm in result.arms:
        names = {"model": arm.model, "prompts": arm.prompt_set, "method": arm.row}
        settings = json.dumps(arm.method.settings())
        for _, (prompt, seed, _), stored, scores in scored_samples(arm):
            origin, details = stored.record["provenance"], stored.record["details"]
            record = names | {"prompt": prompt.text, "seed": seed} | values_of(arm, scores)
            record |= {"image": str(stored.path)} | {name: stored.record[name] for name in RECORDED}
            record |= {
                k: v for k, v in details.items() if k not in record and not isinstance(v, list)
            }
            record |= {"id": prompt.id, "group": prompt.group} | dict(arm.setup)
            record |= {"dtype": origin["dtype"], "batch_size": int(origin["batch_size"])}
            yield record | {"settings": settings, "command": command(arm, record)}


def samples_page(plan: TablePlan, records: Records) -> Page:
    note = [MINIATURE_NOTE] if plan.scale == MINI else []
    page: Page = [heading(plan)]
    for where in dict.fromkeys((r["method"], r["model"], r["prompts"]) for r in records):
        own = [r for r in records if (r["method"], r["model"], r["prompts"]) == where]
        hidden = [*LONG, *SETUP, "method", "model", "prompts"]
        page.append(
            records_grid("Samples of {} on {} and {}".format(*where), own, hidden, labels=2)
        )
    return [*page, "JSON and CSV add each image's path, settings and `generate` command.", *note]
