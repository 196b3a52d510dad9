"""SigLIP and DINOv2 on their published weights, against transformers' own processing."""

import json
from contextlib import nullcontext

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from PIL import ImageFilter
from scipy import linalg

from figures.siglip import agreement, words
from oracle_repro import FileUnavailableError, OracleError, load_metric, load_prompts, prepare_noise
from oracle_repro.downloads.fetch import fetch_folder
from oracle_repro.downloads.sources import SOURCES
from oracle_repro.engine.check.captions import check_captions
from oracle_repro.metrics.pixels import to_tensor
from oracle_repro.metrics.random_weights import configuration, random_weights
from tests.support.commands import run
from tests.support.photos import TEXTS, assorted, photo
from tests.support.scenes import true_scenes

CAPTIONS = {
    "chelsea": "a cat",
    "coffee": "a cup of coffee",
    "astronaut": "an astronaut",
    "rocket": "a rocket on its launch pad",
    "motorcycle": "a motorcycle",
}


def published(name):
    """The whole repository's small files, as transformers reads them."""
    try:
        fetch_folder(name)
    except FileUnavailableError as error:
        pytest.skip(str(error))
    source = SOURCES[name]
    return snapshot_download(source.origin, revision=source.revision, allow_patterns="*.json")


@pytest.fixture(scope="module")
def siglip():
    published("siglip")
    return load_metric("siglip", device="cpu")


@pytest.mark.hub
@torch.no_grad()
@pytest.mark.slow
def test_siglip_gives_transformers_logits(siglip):
    texts = [*TEXTS[:3], "A 1/2 <b> T-shirt"]
    model = transformers.AutoModel.from_pretrained(folder := published("siglip"))
    processor = transformers.AutoProcessor.from_pretrained(folder, backend="pil")
    options = {"padding": "max_length", "truncation": True, "return_tensors": "pt"}
    logits = model(**processor(text=texts, images=assorted(), **options)).logits_per_image.diag()
    cosines = (logits - model.logit_bias) / model.logit_scale.exp()
    assert cosines.max() - cosines.min() > 0.05
    np.testing.assert_allclose(siglip.score(assorted(), texts).per_image, 100 * cosines, atol=1e-3)


@pytest.mark.hub
@torch.no_grad()
def test_siglip_matches_photographs_and_shapes_to_their_captions(siglip):
    shapes = ["a red circle", "a blue square", "a green triangle", "a white cross", "a yellow ring"]
    texts, images = [*CAPTIONS.values(), *shapes], [*map(photo, CAPTIONS), *true_scenes(shapes)]
    cosines = siglip.embed_images(siglip.stack(images)) @ siglip.embed_texts(texts).T
    assert cosines.argmax(dim=1).tolist() == list(range(10))


def with_colours_reversed(patch, siglip):
    preprocess = siglip.preprocess
    patch.setattr(siglip, "preprocess", lambda image: preprocess(image).flip(0))


def without_padding(patch, siglip):
    token_ids = siglip.token_ids
    patch.setattr(siglip, "token_ids", lambda texts: token_ids(texts)[:, :9])


def with_a_layer_transposed(patch, siglip):
    head = siglip.network.text_model.head
    patch.setitem(head._parameters, "weight", head.weight.T.clone())


@pytest.mark.hub
@pytest.mark.slow
@pytest.mark.parametrize(
    "sabotage", [None, with_colours_reversed, without_padding, with_a_layer_transposed]
)
def test_the_check_passes_siglip_only_when_it_is_whole(siglip, monkeypatch, sabotage):
    def embed_once(inputs):  # the nine images come with each caption
        if (key := inputs.sum().item()) not in seen:
            seen[key] = embed(inputs)
        return seen[key]

    seen, embed = {}, siglip.embed_images
    monkeypatch.setattr(siglip, "embed_images", embed_once)
    if sabotage:
        sabotage(monkeypatch, siglip)
    siglip.forget()
    with pytest.raises(OracleError, match="loaded wrongly") if sabotage else nullcontext():
        assert "72 of 72" in check_captions(siglip)
    siglip.forget()


