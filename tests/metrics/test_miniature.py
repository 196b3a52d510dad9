"""The metrics that need no download, and the interface that all metrics share."""

import colorsys
import random
import weakref

import numpy as np
import pytest
from PIL import Image

from oracle_repro import DetectorWarning, InputError, load_metric, load_prompts
from oracle_repro.metrics import base
from oracle_repro.miniature.language import OPENINGS, SHAPES, parse, random_request
from tests.support.photos import photo
from tests.support.scenes import true_scenes

PROMPTS = load_prompts("shapes")
TEXTS = [prompt.text for prompt in PROMPTS]


@pytest.mark.parametrize("name", ["judge", "mini-clip"])
def test_true_scenes_score_higher_with_their_own_prompts(name):
    metric, images = load_metric(name), true_scenes(TEXTS)
    own, others = metric.score(images, TEXTS), metric.score(images[::-1], TEXTS)
    assert own.value > 2 * others.value > 0
    assert own.per_image == metric.score(images, PROMPTS).per_image


def test_a_collapsed_set_is_less_diverse_and_further_from_the_truth():
    varied, collapsed = true_scenes(TEXTS), true_scenes(TEXTS[:1]) * len(TEXTS)
    vendi, frechet = load_metric("mini-vendi"), load_metric("mini-frechet")
    assert vendi.score(collapsed, TEXTS).value == pytest.approx(1, abs=1e-3)
    assert vendi.score(varied, TEXTS).value > len(SHAPES)
    assert frechet.score(collapsed, TEXTS).value > 5 * frechet.score(varied, TEXTS).value > 0


def test_every_request_is_read_back_from_its_text():
    rng = random.Random(0)
    for request in (random_request(rng) for _ in range(500)):
        assert parse(request.text(rng.choice(OPENINGS))) == request
    assert parse(" A red  Ring. ".strip()) == parse("a red ring")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "a cat",
        "a ring and a cat",
        "a cat and a ring",
        "a ring and a ring",
        "two rings and a cross",
    ],
)
def test_the_judge_refuses_what_it_cannot_read(text):
    with pytest.raises(InputError, match="cannot tell"):
        load_metric("judge").score(true_scenes(["a ring"]), [text])


def test_the_judge_says_when_it_sees_nothing():
    with pytest.warns(DetectorWarning, match="only 0 of 2"):
        load_metric("judge").score([photo("chelsea", (64, 64))] * 2, ["a ring"] * 2)
    with pytest.raises(InputError, match="64×64 images, not 451×300"):
        load_metric("judge").score([photo("chelsea")], ["a ring"])


def test_saturation_is_hsvs():
    image = photo("astronaut", (30, 30))
    expected = np.mean([colorsys.rgb_to_hsv(*p)[1] for p in np.array(image).reshape(-1, 3) / 255])
    plain = [Image.new("RGB", (4, 4), color) for color in ("black", "red")]
    found = load_metric("saturation").score([image, image.convert("L"), *plain], [""] * 4)
    assert found.per_image == pytest.approx([100 * expected, 0, 0, 100])


@pytest.mark.parametrize(("side", "most"), [(8, 16), (100, 2)])
def test_only_a_batch_or_two_of_images_is_held(monkeypatch, side, most):
    monkeypatch.setattr(base, "BATCH_PIXELS", 20_000)
    made, held = [], []

    def images():
        for _ in range(100):
            made.append(weakref.ref(image := Image.new("RGB", (side, side))))
            held.append(sum(reference() is not None for reference in made))
            yield image

    load_metric("saturation").score(images(), [""] * 100)
    assert most <= max(held) <= 2 * most


@pytest.mark.parametrize(
    ("images", "prompts", "message"),
    [
        (2, ["a"], "more images than the 1 prompts"),
        (1, ["a", "b"], "1 images for 2 prompts"),
        (1, "a", "a list with one prompt for each"),
        (1, [None], "must be a text"),
        (["cat.png"], ["a"], "must be a PIL image"),
    ],
)
def test_bad_arguments(images, prompts, message):
    images = true_scenes(["a ring"] * images) if isinstance(images, int) else images
    with pytest.raises(InputError, match=message):
        load_metric("saturation").score(images, prompts)
