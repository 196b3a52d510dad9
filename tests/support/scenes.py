"""Images that show exactly what their prompts ask for."""

import random

from PIL import Image

from oracle_repro.miniature.language import parse
from oracle_repro.miniature.scenes import random_scene, render


def true_scenes(texts):
    rng = random.Random(0)
    return [Image.fromarray(render(random_scene(parse(text), rng))) for text in texts]