@pytest.mark.hub
def test_siglips_reward_is_its_score_with_a_gradient(siglip):
    pixels = to_tensor(image := photo("chelsea"))[None].clamp(0.01, 0.99).requires_grad_()
    reward = siglip.reward(pixels, ["a cat"])
    assert reward.item() == pytest.approx(siglip.score([image], ["a cat"]).raw, abs=2e-3)
    (gradient,) = torch.autograd.grad(reward, pixels)
    step = 0.01 * gradient / gradient.norm()
    rise = siglip.reward(pixels + step, ["a cat"]) - siglip.reward(pixels - step, ["a cat"])
    assert rise.item() == pytest.approx(0.02 * gradient.norm().item(), rel=0.02)


@pytest.mark.hub
@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("best-of-n", {"n": 3, "scorer": "siglip"}),
        ("reno", {"iterations": 3, "rewards": {"siglip": 1}}),
    ],
)
@pytest.mark.slow
def test_siglip_serves_as_a_verifier(siglip, minis, method, settings):
    pipe, prompt = minis("mini-turbo"), "a red circle and a blue square"
    noise = prepare_noise(pipe, prompt, method=method, seed=0, **settings)
    (image,) = pipe(prompt, latents=noise.latents, **noise.sampling).images
    (trace,) = noise.traces
    assert siglip.score([image], [prompt]).value == pytest.approx(max(trace), abs=0.5)
    (plain,) = pipe(prompt, latents=noise.initial, **noise.sampling).images
    assert siglip.score([plain], [prompt]).value == pytest.approx(trace[0], abs=0.5)


@pytest.mark.hub
def test_eq_4_on_siglips_text_encoder(siglip):
    weighed = words.weigh(siglip, "A giraffe underneath the microwave.")
    assert list(dict(weighed)) == ["a", "giraffe", "underneath", "the", "microwave"]
    assert max(weighed, key=lambda pair: pair[1])[0] in ("giraffe", "microwave")


def test_the_studys_statistics():
    scores, right = np.array([[3.0, 2, 1], [1, 1, 5]]), np.array([[1.0, 0, 0], [1, 0, 0]])
    assert list(map(agreement.ranked_first, scores, right)) == [1, 0.25]
    # Of the first prompt's three pairs, two give its right image; one seed in three would.
    assert agreement.gain_of_two(scores, right)[:, 0] == pytest.approx(
        [2 / 3 - 1 / 3, 1 / 6 - 1 / 3]
    )
    assert words.words_of(["▁", "a", "▁gi", "raffe"]) == ["a", "a", "giraffe", "giraffe"]
    prompts = [
        [("a", 0.5), ("cat", 3.0)],
        [("the", 3.0), ("dog", 0.5), ("runs", 1.0)],
        [("x", 1.75)],
    ]
    assert [row[1].split()[0] for row in words.rows(prompts)] == [
        *("2", "1.88", "1.75", "+0.12"),
        *("50", "50", "50", "58"),
    ]


def dinov2_features(name, images):
    """transformers' model and processor, set as Stein et al. (2023) preprocess. Then the same with
    the position table that DINOv2's own code samples."""
    model = transformers.AutoModel.from_pretrained(folder := published(name))
    square = {"size": {"height": 224, "width": 224}, "do_center_crop": False}
    pixels = transformers.BitImageProcessorPil.from_pretrained(folder, **square)(
        images, return_tensors="pt"
    )
    plain, table = model(**pixels).pooler_output, model.embeddings.position_embeddings
    centres = 2 * (torch.arange(16) + 0.5) / 16.1 - 1
    grid = torch.stack(torch.meshgrid(centres, centres, indexing="xy"), dim=-1)[None]
    trained = table[:, 1:].view(1, 37, 37, -1).permute(0, 3, 1, 2)
    small = torch.nn.functional.grid_sample(trained, grid, "bicubic", "border", align_corners=False)
    table.data = torch.cat([table[:, :1], small.flatten(2).mT], dim=1)
    return plain.double().numpy(), model(**pixels).pooler_output.double().numpy()


