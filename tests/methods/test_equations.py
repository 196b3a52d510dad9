"""Each equation on cases small enough to work out on paper."""

import math

import pytest
import torch

from oracle_repro import NonFiniteGradientError
from oracle_repro.methods.oracle.loop import ascend
from oracle_repro.methods.oracle.objective import guided_attention, weighted_attention
from oracle_repro.methods.oracle.token_weights import (
    carry_over,
    cosine_distance,
    impact,
    to_weights,
)
from oracle_repro.methods.sphere import UPDATES, geodesic_step, matched_euclidean_step
from tests.support.measures import angle


def rows(*values):
    return torch.tensor(values, dtype=torch.float32)


def test_a_step_turns_each_row_on_its_own_circle():
    z, g = rows([2, 0], [0, 5]), rows([7, 1], [-1e-3, 1e-3])
    expected = rows([math.sqrt(3), 1], [-2.5, 2.5 * math.sqrt(3)])
    torch.testing.assert_close(geodesic_step(z, g, math.pi / 6), expected)


@pytest.mark.parametrize("size", [1e-35, 1.0, 1e35])
def test_the_angle_is_eta_whatever_the_gradients_size(size):
    z, g = torch.randn(2, 3, 65_536, generator=torch.manual_seed(0))
    turned = geodesic_step(z, size * g, 0.005)
    assert angle(turned, z).tolist() == pytest.approx([0.005] * 3, rel=1e-4)
    torch.testing.assert_close(
        turned.double().norm(dim=1), z.double().norm(dim=1), rtol=1e-6, atol=0
    )


@pytest.mark.parametrize("radial", [0.0, 3.3, -0.7])
def test_without_a_tangent_the_latent_stays(radial):
    z = torch.randn(2, 65_536, generator=torch.manual_seed(0))
    assert torch.equal(geodesic_step(z, radial * z, 0.1), z)


def test_the_matched_euclidean_step_is_as_long_as_the_arc():
    torch.testing.assert_close(
        matched_euclidean_step(rows([2, 0]), rows([0, 9]), 0.1), rows([2, 0.2])
    )


def test_small_cosine_distances_survive_float32():
    distance = cosine_distance(rows([1, 0]), rows([math.cos(1e-4), math.sin(1e-4)]))
    assert distance.item() == pytest.approx(0.5e-8, rel=1e-3)


def test_impact_pads_each_valid_token_in_one_batch():
    batches = []

    def embed(ids):
        batches.append(ids.tolist())
        return ids[:, 1:3].float()

    scores = impact(embed, torch.tensor([9, 3, 4, 9]), torch.tensor([0, 1, 1, 0]).bool(), pad_id=0)
    assert batches == [[[9, 3, 4, 9], [9, 0, 4, 9], [9, 3, 0, 9]]]
    assert scores.tolist() == pytest.approx([0, 1 - 4 / 5, 1 - 3 / 5, 0])


def test_weights_span_the_range_within_each_prompt():
    scores = rows([9, 1, 2, 3], [0, 7, 7, 0], [1, 2, 3, 4])
    valid = rows([0, 1, 1, 1], [0, 1, 1, 0], [0, 0, 0, 0]).bool()
    assert to_weights(scores, valid).tolist() == [[0, 0.5, 1.75, 3], [0, 1.75, 1.75, 0], [0] * 4]


def test_a_weight_carries_over_by_the_most_shared_characters():
    source, target = [(0, 0), (0, 2), (2, 7)], [(0, 1), (1, 6), (7, 9), (0, 0)]
    assert carry_over(rows(9, 1, 2), source, target).tolist() == [1, 2, 0, 0]


def test_guidance_acts_before_the_softmax():
    attention = guided_attention(rows(2, 1).log(), rows(1, 2).log(), scale=2)
    assert attention.tolist() == pytest.approx([8 / 9, 1 / 9])


@pytest.mark.parametrize(("sum_heads", "heads"), [(False, 1), (True, 2)])
def test_the_objective_sums_positions_and_reads_the_last_keys(sum_heads, heads):
    layer = rows(0.5, 0.2, 0.3).expand(1, 2, 4, 3)  # one image key, then two text keys
    value = weighted_attention([layer, 0 * layer, layer], rows([1, 2]), sum_heads)
    assert value.item() == pytest.approx((1 + 2) * heads * 4 * 0.8)


def test_the_loop_climbs_a_linear_objective_along_a_great_circle():
    z, trace = ascend(lambda z: z[:, 1], rows([3, 0, 0]), geodesic_step, eta=0.1, steps=5)
    assert trace[:, 0].tolist() == pytest.approx([3 * math.sin(0.1 * n) for n in range(5)])
    torch.testing.assert_close(z, 3 * rows([math.cos(0.5), math.sin(0.5), 0]))


@pytest.mark.parametrize("update", UPDATES)
def test_an_infinite_gradient_is_an_error_under_every_update(update):
    with pytest.raises(NonFiniteGradientError, match="gradient is not finite at iteration 1"):
        ascend(lambda z: z.sqrt().sum(1), rows([1, 0]), UPDATES[update], eta=0.1, steps=1)
