"""Finds pairs of Gaussian and Oracle images in a store, and what the store was made with."""

import base64
import io
from collections import Counter
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

from oracle_repro.engine.store import Store
from oracle_repro.engine.store.files import Record, key_of
from oracle_repro.engine.store.samples import Stored
from oracle_repro.fingerprint import fingerprint
from oracle_repro.paper.definitions import GAUSSIAN, ORACLE

THUMBNAIL = 192
SETUP = ("model", "dtype", "num_inference_steps", "guidance_scale")
AS_PUBLISHED = {"update": "geodesic", "weighting": "impact", "cfg_aware": True}
AS_PUBLISHED |= {"adaptive": False, "balanced": False}


@dataclass
class Contents:
    samples: int = 0
    origins: Counter[tuple[str, ...]] = field(default_factory=Counter)
    pairs: list[tuple[Stored, Stored]] = field(default_factory=list)  # in the order to show them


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
            # Of several, the paper's reading with the smallest turn, as §5.1's is.
            turn = [settings.get("reading") != "paper", settings.get("eta"), settings.get("steps")]
            rank: list[Any] = [standing(record, audits, code), *turn, -record["format"], sample.id]
            pair = key_of([*map(fields.get, SETUP), record["prompt"], record["seed"]])
            if rank[0] < 2 and (pair not in found or rank < found[pair][0]):
                found[pair] = rank, sample
    # Models take turns. Within one, a hash gives the order, so no score has chosen a pair.
    by_model: dict[str, list[tuple[Stored, Stored]]] = {}
    for pair in sorted(best[GAUSSIAN].keys() & best[ORACLE].keys()):
        plain, turned = best[GAUSSIAN][pair][1], best[ORACLE][pair][1]
        by_model.setdefault(turned.record["key"]["model"], []).append((plain, turned))
    contents.pairs = [pair for turn in zip_longest(*by_model.values()) for pair in turn if pair]
    return contents


def thumbnail(sample: Stored) -> str:
    is_small = max((image := sample.image()).size) <= THUMBNAIL
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    image.save(file := io.BytesIO(), "WEBP", lossless=is_small)
    return "data:image/webp;base64," + base64.b64encode(file.getvalue()).decode()


def card(store: Store, pair: tuple[Stored, Stored]) -> Record | None:
    if not all(map(store.is_whole, pair)):
        return None
    record, details = pair[1].record, pair[1].record["details"]
    fields: Record = record["key"] | record
    return fields | {
        "name": fields["model"].split("@")[0].split(" (")[0],
        "images": list(map(thumbnail, pair)),
        "tokens": list(zip(details["tokens"], details["token_weights"], strict=False)),
    }
