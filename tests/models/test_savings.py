"""Each saving spares what it claims to, changes no result, and leaves nothing behind."""

from functools import partial

import pytest
import torch
from torch._dynamo import graph_break
from torch._dynamo.utils import counters

from oracle_repro import Reading, UnsupportedPipelineError, oracle_noise
from oracle_repro.bench.counting import Tally
from oracle_repro.bench.plain import one_at_a_time
from oracle_repro.methods.oracle.objective import attend, guided_attention, guided_factors
from oracle_repro.methods.oracle.weighting import encoder_impact
from oracle_repro.models import compiling, view
from tests.support.measures import PROMPT, SMALL, step_error
from tests.support.pipelines import build, denoiser, text_of


@pytest.mark.parametrize("columns", [1, 20])  # fewer than a key is wide, and more
@pytest.mark.parametrize("branches", [1, 2])
def test_the_fused_form_is_eq_11(branches, columns):
    torch.manual_seed(0)
    queries, keys = torch.randn(3 * branches, 2, 5, 4), torch.randn(3 * branches, 2, 9, 4)
    values, logits = torch.randn(3, 6, columns), (queries @ keys.mT).chunk(branches)
    maps = guided_attention(logits[-1], logits[0] if branches == 2 else 0.0, 2.5)
    fused = attend(*guided_factors(queries, keys, 2.5, branches), values)
    torch.testing.assert_close(fused, maps[..., 3:] @ values[:, None])


@pytest.mark.parametrize("prompt", [PROMPT, "wow!!! a cat", "cat " * 90, ""])
@torch.no_grad()
def test_lesions_share_what_comes_before_them(narrow, prompt):
    for clip in text_of(narrow("sdxl", torch.float64)).encoders:
        tokens, rows = clip.tokens(prompt), []
        layer = next(m for name, m in clip.network.named_modules() if name.endswith("fc1"))
        with layer.register_forward_hook(partial(lambda rows, *io: rows.append(io[2]), rows)):
            scores = encoder_impact(clip, tokens, "cpu", Reading())
        torch.testing.assert_close(scores, one_at_a_time(clip, tokens, "cpu", Reading()))
        length = tokens.end + 1
        assert len(rows) == 1
        assert len(rows[0]) <= length * (length + 1) // 2


def test_sdxls_text_is_projected_once(narrow):
    def flop(steps):
        call = partial(oracle_noise, narrow("sdxl"), PROMPT, seed=0, steps=steps, **SMALL)
        return Tally().count(call).flop

    none, one, two = map(flop, range(3))
    # Keys and values of 4 layers of width 16 and 30 of width 32, and the last tap's keys.
    assert (one - none) - (two - one) == 2 * 77 * 24 * (2 * 4 * 16 + (2 * 30 + 1) * 32)


@pytest.mark.parametrize("reading", ["paper", "released"])
def test_sd3_recomputes_only_when_memory_is_short(narrow, reading, monkeypatch):
    def run(free):
        monkeypatch.setattr(view, "free_bytes", lambda device: free)
        with Tally() as tally:
            noise = oracle_noise(narrow("sd3.5-medium"), PROMPT, seed=0, reading=reading, **SMALL)
        return noise.latents, tally

    (roomy, kept), (tight, recomputed) = run(10**12), run(0)
    assert torch.equal(tight, roomy)
    assert recomputed.flop > 1.2 * kept.flop
    assert recomputed.peak < kept.peak / 2


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("name", ["sdxl", "sd3.5-medium"])
def test_no_attribute_is_left_changed(name, fails):
    def attributes():
        networks = (pipe.text_encoder, pipe.text_encoder_2, denoiser(pipe))
        names = ("forward", "gradient_checkpointing", "_gradient_checkpointing_func")
        return [
            vars(m).get(n, "absent") for each in networks for m in each.modules() for n in names
        ]

    pipe = build(name)
    first = next(m for n, m in denoiser(pipe).named_modules() if n.endswith("attn2.to_v"))
    first.forward = (lambda x: 1 / 0) if fails else first.forward  # as offloading replaces it
    before = attributes()
    if fails:
        with pytest.raises(ZeroDivisionError):
            oracle_noise(pipe, PROMPT, steps=1, **SMALL)
    else:
        oracle_noise(pipe, PROMPT, steps=1, **SMALL)
    assert attributes() == before


@pytest.mark.parametrize("reading", ["paper", "released"])
def test_offloading_has_evicted_every_text_encoder_when_the_denoiser_runs(reading):
    pipe, resident, beside = build("sd3.5-medium"), set(), []
    pipe.enable_model_cpu_offload(device="cpu")

    def enter(module, evicted, *_):  # what accelerate does where the device is not the CPU
        resident.discard(evicted and evicted.model)
        resident.add(module)
        beside.append(set(resident))

    for hook in pipe._all_hooks:
        hook.model.register_forward_pre_hook(
            partial(lambda evicted, module, _: enter(module, evicted), hook.hook.prev_module_hook)
        )
    oracle_noise(pipe, PROMPT, reading=reading, **SMALL)
    assert [each for each in beside if pipe.transformer in each] == [{pipe.transformer}] * 2


@pytest.fixture
def traced(monkeypatch):
    """Traces the graph as `compile=True` does, without the minutes that its kernels would take."""
    fast = partial(torch.compile, backend="eager", fullgraph=True, dynamic=False)
    monkeypatch.setattr(compiling, "compiled", fast)
    torch.compiler.reset()
    counters.clear()


@pytest.mark.parametrize("name", ["mini-sdxl", "mini-sd3"])
@pytest.mark.slow
def test_one_graph_serves_every_prompt_and_each_reading_has_its_own(minis, traced, name):
    for prompt, reading, graphs in [
        ("a red circle", "paper", 1),
        ("a ring and a blue square", "paper", 1),
        ("a red circle", "released", 2),
    ]:
        keywords = {"seed": 0, "steps": 2, "reading": reading}
        expected = oracle_noise(minis(name), prompt, **keywords)
        noise = oracle_noise(minis(name), prompt, compile=True, **keywords)
        assert step_error(noise.latents, expected.latents, expected.initial) < 1e-3
        assert counters["stats"]["unique_graphs"] == graphs


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        (lambda pipe: pipe.enable_model_cpu_offload(device="cpu"), "with offloading"),
        (lambda pipe: pipe.unet.enable_gradient_checkpointing(), "with checkpointing"),
        (lambda pipe: pipe.unet.register_forward_pre_hook(lambda *_: graph_break()), "leave out"),
    ],
)
def test_what_cannot_be_compiled_is_refused(traced, setup, message):
    setup(pipe := build("sdxl"))
    with pytest.raises(UnsupportedPipelineError, match=message):
        oracle_noise(pipe, PROMPT, compile=True, **SMALL)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("keywords", [{"steps": 4}, {"adaptive": True}])
def test_cuda_graphs_replay_with_each_calls_own_text(keywords):
    pipe = build("sdxl").to("cuda")
    for prompt in (PROMPT, "a dog"):
        expected = oracle_noise(pipe, prompt, seed=0, **SMALL | keywords)
        noise = oracle_noise(pipe, prompt, seed=0, compile=True, **SMALL | keywords)
        assert step_error(noise.latents, expected.latents, expected.initial) < 0.05
    assert counters["inductor"]["cudagraph_skips"] == 0
