"""A pass that is counted once must cost what counting every call would find."""

from functools import partial

import pytest
import torch

from oracle_repro import compare, load_method, load_pipeline, prepare_noise
from oracle_repro.models.operations import Operations
from oracle_repro.models.passes import PASSES
from tests.support.pipelines import build

TEXTS = ["a red circle and a blue square", "two crosses"]
QUICK = {"num_inference_steps": 4, "seed": 0}


def counts(pipe, method, monkeypatch, texts=TEXTS, **sampling):
    """Operations and calls seen: when first met, when remembered, and with nothing remembered."""
    calls, intercept, method = [], Operations.__torch_function__, load_method(method)

    def seen(*arguments, **keywords):
        calls.append(None)
        return intercept(*arguments, **keywords)

    def measure():
        calls.clear()
        return prepare_noise(pipe, texts, method, **QUICK | sampling).cost.operations, len(calls)

    PASSES.clear()
    with monkeypatch.context() as patch:
        patch.setattr(Operations, "__torch_function__", seen)
        found = [measure(), measure()]
        patch.setattr(Operations, "layout_of", lambda *_: None)
        return list(zip(*found, measure(), strict=True))


@pytest.mark.parametrize(
    ("method", "model", "dtype"),
    [
        ("oracle", "mini-sdxl", None),
        ("oracle(steps=3)", "mini-sdxl", "float16"),
        ("oracle(reading=released, steps=2)", "mini-sd3", None),
        ("oracle-adaptive", "mini-sdxl", None),
        ("oracle-balanced(steps=2)", "mini-sd3", None),
        ("initno(rounds=1, iterations=3, final_iterations=3)", "mini-sdxl", None),
        ("reno(iterations=3)", "mini-turbo", None),
        ("best-of-n(n=2)", "mini-sd3", None),
        ("redraw(drafts=2, draft_steps=2)", "mini-sdxl", None),
    ],
)
def test_a_method_costs_the_same_and_few_calls_are_seen(minis, monkeypatch, method, model, dtype):
    steps = {"num_inference_steps": 1} if model == "mini-turbo" else {}
    operations, (_, few, every) = counts(minis(model, dtype), method, monkeypatch, **steps)
    assert len(set(operations)) == 1
    assert few < every / 2


def test_a_gradient_may_come_to_some_outputs_and_come_twice(mini, monkeypatch):
    def partly(job):
        z = job.initial.clone().requires_grad_()
        for place in (2, 0, 1):
            value = job.attention(z)[place].square().sum()
            torch.autograd.grad(value, z, retain_graph=True)
        torch.autograd.grad(value, z)
        job.attention(z)  # and to none
        return z

    operations, (_, few, every) = counts(mini, partly, monkeypatch)
    assert (len(set(operations)), few < every / 3) == (1, True)


def skip_a_block(unet):
    block = unet.mid_block.attentions[0]
    block.forward = lambda x, *_, **__: (x,)
    return partial(delattr, block, "forward")


def drop_a_layer(unet):
    stack = unet.mid_block.attentions[0].transformer_blocks
    return partial(stack.append, stack.pop(len(stack) - 1))


def add_a_hook(unet):
    return unet.conv_in.register_forward_hook(lambda _, x, y: y + 0 * (y @ y.mT)).remove


def train_a_weight(unet):
    return partial(unet.conv_out.weight.requires_grad_(True).requires_grad_, False)


def patch_a_class(unet):
    kind, patch = type(unet.mid_block.attentions[0].transformer_blocks[0]), pytest.MonkeyPatch()
    patch.setattr(kind, "forward", lambda self, x, *_, **__: x)
    return patch.undo


def patch_a_kernel(unet):
    patch = pytest.MonkeyPatch()
    patch.setattr(torch.nn.functional, "scaled_dot_product_attention", lambda q, *_, **__: q)
    return patch.undo


def hook_every_module(unet):
    def hook(module, x, y):
        return y + 0 * (y @ y.mT) if module is unet.conv_in else None

    return torch.nn.modules.module.register_module_forward_hook(hook).remove


OF_THE_NETWORK = [skip_a_block, drop_a_layer, add_a_hook, train_a_weight]


@pytest.mark.parametrize(
    "change", [*OF_THE_NETWORK, patch_a_class, patch_a_kernel, hook_every_module]
)
def test_a_plug_in_may_change_the_network_between_two_passes(monkeypatch, change):
    def method(job, changes=True):
        z = job.initial.clone().requires_grad_()
        for is_changed in (False, changes, False):
            undo = change(job.model.denoiser) if is_changed else lambda: None
            torch.autograd.grad(job.predict(z).sum(), z)
            undo()
        return z

    pipe = load_pipeline("mini-sdxl", device="cpu")
    operations, _ = counts(pipe, method, monkeypatch)
    plain = prepare_noise(pipe, TEXTS, method, changes=False, **QUICK).cost.operations
    assert len({*operations}) == 1
    assert plain not in operations


def test_a_cache_that_skips_layers_is_counted_as_it_runs(monkeypatch):
    from diffusers.hooks import FirstBlockCacheConfig

    def draw(job):
        job.images(job.initial)
        return job.initial

    pipe = build("flux.1-dev", num_layers=2, num_single_layers=2)
    small = {"texts": TEXTS[:1], "height": 64, "width": 64}
    (whole, *_), _ = counts(pipe, draw, monkeypatch, **small)
    pipe.transformer.enable_cache(FirstBlockCacheConfig(threshold=1e9))
    operations, _ = counts(pipe, draw, monkeypatch, **small)
    assert min(operations) == max(operations) < whole


@pytest.mark.parametrize("part", ["in place", "wrapped", "a function"])
def test_a_compiled_pipeline_is_compiled_once_and_costs_the_same(tmp_path, part):
    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    def runs():
        given = {"limit": 2, "metrics": "saturation", "num_inference_steps": 3, "controls": False}
        result = compare(models=pipe, methods="oracle(steps=1)", store=tmp_path, **given)
        assert not result.lost
        return [cost["runs"] for cost in result.data["costs"]]

    pipe, graphs, options = load_pipeline("mini-sdxl", device="cpu"), [], {"fullgraph": True}
    eager, layer = runs(), pipe.unet.time_embedding
    torch.compiler.reset()
    if part == "in place":
        layer.compile(backend=backend, **options)
    elif part == "wrapped":
        pipe.unet.time_embedding = torch.compile(layer, backend=backend, **options)
    else:
        layer.forward = torch.compile(layer.forward, backend=backend, **options)
    tmp_path /= "compiled"
    assert (runs(), len(graphs)) == (eager, 1)
