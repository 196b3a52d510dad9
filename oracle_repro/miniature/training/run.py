"""Trains the networks in order and saves them as they are shipped."""

import logging
from dataclasses import replace
from pathlib import Path

from safetensors.torch import load_file, save_file

from oracle_repro.miniature.tokenizer import END, build_tokenizer
from oracle_repro.miniature.training import clip, hard, npnet, sd3, sdxl, t5, turbo, vae
from oracle_repro.miniature.training.loop import Recipe

log = logging.getLogger(__name__)


def halve_files(folder: Path) -> None:
    """Store the weights in float16. The configurations still ask for float32 when they load."""
    for path in folder.rglob("*.safetensors"):
        tensors = {name: tensor.half() for name, tensor in load_file(path).items()}
        save_file(tensors, path, metadata={"format": "pt"})


def train_all(out: Path, seed: int = 0, steps: int | None = None) -> Path:
    """Train into `out`, resuming from its checkpoints, and return the folder of weights.

    `steps` replaces every network's own number of steps, for a quick trial.
    """

    def stage(name: str, recipe: Recipe) -> tuple[Recipe, Path]:
        log.info("training the %s", name)
        recipe = replace(recipe, seed=seed, steps=steps or recipe.steps)
        return recipe, out / "checkpoints" / f"{name.lower()}.pt"

    autoencoder = vae.train(*stage("VAE", vae.RECIPE))
    model, narrow = clip.train(*stage("CLIP", clip.RECIPE))
    for network in (autoencoder, model, narrow):
        network.half().float()  # later networks learn from the rounded weights that are shipped
    pipe = sdxl.train(*stage("UNet", sdxl.RECIPE), autoencoder, model, narrow)

    pipe.unet.half().float()
    student = turbo.train(*stage("Turbo", turbo.RECIPE), pipe)
    sibling = hard.train(*stage("Hard", hard.RECIPE), pipe)
    golden = npnet.train(*stage("NPNet", npnet.RECIPE), pipe)
    encoder = t5.train(*stage("T5", t5.RECIPE)).half().float()
    flow = sd3.train(*stage("SD3", sd3.RECIPE), autoencoder, narrow, pipe.text_encoder_2, encoder)

    weights = out / "weights"
    student.save_pretrained(weights / "mini-turbo")
    flow.save_pretrained(weights / "mini-sd3")
    (weights / "mini-npnet").mkdir(exist_ok=True)
    save_file(golden.state_dict(), weights / "mini-npnet" / "model.safetensors")
    pipe.save_pretrained(weights / "mini-sdxl")
    sibling.save_pretrained(weights / "mini-sdxl-hard")
    model.save_pretrained(weights / "mini-clip")
    build_tokenizer(END).save_pretrained(weights / "mini-clip")
    narrow.save_pretrained(weights / "mini-clip" / "narrow")
    halve_files(weights)
    return weights
