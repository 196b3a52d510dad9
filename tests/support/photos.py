"""Real photographs, which scikit-image ships."""

from PIL import Image
from skimage import data


def photo(name, size=None):
    pixels = data.stereo_motorcycle()[0] if name == "motorcycle" else getattr(data, name)()
    image = Image.fromarray(pixels)
    return image.resize(size) if size else image


def assorted():
    """Wide, tall, square and small, with odd margins where a crop's rounding shows."""
    return [
        photo("chelsea", (303, 224)),
        photo("coffee", (250, 411)),
        photo("astronaut"),
        photo("rocket", (99, 64)),
    ]


TEXTS = [
    "a cat",
    "Wow!!!  A café’s “espresso” &amp; 猫 🙂\non a saucer",
    "an astronaut with a flag, " * 20,
    "",
]
