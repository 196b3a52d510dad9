"""Finds pairs of Gaussian and Oracle images in a store, and what the store was made with."""

import base64
import io
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from typing import Any

from oracle_repro.engine.store import Store
from oracle_repro.engine.store.files import Record, key_of
from oracle_repro.engine.store.samples import Stored
from oracle_repro.fingerprint import fingerprint
from oracle_repro.output.pages import figure
from oracle_repro.output.stored import IMAGE_SCORES
from oracle_repro.paper.names import GAUSSIAN, ORACLE

THUMBNAIL = 192
SETUP: tuple[str, ...] = ("model", "dtype", "num_inference_steps", "guidance_scale")
SETUP += ("height", "width", "negative_prompt")
AS_PUBLISHED = {"update": "geodesic", "weighting": "impact", "cfg_aware": True}
AS_PUBLISHED |= {"adaptive": False, "balanced": False}
NO_LEGEND: Record = {"labels": {}, "accuracies": []}  # without a run, no image has a score

Pair = tuple[Stored, Stored]  # from Gaussian noise, and from Oracle's
Scores = dict[str, dict[str, float]]  # by an image's id, and then by metric


@dataclass
class Contents:
    samples: int = 0
    origins: Counter[tuple[str, ...]] = field(default_factory=Counter)
    pairs: list[Pair] = field(default_factory=list)  # in the order to show them


def standing(record: Record, audits: list[Record], code: str) -> int:
    """0 if today's code made it or repeats it, 1 if that is not known, and 2 if it does not."""
    verdicts = [
        audit["agrees"]
        for audit in audits
        if audit["key"]["edition"] == record["code"]
        and record["key"].items() <= audit["key"]["subject"][-1].items()
    ]
    if not (all(verdicts) and record.get("sound", True)):
        return 2
    return 0 if verdicts or record["code"] == code else 1


def look_through(store: Store) -> Contents:
    contents, code = Contents(), fingerprint()
    audits = [audit for audit in store.notes("audits") if audit["key"]["code"] == code]
    best: dict[str, dict[str, tuple[Any, Stored]]] = {GAUSSIAN: {}, ORACLE: {}}
    for sample in store.everything():
        record, fields = sample.record, sample.record["key"]
        origin, settings = record["provenance"], record["settings"]
        names = ("oracle-repro", "torch", "diffusers", "transformers")
        versions = ", ".join(f"{name} {origin[name]}" for name in names)
        contents.samples += 1
        contents.origins[fields["model"], origin["hardware"], fields["dtype"], versions] += 1
        found = best.get(fields["method"])
        if found is not None and all(settings.get(k, v) == v for k, v in AS_PUBLISHED.items()):
            # Of several, the paper's reading at §5.1's settings, or else with the smallest turn.
            turn = [settings.get("reading") != "paper", bool(fields.get("settings"))]
            turn += [settings.get("eta"), settings.get("steps")]
            rank: list[Any] = [standing(record, audits, code), *turn, -record["format"], sample.id]
            pair = key_of([*map(fields.get, SETUP), record["prompt"], record["seed"]])
            if rank[0] < 2 and (pair not in found or rank < found[pair][0]):
                found[pair] = rank, sample
    # Models take turns. Within one, a hash gives the order, so no score has chosen a pair.
    by_model: dict[str, list[Pair]] = {}
    for pair in sorted(best[GAUSSIAN].keys() & best[ORACLE].keys()):
        plain, turned = best[GAUSSIAN][pair][1], best[ORACLE][pair][1]
        by_model.setdefault(turned.record["key"]["model"], []).append((plain, turned))
    contents.pairs = [pair for turn in zip_longest(*by_model.values()) for pair in turn if pair]
    return contents


def thumbnail(sample: Stored) -> str:
    is_small = max((image := sample.image()).size) <= THUMBNAIL
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    image.save(file := io.BytesIO(), "WEBP", lossless=is_small, method=0)
    return "data:image/webp;base64," + base64.b64encode(file.getvalue()).decode()


def image_scores(store: Store, runs: list[Record]) -> Scores:
    """Where two runs scored one image by one metric, the later run counts."""
    found: Scores = defaultdict(dict)
    for run in sorted(runs, key=lambda run: run["date"]):
        for name, own in (store.note(IMAGE_SCORES, run["key"]) or {}).get("scores", {}).items():
            found[name] |= own
    return found


def side(name: str, sample: Stored, scores: dict[str, float], legend: Record) -> Record:
    labels, accuracies = legend["labels"], legend["accuracies"]
    rights = [value > 0 for metric, value in scores.items() if metric in accuracies]
    others = (f"{labels[m]} {figure(x, '.2f')}" for m, x in scores.items() if m not in accuracies)
    right = rights[0] if rights else None
    return {"name": name, "image": thumbnail(sample), "right": right, "scores": list(others)}


def model_of(pair: Pair) -> str:
    return str(pair[1].record["key"]["model"].split("@")[0].split(" (")[0])


def cards(
    store: Store, pairs: Iterable[Pair], scores: Scores, legend: Record, most: int
) -> list[Record]:
    found = []
    for pair in islice((pair for pair in pairs if all(map(store.is_whole, pair))), most):
        record, details = pair[1].record, pair[1].record["details"]
        named = zip(("Gaussian", "Oracle"), pair, strict=True)
        own = {
            "name": model_of(pair),
            "sides": [side(name, sample, scores[sample.id], legend) for name, sample in named],
            "tokens": list(zip(details["tokens"], details["token_weights"], strict=False)),
        }
        found.append(record["key"] | record | own)
    return found


def extremes(pairs: list[Pair], scores: Scores, legend: Record) -> Iterator[tuple[str, list[Pair]]]:
    """For each model, its pairs by their gain in its first metric; the next metrics break ties."""
    ranked: dict[tuple[str, str], list[tuple[list[float], Pair]]] = defaultdict(list)
    for pair in pairs:
        plain, turned = (scores[sample.id] for sample in pair)
        if names := [m for m in turned if m in plain and legend["higher_is_better"][m]]:
            ranked[model_of(pair), names[0]].append(([turned[m] - plain[m] for m in names], pair))
    for (model, metric), own in ranked.items():
        own.sort(key=lambda each: each[0])
        helped = [pair for gains, pair in reversed(own) if gains[0] > 0]
        hurt = [pair for gains, pair in own if gains[0] < 0]
        for word, some in [("helped", helped), ("hurt", hurt)]:
            count = f"{len(some):,} of {len(own):,} pairs are {word}"
            yield f"Most {word} on {model}, by {legend['labels'][metric]} ({count})", some
