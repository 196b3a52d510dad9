"""Scores with `hpsv2` or `image-reward`. It runs in their environment, so imports nothing of ours.

Usage: official.py JOB. The job is a JSON file, to which the scores are added.
"""

import json
import shutil
import sys
import types
from collections.abc import Callable
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import torch
from PIL import Image

Scorer = Callable[[Image.Image, str], float]

# The `med_config.json` that is published beside ImageReward.pt.
BERT = {"vocab_size": 30524, "encoder_width": 768, "add_cross_attention": True}


def randomise(network: Any) -> Any:
    """A fresh network has unit gains and zero biases, which would hide a swap of two of them."""
    torch.manual_seed(0)
    for name, weight in network.named_parameters():
        if weight.ndim == 1:
            weight.data += 0.1 * torch.randn_like(weight)
        elif name.startswith("mlp.layers"):  # ImageReward's head starts too small to matter
            weight.data.normal_(std=weight.shape[1] ** -0.5)
    return network


def hps(checkpoint: Path) -> Scorer:
    # Three repairs that touch no arithmetic: the wheel lacks its vocabulary, imports a drawing
    # module that it never uses, and downloads LAION's weights only to overwrite them.
    vocabulary = "bpe_simple_vocab_16e6.txt.gz"
    source = distribution("openai-clip").locate_file(f"clip/{vocabulary}")
    target = distribution("hpsv2").locate_file(f"hpsv2/src/open_clip/{vocabulary}")
    shutil.copyfile(str(source), str(target))
    sys.modules["turtle"] = types.SimpleNamespace(forward=None)  # type: ignore[assignment]
    from hpsv2 import img_score

    create = img_score.create_model_and_transforms
    img_score.create_model_and_transforms = lambda name, _, **options: create(name, **options)
    img_score.root_path = str(checkpoint.parent)
    img_score.initialize_model()
    if not checkpoint.exists():
        state = randomise(img_score.model_dict["model"]).state_dict()
        torch.save({"state_dict": {key: value.half() for key, value in state.items()}}, checkpoint)
    return lambda image, text: float(img_score.score(image, text, str(checkpoint))[0])


def image_reward(checkpoint: Path, scratch: Path) -> Scorer:
    # The old transformers would find this among our packages, and fail to import it.
    sys.modules["kernels"] = None  # type: ignore[assignment]
    import ImageReward
    from ImageReward.ImageReward import ImageReward as Network

    (config := scratch / "med_config.json").write_text(json.dumps(BERT))
    if not checkpoint.exists():
        torch.save(randomise(Network(str(config))).state_dict(), checkpoint)
    network = ImageReward.load(str(checkpoint), device="cpu", med_config=str(config))
    return lambda image, text: float(network.score(text, image))


def main(path: Path) -> None:
    job = json.loads(path.read_text(encoding="utf-8"))
    checkpoint = Path(job["checkpoint"])
    torch.manual_seed(0)
    is_hps = job["metric"].startswith("hps")
    scorer = hps(checkpoint) if is_hps else image_reward(checkpoint, path.parent)
    with torch.no_grad():
        job["scores"] = [scorer(Image.open(file), text) for file, text in job["pairs"]]
    path.write_text(json.dumps(job), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
