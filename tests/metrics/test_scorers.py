"""Each real scorer against its library's own recipe, on a file in the published layout."""

import warnings

import numpy as np
import open_clip
import pytest
import torch
import transformers
from safetensors.torch import load_file
from torchvision.transforms import functional

from oracle_repro import InputError, load_metric
from oracle_repro.metrics import image_reward
from oracle_repro.metrics.pixels import to_tensor
from tests.support.photos import TEXTS, assorted
from tests.support.scorers import image_reward_state, narrow_config, path_of

REWARDS = ["hpsv2", "hpsv2.1", "imagereward", "pickscore", "aesthetics", "clip", "clip-h"]


def score(name):
    return load_metric(name, device="cpu").score(assorted(), TEXTS)


def raw(score):
    return np.divide(score.per_image, score.scale)


def assert_scores(found, expected):
    expected = np.asarray(expected, dtype=float).ravel()
    assert np.ptp(expected) > 1e-3
    np.testing.assert_allclose(raw(found), expected, atol=2e-6, rtol=1e-5)


def open_clip_embeddings(architecture, state, transform):
    model = open_clip.CLIP(**narrow_config(architecture)).eval().requires_grad_(False)
    model.load_state_dict(state)
    images = model.encode_image(torch.stack([transform(i) for i in assorted()]), normalize=True)
    return images, model.encode_text(open_clip.get_tokenizer(architecture)(TEXTS), normalize=True)


def test_clip_score_and_aesthetics_follow_open_clip(scorers):
    transform = open_clip.image_transform(224, is_train=False)
    state = load_file(path_of(scorers, "clip-l"))
    images, texts = open_clip_embeddings("ViT-L-14-quickgelu", state, transform)
    assert_scores(clip := score("clip"), (images * texts).sum(1))
    assert (clip.scale, clip.value) == (250, pytest.approx(np.mean(clip.per_image)))

    head = torch.load(path_of(scorers, "aesthetics"))
    for index in (0, 2, 4, 6, 7):
        images = images @ head[f"layers.{index}.weight"].T + head[f"layers.{index}.bias"]
    assert_scores(score("aesthetics"), images)


@pytest.mark.parametrize(("name", "source"), [("hpsv2", "hps-v2.0"), ("hpsv2.1", "hps-v2.1")])
def test_hps_resizes_the_tensor_and_pads_with_black(scorers, name, source):
    def transform(image):
        size = [round(224 * side / max(image.size)) for side in image.size[::-1]]
        small = functional.resize(to_tensor(image), size, functional.InterpolationMode.BICUBIC)
        statistics = open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD
        return functional.normalize(functional.center_crop(small, 224), *statistics)

    state = torch.load(path_of(scorers, source))["state_dict"]
    images, texts = open_clip_embeddings("ViT-H-14", state, transform)
    assert_scores(score(name), (images * texts).sum(1))


@pytest.mark.parametrize("name", ["pickscore", "clip-h"])
@torch.no_grad()
def test_pickscore_follows_transformers_own_processor(scorers, name):
    model = transformers.CLIPModel.from_pretrained(scorers / name)
    tokenizer = transformers.CLIPTokenizer.from_pretrained(scorers / "clip-vocabulary")
    assert tokenizer("a cat").input_ids == [49406, 320, 2368, 49407]
    inputs = tokenizer(TEXTS, padding=True, truncation=True, max_length=77, return_tensors="pt")
    pixels = transformers.CLIPImageProcessorPil()(assorted(), return_tensors="pt")
    logits = model(**inputs, **pixels).logits_per_image.diag()
    assert_scores(found := score(name), logits / model.logit_scale.exp())
    assert found.scale == pytest.approx(np.exp(4.6))


def test_the_true_sizes_are_those_of_the_published_files():
    with torch.device("meta"):
        state = image_reward_state(image_reward.VISION, image_reward.TEXT)
        image_reward.build().load_state_dict(image_reward.translate(state), assign=True)
        hps = open_clip.CLIP(**open_clip.get_model_config("ViT-H-14")).state_dict()
    # The files' sizes in bytes, less what the archives spend on names and headers.
    assert 0 < 1_786_880_927 - sum(x.nbytes for x in state.values()) < 400_000
    assert 0 < 1_972_484_501 - sum(2 * x.numel() for x in hps.values()) < 400_000


