"""Finds pairs of Gaussian and Oracle images in a store, and what the store was made with."""

import base64
import io
from collections import Counter
from dataclasses import dataclass, field
from itertools import zip_longest

from oracle_repro.experiments.store import Record, Store, key_of

THUMBNAIL = 192
SAMPLE_FIELDS = ("model", "dtype", "num_inference_steps", "guidance_scale", "prompt", "seed")
ORACLE_AS_PUBLISHED = {"update": "geodesic", "weighting": "impact", "cfg_aware": True}


@dataclass
class Contents:
    latents: int = 0
    origins: Counter[tuple[str, ...]] = field(default_factory=Counter)
    pairs: list[tuple[str, str]] = field(default_factory=list)  # keys, in the order to show them


def look_through(store: Store) -> Contents:
    """Only keys are kept, so that a large store takes little memory."""
    contents, gaussian = Contents(), {}
    oracle: dict[str, tuple[tuple[bool, float, int], str, str]] = {}
    for key in store.keys("latents"):
        if (entry := store.read("latents", key)) is None:
            continue
        fields, origin = entry.record["key"], entry.record["provenance"]
        versions = ", ".join(
            f"{n} {origin[n]}" for n in ("oracle-repro", "torch", "diffusers", "transformers")
        )
        contents.latents += 1
        contents.origins[fields["model"], origin["hardware"], fields["dtype"], versions] += 1
        sample = key_of({name: fields[name] for name in SAMPLE_FIELDS})
        if not store.path("images", key).exists():
            continue
        if fields["method"] == "Gaussian":
            gaussian[sample] = key
        elif (
            fields["method"] == "Oracle"
            and ORACLE_AS_PUBLISHED.items() <= fields["settings"].items()
        ):
            # Of several, the paper's reading with the smallest turn, as §5.1's is.
            settings, name = fields["settings"], fields["model"]
            rank = (settings["reading"] != "paper", settings["eta"], settings["steps"])
            choice = (rank, key, name)
            oracle[sample] = min(oracle.get(sample, choice), choice)
    # Models take turns. Within one, a hash gives the order, so no score has chosen a pair.
    by_model: dict[str, list[tuple[str, str]]] = {}
    for sample in sorted(gaussian.keys() & oracle.keys()):
        _, key, model = oracle[sample]
        by_model.setdefault(model, []).append((gaussian[sample], key))
    contents.pairs = [pair for turn in zip_longest(*by_model.values()) for pair in turn if pair]
    return contents


def thumbnail(store: Store, key: str) -> str:
    image = store.image(key)
    is_small = max(image.size) <= THUMBNAIL
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    image.save(file := io.BytesIO(), "WEBP", lossless=is_small)
    return "data:image/webp;base64," + base64.b64encode(file.getvalue()).decode()


def card(store: Store, keys: tuple[str, str]) -> Record | None:
    entry = store.read("latents", keys[1])
    if entry is None or not all(store.has("images", key) for key in keys):
        return None
    fields, details = entry.record["key"], entry.record["details"]
    return dict(fields) | {
        "name": fields["model"].split("@")[0].split(" (")[0],
        "images": [thumbnail(store, key) for key in keys],
        "tokens": list(zip(details["tokens"], details["token_weights"], strict=False)),
    }
