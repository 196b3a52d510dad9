"""GenEval's detectors, colours and export."""

import json
from types import SimpleNamespace

import numpy as np
import open_clip
import pytest
import torch
from PIL import Image

from oracle_repro import DetectorWarning, InputError, load_metric, load_prompts
from oracle_repro.images import Detection
from oracle_repro.metrics import geneval_score
from oracle_repro.metrics.detectors import CLASSES, Instance, Mask2Former
from oracle_repro.metrics.geneval_export import export_geneval
from oracle_repro.prompts.prompt import Prompt
from tests.support.photos import assorted, photo


def ask(tag, *include):
    return Prompt(tag, {"tag": tag, "include": [{"count": 1} | wanted for wanted in include]})


def test_the_classes_and_colours_are_those_of_genevals_prompts(data):
    prompts = load_prompts(data / "geneval-prompts.jsonl")
    wanted = [w for prompt in prompts for w in prompt.spec["include"]]
    assert sorted({w["class"] for w in wanted}) == sorted(CLASSES)
    assert {w["color"] for w in wanted if "color" in w} == set(geneval_score.COLORS)


def test_a_mask_gives_its_box_and_its_score_in_the_images_own_pixels():
    def network(pixels):
        assert pixels.shape == (1, 3, 800, 1216)  # 1,200 wide, padded to a multiple of 32
        masks = torch.full((1, 3, 200, 304), -2.0)
        masks[0, :2, 50:100, 150:300] = 2
        probabilities = torch.full((1, 3, 81), 1e-9)
        probabilities[0, 0, [15, 16, 80]] = torch.tensor([0.5, 0.4, 0.1])  # two classes, one mask
        probabilities[0, 1, [0, 80]] = torch.tensor([0.1, 0.9])  # unlikely
        probabilities[0, 2, 0] = 1  # likely, but empty
        return SimpleNamespace(class_queries_logits=probabilities.log(), masks_queries_logits=masks)

    detector = Mask2Former(torch.device("cpu"), torch.float32)
    detector.network = network
    cat, dog = detector(Image.new("RGB", (300, 200)))
    assert (cat.detection.label, dog.detection.label) == ("cat", "dog")
    assert cat.detection.box == (150, 50, 300, 100)
    assert cat.detection.score == pytest.approx(0.5 / (1 + np.exp(-2)), rel=0.01)
    assert cat.mask.sum() == 150 * 50


def test_an_object_is_cut_out_onto_grey():
    mask = torch.zeros(8, 8, dtype=torch.bool)
    mask[2, 1] = mask[3, 3] = True
    instance = Instance(Detection("cat", 1, (1, 2, 4, 4)), mask)
    crop = np.array(geneval_score.cut_out(Image.new("RGB", (8, 8), "red"), instance))
    assert crop[..., 0].tolist() == [[255, 153, 153], [153, 153, 255]]


def test_colours_are_named_by_open_clips_zero_shot_classifier(scorers):
    namer = load_metric("geneval", device="cpu").name_color
    names = set()
    for label in CLASSES[:5]:
        templates = [t.format(color="{}", label=label) for t in geneval_score.TEMPLATES]
        weights = open_clip.build_zero_shot_classifier(
            namer.network, namer.tokenizer, geneval_score.COLORS, templates
        )
        best = (namer.embed_images(namer.stack(assorted())) @ weights).argmax(1)
        found = [namer(image, label) for image in assorted()]
        assert found == [geneval_score.COLORS[i] for i in best]
        names |= set(found)
    assert len(names) > 1


def test_mask2former_and_clip_feed_the_rules(scorers):
    mouse = {"class": "computer mouse"}
    prompts = [ask("single_object", mouse), ask("single_object", {"class": "cat"})]
    prompts += [ask("colors", mouse | {"color": color}) for color in geneval_score.COLORS]
    metric = load_metric("geneval", device="cpu")
    assert metric.needs(prompts[:2]) == ("mask2former",)
    found = metric.score([photo("chelsea")] * 12, prompts)
    assert found.per_image[:2] == [100, 0]
    assert sum(found.per_image[2:]) == 100  # it has exactly one colour
    assert found.value == pytest.approx((50 + 10) / 2)  # categories count alike
    assert "approximate" in found.label


@pytest.mark.hub
@pytest.mark.slow
def test_a_real_detector_on_real_photographs():
    cup, spoon, person = ({"class": name} for name in ("cup", "spoon", "person"))
    cases = [
        ("chelsea", ask("single_object", {"class": "cat"}), 1),
        ("chelsea", ask("single_object", {"class": "dog"}), 0),
        ("motorcycle", ask("single_object", {"class": "motorcycle"}), 1),
        ("astronaut", ask("counting", person), 1),
        ("astronaut", ask("counting", person | {"count": 2}), 0),
        ("coffee", ask("two_object", cup, spoon), 1),
        ("coffee", ask("position", cup, spoon | {"position": ["right of", 0]}), 1),
        ("coffee", ask("position", cup, spoon | {"position": ["left of", 0]}), 0),
    ]
    metric = load_metric("geneval-detr", device="cpu")
    detector, seen = metric.detector, {}

    def once(image):  # the photographs differ in size
        if image.size not in seen:
            seen[image.size] = detector(image)
        return seen[image.size]

    metric.detector = once
    names, prompts, expected = zip(*cases, strict=True)
    assert metric.score(map(photo, names), prompts).per_image == [100 * x for x in expected]
    with pytest.warns(DetectorWarning, match="only 0 of 1 images"):
        metric.score([Image.new("RGB", (64, 64))], prompts[:1])


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ("a cat", "cannot tell what 'a cat' asks for"),
        (ask("single_object", {"class": "ring"}), "does not know the class 'ring'"),
        (ask("colors", {"class": "cat", "color": "teal"}), "does not know the color 'teal'"),
    ],
)
def test_what_could_never_be_found_is_refused_and_not_scored_zero(prompt, message):
    with pytest.raises(InputError, match=message):
        load_metric("geneval").score([photo("chelsea")], [prompt])


def test_the_export_has_the_official_layout_or_is_absent(tmp_path):
    cat, dog = (ask("single_object", {"class": name}) for name in ("cat", "dog"))
    with pytest.raises(ValueError, match="zip"):
        export_geneval(assorted()[:3], [cat, cat, dog, dog], tmp_path / "out")
    assert not list(tmp_path.iterdir())

    export_geneval(assorted(), [cat, cat, dog, dog], out := tmp_path / "out")
    names = ("metadata.jsonl", "samples/0000.png", "samples/0001.png")
    files = sorted(p.relative_to(out).as_posix() for p in out.rglob("*.*"))
    assert files == [f"{folder}/{name}" for folder in ("00000", "00001") for name in names]
    assert json.loads((out / files[3]).read_text()) == dog.spec | {"prompt": dog.text}
    assert np.array_equal(Image.open(out / files[4]), assorted()[2])
    with pytest.raises(InputError, match="not an empty folder"):
        export_geneval(assorted()[:1], [cat], out)