@pytest.mark.hub
@pytest.mark.parametrize(("source", "ending"), [("dinov2-small", "-small"), ("dinov2-large", "")])
@torch.no_grad()
def test_dinov2_has_transformers_features(source, ending, request):
    if not ending and not request.config.option.full_size:
        pytest.skip("pass --full-size to download DINOv2 large (1.2 GB)")
    plain, expected = dinov2_features(source, assorted())
    with torch.inference_mode():  # as a caller may be when the network first loads
        metric = load_metric(f"vendi-dinov2{ending}", device="cpu")
        found = metric.measure(assorted(), TEXTS)
    np.testing.assert_allclose(found, expected, atol=2e-3)
    assert (np.linalg.norm(found - plain, axis=1) < 0.03 * np.linalg.norm(plain, axis=1)).all()
    unit = expected / np.linalg.norm(expected, axis=1, keepdims=True)
    shares = np.linalg.eigvalsh(unit @ unit.T / 4)
    vendi = np.exp(-np.sum(shares * np.log(shares)))
    assert metric.score(assorted(), TEXTS).value == pytest.approx(vendi, rel=1e-5)


@pytest.mark.hub
@torch.no_grad()
def test_the_distance_on_dinov2_sees_blur_in_photographs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sets = {"real": [photo(name, (224, 224)) for name in CAPTIONS]}
    sets |= {
        f"blur{r}": [x.filter(ImageFilter.GaussianBlur(r)) for x in sets["real"]] for r in (1, 6)
    }
    _, features = dinov2_features("dinov2-small", sets["real"] + sets["blur6"])
    for name, images in sets.items():
        (tmp_path / name).mkdir()
        for image, text in zip(images, CAPTIONS.values(), strict=True):
            image.save(f"{name}/{text}.png")
    (tmp_path / "p.txt").write_text("\n".join(CAPTIONS.values()))
    options = ["--prompts=p.txt", "--metric=fd-dinov2-small", "--reference=real", "--json"]
    same, slight, strong = (
        x["value"] for x in json.loads(run("score", *sets, *options).stdout)["cells"]
    )
    assert same < 1e-6 < slight < strong / 3
    a, b = features[:5], features[5:]
    shared = np.sqrt(np.sort(linalg.eigvals(np.cov(a.T) @ np.cov(b.T)).real)[-4:]).sum()
    spreads = a.var(axis=0, ddof=1).sum() + b.var(axis=0, ddof=1).sum()
    expected = np.sum((a.mean(axis=0) - b.mean(axis=0)) ** 2) + spreads - 2 * shared
    assert strong == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("source", "model", "size"),
    [
        ("siglip", "SiglipModel", 812_672_320),
        ("dinov2-large", "Dinov2Model", 1_217_522_888),
        ("dinov2-small", "Dinov2Model", 88_249_960),
    ],
)
def test_the_random_networks_have_the_published_files_sizes(source, model, size):
    with torch.device("meta"):
        state = getattr(transformers, model)(configuration(source)).state_dict()
    assert 0 < size - sum(x.nbytes for x in state.values()) < 60_000  # the file's header


@pytest.mark.parametrize("name", ["siglip", "vendi-dinov2-small"])
@pytest.mark.slow
def test_they_run_without_any_file(name, monkeypatch):
    monkeypatch.delattr("oracle_repro.metrics.checkpoints.fetch_folder")
    with random_weights(torch.device("cpu")):
        rows = load_metric(name, device="cpu").measure(assorted()[:2], load_prompts("shapes")[:2])
    assert not np.allclose(*rows)
