import pytest
import torch

from oracle_repro import FileUnavailableError, load_prompts, prepare_noise
from oracle_repro.methods.golden_noise.network import load_npnet
from oracle_repro.miniature.training.npnet import re_denoise
from tests.support.npnet import plain_forward, published_state


def test_the_published_layout_at_full_size_gives_the_specified_output(tmp_path):
    state = published_state()
    assert [len(state[part]) for part in ("unet_svd", "unet_embedding")] == [22, 177]
    torch.save(state, path := tmp_path / "sdxl.pth")
    assert round(path.stat().st_size / 1e6) == 122
    z, text = torch.randn(2, 4, 128, 128), torch.randn(2, 77, 2048)
    found = load_npnet(path)(z, text)
    torch.testing.assert_close(found[1], plain_forward(state, z[1], text[1]), atol=1e-3, rtol=0)


@pytest.mark.parametrize("fault", ["missing", "extra", "extra entry", "flat"])
def test_loading_is_strict(narrow_npnet, tmp_path, fault):
    state = torch.load(narrow_npnet)
    if fault == "missing":
        del state["unet_embedding"]["swin.norm.bias"]
    elif fault == "extra":
        state["unet_svd"]["attention.qkv.bias"] = torch.zeros(48)
    else:
        state = state["unet_svd"] if fault == "flat" else state | {"gamma": torch.ones(1)}
    torch.save(state, tmp_path / "a.pth")
    with pytest.raises(FileUnavailableError, match="not the expected checkpoint"):
        load_npnet(tmp_path / "a.pth")


def test_the_miniatures_network_comes_nearer_to_unseen_pairs_than_the_identity(mini):
    texts = [prompt.text for prompt in load_prompts("shapes-tuning")[:48]]
    noise = prepare_noise(mini, texts, "golden-noise", seed=0)
    target = re_denoise(mini, noise.initial, texts)
    ours, identity = ((z - target).square().mean().item() for z in (noise.latents, noise.initial))
    print(f"mean squared error {ours:.5f}, against {identity:.5f} for the identity")
    assert ours < 0.9 * identity
