"""Reads format 1 where it lies. Nothing in it is moved, changed or deleted."""

import hashlib
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from safetensors import safe_open

from oracle_repro.engine.store.files import Files, Record, key_of
from oracle_repro.engine.store.samples import Stored, read_record
from oracle_repro.engine.store.scores import Scored

if TYPE_CHECKING:
    from torch import Tensor

EDITION = "format-1"
SHARED = ("model", "dtype", "num_inference_steps", "guidance_scale", "checkpoints")
LIBRARIES = ("torch", "diffusers", "transformers")


class Format1:
    def __init__(self, files: Files) -> None:
        self.files = files

    def path(self, kind: str, key: str, suffix: str = ".safetensors") -> Path:
        return self.files.root / kind / key[:2] / (key + suffix)

    def entry(self, path: Path) -> tuple[Record, "Tensor"] | None:
        """A latent or a score."""
        import torch

        with self.files.checking(path), safe_open(path, "pt") as file:
            about, tensor = file.metadata(), file.get_tensor("value")
            form = f"{about['record']} {tensor.dtype} {list(tensor.shape)}".encode()
            digest = hashlib.sha256(form + tensor.flatten().view(torch.uint8).numpy().tobytes())
            record = self.files.parse(about["record"])
            if digest.hexdigest() != about["sha256"] or key_of(record["key"]) != path.stem:
                raise ValueError("changed since it was written, or another entry's file")
            return record, tensor
        return None

    @cached_property
    def samples(self) -> list[Stored]:
        """With records as today's format has them. The images are not yet checked."""
        found = []
        for path in sorted((self.files.root / "latents").glob("*/[!.]*.safetensors")):
            if entry := self.entry(path):
                from oracle_repro.methods.registry import id_in_format_1

                old, key = entry[0], entry[0]["key"]
                method, is_sound = id_in_format_1(key)
                made_by = key_of([key["version"], *map(old["provenance"].get, LIBRARIES)])
                # The first release recomputed activations on this model alone, and did not say so.
                recomputed = "3.5" in key["model"] and "denoiser backward" in old["evaluations"]
                record = {"moved": bool(old["objective_gain"]), "recomputed": recomputed} | old
                record |= {name: key[name] for name in ("prompt", "spec", "seed", "settings")}
                record["key"] = {name: key[name] for name in SHARED} | {"method": method}
                record |= {"id": path.stem, "code": f"{EDITION}-{made_by[:8]}", "sound": is_sound}
                record |= {"runs": None, "total_seconds": None}
                found.append(Stored(self.path("images", path.stem, ".png"), record, path))
        return found

    def checked(self, sample: Stored) -> Stored | None:
        with self.files.checking(sample.path):
            if key_of(read_record(self.files, sample.path)["key"]) != sample.id:
                raise ValueError("another entry's file")
            return sample
        return None

    def of_row(self, fields: Record, settings: Record) -> list[Stored]:
        """Its keys spelled out every setting that there then was."""

        def has_settings(old: Record) -> bool:
            return old.items() <= settings.items() and fields["settings"].keys() <= old.keys()

        row = {name: value for name, value in fields.items() if name != "settings"}
        alike = (sample for sample in self.samples if sample.record["key"] == row)
        return [s for s in alike if s.record["sound"] and has_settings(s.record["settings"])]

    def score(self, fields: Record, sample: Stored) -> Scored | None:
        if "gauge" in fields:  # that was part of the latent's record
            value = sample.record.get(fields["gauge"])
            return None if value is None else Scored(np.array([value]), 1)
        entry = self.entry(self.path("scores", key_of({"image": sample.id} | fields)))
        return entry and Scored(entry[1].numpy(), entry[0]["scale"])
