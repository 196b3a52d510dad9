"""The models that have a name here."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oracle_repro.miniature import WEIGHTS

MINIATURE_NOTE = "This is a miniature model: it says nothing final about the paper's models."


@dataclass(frozen=True)
class Model:
    source: str  # a hub id or a folder
    revision: str | None = None
    has_fp16_files: bool = False  # half the download, for those who run in float16
    needs_float32: bool = False  # by default, on a GPU too


MODELS = {
    "sdxl": Model(
        "stabilityai/stable-diffusion-xl-base-1.0",
        revision="462165984030d82259a11f4367a4eed129e94a7b",
        has_fp16_files=True,
    ),
    "sdxl-turbo": Model(
        "stabilityai/sdxl-turbo",
        revision="71153311d3dbb46851df1931d3ca6e939de83304",
        has_fp16_files=True,
    ),
    "sd3.5-medium": Model(
        "stabilityai/stable-diffusion-3.5-medium",
        revision="b940f670f0eda2d07fbb75229e779da1ad11eb80",
    ),
    "mini-sdxl": Model(str(WEIGHTS / "mini-sdxl"), needs_float32=True),
}


def note_for(pipe: Any) -> str | None:
    """The label on a pipeline's results. A miniature's tokenizer marks it, wherever it is kept."""
    return MINIATURE_NOTE if "known_words" in pipe.tokenizer.init_kwargs else None


def find_model(name: str) -> Model:
    """A named model, by its name or its source. Anything else is a hub id or a folder."""
    by_source = {model.source: model for model in MODELS.values()}
    return (by_source | MODELS).get(
        name, Model(str(Path(name).expanduser()) if name.startswith("~/") else name)
    )
