"""The searches and Noise Level Guidance, each against its description written plainly."""

import numpy as np
import pytest
import torch

from oracle_repro import UnsupportedPipelineError, load_metric, prepare_noise
from oracle_repro.methods.calls import make_job

TEXTS, SEEDS = ["a red circle and a blue square", "three rings"], [3, 4]
STEPS = {"num_inference_steps": 8}
SEARCHES = [
    "seed-pruning",
    "cfg-rejection",
    "attention-selection(candidates=6)",
    "zero-order(rounds=1)",
]


def alone(pipe, sample, number, steps, look):
    """What `look` sees of one seed, before each of the pipeline's own first steps."""
    job = make_job(pipe, TEXTS[sample], SEEDS[sample], **STEPS)
    trajectory, seen = job.trajectory(job.other_noise(number)), []
    for _ in range(steps + 1):
        seen.append(look(trajectory))
        trajectory.step()
    return seen


@pytest.mark.parametrize("method", SEARCHES)
@pytest.mark.parametrize("model", ["mini-turbo", "mini-sd3"])  # Turbo's sampler adds noise
@pytest.mark.slow
def test_the_pipeline_redraws_the_image_from_the_noise(minis, model, method):
    asked = {"num_inference_steps": 4, "guidance_scale": 2, "negative_prompt": "a cross"}
    noise = prepare_noise(pipe := minis(model), TEXTS, method, seed=SEEDS, **asked)
    again = pipe(TEXTS, latents=noise.latents, **noise.sampling).images
    assert any(noise.moved)
    assert np.abs(np.array(again, int) - np.array(noise.images)).max() <= 2


def test_seed_pruning_halves_its_seeds_at_a_quarter_and_at_half(mini):
    noise, metric = (
        prepare_noise(mini, TEXTS, "seed-pruning", seed=SEEDS, **STEPS),
        load_metric("mini-clip", device="cpu"),
    )

    def look(trajectory):
        return metric.reward(trajectory.preview(), TEXTS[1:]).item()

    scores = [alone(mini, 1, number, 8, look) for number in range(8)]
    running = range(8)
    for step, count in [(2, 4), (4, 2), (8, 1)]:
        running = sorted(running, key=lambda number: -scores[number][step])[:count]
    assert noise.details[1] == {"chosen": running[0]}
    # A preview takes the next step's pass early, so each of the 6 dropped seeds wastes one.
    passes = 2 * (8 * 2 + 4 * 2 + 2 * 4 + 6)
    assert noise.cost.evaluations == {"denoiser": 2 * passes, "decoder": 28, "scorer": 28}


def test_cfg_rejection_keeps_the_largest_weighted_gap(mini):
    def look(trajectory):
        without, with_prompt = trajectory.branches()
        # The miniature predicts v, whose gap is that in ε times √(1 + σ²).
        sigma = trajectory.scheduler.sigmas[trajectory.taken]
        return (sigma / (1 + sigma**2) * (with_prompt - without).norm()).item()

    noise = prepare_noise(mini, TEXTS, "cfg-rejection", seed=SEEDS, look_at=0.375, **STEPS)
    gaps = [[sum(alone(mini, i, number, 2, look)) for number in range(5)] for i in range(2)]
    assert [each["chosen"] for each in noise.details] == np.argmax(gaps, axis=1).tolist()
    assert noise.cost.evaluations == {"denoiser": 2 * 2 * (5 * 3 + 5), "decoder": 2}


def test_attention_selection_keeps_the_most_attention_to_the_subjects(mini):
    unet, seen = mini.unet, []
    blocks = unet.down_blocks[1], unet.mid_block, unet.up_blocks[0]

    def hook(layer, inputs, keywords):
        query, key = layer.to_q(inputs[0][1:]), layer.to_k(keywords["encoder_hidden_states"][1:])
        maps = layer.get_attention_scores(*map(layer.head_to_batch_dim, (query, key)))
        seen.append(maps[..., [3, 7]].mean().item())  # "circle" and "square"

    def look(trajectory):
        trajectory.branches()
        return sum(seen[-3:])

    layers = (block.attentions[0].transformer_blocks[0].attn2 for block in blocks)
    handles = [layer.register_forward_pre_hook(hook, with_kwargs=True) for layer in layers]
    try:
        paid = [alone(mini, 0, number, 2, look)[-1] for number in range(8)]
    finally:
        for handle in handles:
            handle.remove()
    noise = prepare_noise(mini, TEXTS, "attention-selection(candidates=8)", seed=SEEDS, **STEPS)
    assert noise.details[0] == {"chosen": np.argmax(paid)}


def test_zero_order_moves_to_a_better_neighbour_and_else_starts_anew(minis):
    scores, counts = iter([[0], [5, 5], [6, 1], [7, 2], [9], [3, 4], [8, 3]]), []

    def scripted(images, texts):
        counts.append(len(images))
        return next(scores)

    method = {"rounds": 2, "neighbours": 2, "scorer": scripted, "seed": SEEDS}
    noise = prepare_noise(minis("mini-turbo"), TEXTS, "zero-order", **method)
    assert noise.traces == [[5, 6, 7, 7, 8], [5, 5, 5, 9, 9, 9]]
    assert counts[1:] == [2, 2, 2, 1, 2, 2]  # the first call warms the scorer up
    cosines = torch.cosine_similarity(noise.latents.flatten(1), noise.initial.flatten(1))
    assert cosines.tolist() == [pytest.approx(0.95**2, abs=0.01), pytest.approx(0, abs=0.1)]
    assert noise.latents[0].norm() == pytest.approx(noise.initial[0].norm())


def test_noise_level_guidance_is_its_three_lines(mini):
    job = make_job(mini, TEXTS[0], 0)
    z, text = job.initial, job.model.join(job.model.encode(job.texts, job.sampling, guided=True))
    with torch.no_grad():
        for step in range(3):
            without, with_prompt = job.model.denoise(torch.cat([z, z]), 999, text, job.sampling)
            gap = with_prompt - without
            z = z - gap * min(1, 0.1 / gap.norm()) + 0.001**0.5 * job.other_noise(step + 1)
            z = 32 * z / z.norm()
    noise = prepare_noise(mini, TEXTS[0], "noise-level-guidance", seed=0, iterations=3, limit=0.1)
    torch.testing.assert_close(noise.latents, z, atol=1e-4, rtol=0)
    assert noise.cost.evaluations == {"denoiser": 6}


@pytest.mark.parametrize(
    ("method", "keywords", "reason"),
    [
        ("seed-pruning", {}, "several sampling steps"),
        ("attention-selection", {}, "several sampling steps"),
        ("cfg-rejection", STEPS, "guidance_scale above 1"),
    ],
)
def test_a_search_that_needs_steps_or_guidance_says_so(minis, method, keywords, reason):
    with pytest.raises(UnsupportedPipelineError, match=reason):
        prepare_noise(minis("mini-turbo"), TEXTS, method, **keywords)
