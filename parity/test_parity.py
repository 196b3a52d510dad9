"""From the same PIL image and text to the final score, ours is within 10⁻⁴ of theirs."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from oracle_repro import FileUnavailableError, load_metric
from oracle_repro.downloads.fetch import fetch
from tests.support.photos import TEXTS, assorted, photo
from tests.support.scorers import path_of, repin

TOLERANCE = 1e-4
IMAGES = [*assorted(), photo("astronaut", (1024, 1024)), photo("camera", (224, 224))]
PROMPTS = [
    *TEXTS,
    "A storefront with 'Text to Image' written on it.",
    "[ENC] <start_of_text> [SEP]",
]


@pytest.mark.parametrize("name", ["hpsv2", "hpsv2.1", "imagereward"])
def test_parity(official_python, tmp_path, monkeypatch, capsys, name):
    metric = load_metric(name, device="cpu")
    source = metric.sources[0]
    try:
        checkpoint, weights = fetch(source), "the published checkpoint"
    except FileUnavailableError as error:
        if error.__cause__ is None:  # it was served, and is not the pinned file
            raise
        checkpoint, weights = path_of(tmp_path, source), "random weights in the official layout"
        checkpoint.parent.mkdir()  # the official package writes the file

    files = [str(tmp_path / f"{number}.png") for number in range(len(IMAGES))]
    for image, file in zip(IMAGES, files, strict=True):
        image.save(file)
    pairs = list(zip(files, PROMPTS, strict=True))
    job = tmp_path / "job.json"
    job.write_text(json.dumps({"metric": name, "checkpoint": str(checkpoint), "pairs": pairs}))
    official_python(Path(__file__).with_name("official.py"), job)
    theirs = np.array(json.loads(job.read_text())["scores"])

    is_ours = checkpoint.is_relative_to(tmp_path)
    if is_ours:
        repin(monkeypatch, tmp_path, source)
    score = metric.score(map(Image.open, files), PROMPTS)
    ours = np.divide(score.per_image, score.scale)
    if is_ours:
        checkpoint.unlink()  # 2 GB
    with capsys.disabled():
        print(
            f"\n{name} on {weights}: {len(ours)} scores from {theirs.min():.4f} to "
            f"{theirs.max():.4f}, largest difference {abs(ours - theirs).max():.1e}"
        )
    assert np.ptp(theirs) > 100 * TOLERANCE  # or agreeing would show nothing
    np.testing.assert_allclose(ours, theirs, atol=TOLERANCE, rtol=0)