def test_image_reward_reads_the_first_33_tokens_in_both_directions(scorers):
    texts = ["a " * 32 + "b", "a " * 32 + "b c", "a " * 32 + "c"]
    whole, longer, other = load_metric("imagereward").score(assorted()[:1] * 3, texts).per_image
    assert longer == pytest.approx(whole, abs=1e-6)
    assert abs(other - whole) > 1e-4


@pytest.mark.parametrize("name", [*REWARDS, "mini-clip"])
def test_a_reward_is_the_score_with_a_gradient(scorers, name):
    with torch.inference_mode():  # as a caller may be when the network first loads
        metric = load_metric(name, device="cpu", dtype="float64")
        scores = raw(metric.score(assorted(), TEXTS))
    for image, text, expected in zip(assorted(), TEXTS, scores, strict=True):
        assert metric.score([image], [text]).raw == pytest.approx(expected, abs=1e-7)  # any batch
    image, text = assorted()[2], TEXTS[2]
    pixels = to_tensor(image)[None].double().requires_grad_()
    reward = metric.reward(pixels, [text])
    assert reward.item() == pytest.approx(scores[2], abs=0.01)  # Pillow rounds to bytes
    (gradient,) = torch.autograd.grad(reward, pixels)
    step = 1e-4 * gradient / gradient.norm()
    rise = metric.reward(pixels + step, [text]) - metric.reward(pixels - step, [text])
    assert rise.item() == pytest.approx(2e-4 * gradient.norm().item(), rel=1e-3)


@pytest.mark.parametrize(
    ("pixels", "texts", "message"),
    [
        (torch.full((1, 3, 8, 8), 255.0), ["a"], "from 255 to 255, but must lie between 0 and 1"),
        (torch.linspace(-1, 1, 192).view(1, 3, 8, 8), ["a"], "from -1 to 1"),
        (torch.ones(1, 3, 8, 8, dtype=torch.uint8), ["a"], "tensor of floats"),
        (torch.ones(1, 8, 8, 3), ["a"], "batch, 3, height, width"),
        (torch.ones(2, 3, 8, 8), ["a"], "one text for each of the 2"),
    ],
)
def test_a_reward_refuses_what_it_would_misread(pixels, texts, message):
    with pytest.raises(InputError, match=message):
        load_metric("mini-clip").reward(pixels, texts)


def test_vendi_is_vendi_scores_own(scorers, monkeypatch):
    from torchvision.models import Inception3
    from vendi_score import image_utils, vendi

    def inception(pretrained, **options):
        model = Inception3(**options | {"init_weights": False})
        model.load_state_dict(torch.load(path_of(scorers, "inception-imagenet")))
        return model

    monkeypatch.setattr(image_utils, "inception_v3", inception)
    features = image_utils.get_inception_embeddings(assorted()).astype(float)
    metric = load_metric("vendi", device="cpu")
    np.testing.assert_allclose(metric.measure(assorted(), TEXTS), features, rtol=1e-3, atol=1e-3)
    found = metric.score(assorted(), TEXTS)
    assert found.value == pytest.approx(vendi.score_dual(features), rel=1e-5)
    assert found.value > 1.001
    assert found.per_image is None


def test_fid_has_clean_fids_features(scorers, monkeypatch):
    from cleanfid import features, inception_pytorch, resize

    state = torch.load(path_of(scorers, "inception-fid"))
    monkeypatch.setattr(inception_pytorch, "load_state_dict_from_url", lambda *_, **__: state)
    with warnings.catch_warnings(action="ignore"):  # its resizer would silence them for good
        extract = features.build_feature_extractor("legacy_pytorch", "cpu", use_dataparallel=False)
        resizer = resize.build_resizer("legacy_pytorch")
        inputs = torch.tensor(np.stack([resizer(np.array(image)) for image in assorted()]))
    expected = extract(inputs.permute(0, 3, 1, 2)).numpy()
    found = load_metric("fid", device="cpu").measure(assorted(), TEXTS)
    assert found.shape == (4, 2048)
    np.testing.assert_allclose(found, expected, atol=1e-4 * expected.max())
