"""The judge accepts the scenes that were asked for and rejects the others."""

import random
from dataclasses import replace

import numpy as np
import pytest

from oracle_repro import load_prompts
from oracle_repro.metrics.geneval import is_correct
from oracle_repro.miniature.judge import detect
from oracle_repro.miniature.language import (
    COLORS,
    OPPOSITE,
    SHAPES,
    WORDS,
    Request,
    Subject,
    random_request,
)
from oracle_repro.miniature.scenes import SIZES, Figure, random_scene, render
from oracle_repro.prompts.spec import CATEGORIES


def near_misses(request):
    """Requests that differ in one respect, so that no scene of theirs satisfies this one."""
    first, *rest = request.subjects
    unused = next(shape for shape in SHAPES if all(shape != s.shape for s in request.subjects))
    changes = [replace(first, shape=unused), replace(first, count=first.count - 1)]
    if first.color:
        changes.append(replace(first, color=COLORS[COLORS.index(first.color) - 1]))
    if request.category == "counting" and first.count < 4:
        changes.append(replace(first, count=first.count + 1))
    for changed in changes:
        relation = request.relation if changed.count else None
        yield replace(request, subjects=(changed, *rest), relation=relation)
    if request.relation:
        yield replace(request, relation=OPPOSITE[request.relation])
    if request.category == "color_attr" and first.color != rest[0].color:
        swapped = (replace(first, color=rest[0].color), replace(rest[0], color=first.color))
        yield replace(request, subjects=swapped)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_judge_reads_shape_colour_and_box_even_off_the_lattice(shape):
    for color in COLORS:
        for size in SIZES:
            (found,) = detect(render([Figure(shape, color, 5, 30, size)]))
            assert (found.label, found.color) == (shape, color)
            assert found.box == pytest.approx((5, 30, 5 + size, 30 + size), abs=1)


def test_right_scenes_pass_and_near_misses_fail():
    rng = random.Random(0)
    for _ in range(150):
        request = random_request(rng)
        assert is_correct(request.spec(), detect(render(random_scene(request, rng))))
        for miss in near_misses(request):
            assert not is_correct(request.spec(), detect(render(random_scene(miss, rng)))), miss


@pytest.mark.parametrize(
    "figures",
    [
        [],
        [Figure("square", "red", 0, 0, 64)],
        [Figure("circle", "red", 8, 8, 6)],
        [Figure("square", "red", 0, 0, 16), Figure("square", "red", 8, 0, 16)],
        [Figure("circle", "red", 8, 8, 16), Figure("circle", "red", 16, 16, 16)],
    ],
    ids=["blank", "flooded", "speck", "oblong", "merged"],
)
def test_malformed_shapes_are_not_shapes(figures):
    assert detect(render(figures)) == []


def test_noise_grey_and_upside_down_triangles_are_not_shapes():
    assert detect(np.random.default_rng(0).integers(0, 256, (64, 64, 3))) == []
    assert detect(render([Figure("circle", "white", 8, 8, 16)]) // 2) == []
    assert detect(render([Figure("triangle", "red", 8, 8, 16)])[::-1]) == []


def test_a_request_in_words_and_as_metadata():
    request = Request("position", (Subject("ring", "red"), Subject("cross")), "left of")
    assert request.text() == "a photo of a red ring left of a cross"
    assert request.spec()["include"] == [
        {"class": "cross", "count": 1},
        {"class": "ring", "count": 1, "color": "red", "position": ["left of", 0]},
    ]
    assert Request("counting", (Subject("cross", count=3),)).text("") == "three crosses"


def what_is_asked(prompt):
    """The requirements, whatever their order and whichever object is the anchor."""
    include = prompt.spec["include"]
    sides = [None] * len(include)
    if "position" in include[-1]:
        sides = [OPPOSITE[include[1]["position"][0]], include[1]["position"][0]]
    pairs = zip(include, sides, strict=True)
    return frozenset((o["class"], o["count"], o.get("color"), side) for o, side in pairs)


def test_tuning_and_reporting_share_no_request_in_any_wording():
    report, tuning = load_prompts("shapes"), load_prompts("shapes-tuning")
    assert not set(map(what_is_asked, report)) & set(map(what_is_asked, tuning))
    for prompts in (report, tuning):
        assert tuple(prompt.category for prompt in prompts[:6]) == CATEGORIES
        assert len({prompt.text for prompt in prompts}) == len(prompts) > 100
        assert {word for prompt in prompts for word in prompt.text.split()} <= set(WORDS)
