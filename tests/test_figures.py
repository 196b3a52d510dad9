"""The data behind the figures. The rehearsal of the real path draws them all."""

import numpy as np
import pytest
from matplotlib.text import Text
from scipy import stats

from figures import (
    annulus,
    attention,
    forest,
    inflation,
    orthogonality,
    overshoot,
    pairs,
    paths,
    shift,
    suppression,
    sweeps,
    wasserstein,
    weighting,
)
from figures import study as study_module
from figures.study import Study
from figures.style import save
from oracle_repro import load_metric, oracle_noise
from oracle_repro.engine.plan import seeds_for
from oracle_repro.methods.oracle.loop import value_and_gradient
from oracle_repro.paper.definitions import load_table
from oracle_repro.paper.names import table_numbers
from oracle_repro.paper.selection import Options
from oracle_repro.prompts.prompt import Prompt
from oracle_repro.reproduce import run_table
from theory import DIMENSIONS
from theory.models import true_objective
from theory.overshoot import break_even, expand, threshold


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return Study("mini-turbo", tmp_path_factory.mktemp("figures"), "cpu", limit=4)


def test_a_pair_is_what_the_public_interface_draws(study, minis):
    data, pipe = pairs.measure(study), minis("mini-turbo")
    noise = oracle_noise(pipe, data.texts, seed=seeds_for(list(map(Prompt, data.texts)), 0))
    for label, z in [("Gaussian", noise.initial), ("Oracle", noise.latents)]:
        assert np.array_equal(
            data.images[label], pipe(data.texts, latents=z, **noise.sampling).images
        )
    assert all(words in data.caption for words in ("mini-turbo", "4 pairs", "miniature"))


def test_a_prompt_stays_text_in_a_plot(study, tmp_path):
    data, drawn = pairs.measure(study), []
    data.texts[0] = "<script> $x^$ 猫"  # as mathematics, this would not even parse
    save(lambda data: drawn.append(pairs.draw(data)) or drawn[0], data, tmp_path / "a")
    assert data.texts[0] in [text.get_text() for text in drawn[0].findobj(Text)]
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")


def test_geodesic_paths_keep_their_norm_and_straight_ones_do_not(study, monkeypatch):
    monkeypatch.setattr(paths, "STEPS", 3)
    found = paths.measure(study)["paths"]
    kept, grown = (np.array(found[update, 0.05]["norms"]) for update in ("geodesic", "euclidean"))
    assert np.ptp(kept, axis=1).max() < 1e-4 < 0.01 < (grown[:, -1] - grown[:, 0]).mean()
    assert np.array(found["geodesic", 0.005]["angles"])[:, 1] == pytest.approx(0.005, rel=1e-3)


def test_the_attention_maps_add_up_to_the_objective(study, minis):
    data = attention.measure(study)
    noise = oracle_noise(minis("mini-turbo"), study.setup.example, seed=0, measure_final=True)
    positions = 1.0 * 8**2 + 1.5 * 4**2 + 2.0 * 4**2
    objective = positions * np.mean(data["maps"], axis=(2, 3)) @ data["weights"]
    assert objective == pytest.approx(noise.trace()[[0, -1], 0].numpy(), rel=1e-4)


def test_the_last_step_of_the_weighting_follows_from_the_first(study, monkeypatch):
    data = weighting.measure(study)
    mean = np.mean(data["impacts"], axis=0)
    assert data["weights"] == pytest.approx(
        0.5 + 2.5 * (mean - mean.min()) / np.ptp(mean), abs=1e-5
    )
    study.release()
    monkeypatch.delattr(study_module, "load_pipeline")
    assert weighting.measure(study) == data  # from the store


def test_a_point_of_the_sweep_is_the_tables_own_cell(study, monkeypatch):
    monkeypatch.setattr(sweeps, "SWEEPS", {"eta": [(0.005, 10)], "steps": [(0.3, 2)]})
    curves = sweeps.measure(study)["curves"]
    table = run_table(3, "mini", Options(methods=["oracle"], limit=4, store=study.store.root))
    assert table.work.images == 0
    cells = {(c.kind, c.metric): c for c in table.cells if c.method == "oracle"}
    for kind, metric in [("level", "objective_gain"), ("gain", "judge"), ("gain", "saturation")]:
        (point,) = curves[metric, "eta", "Oracle"]
        assert (point.value, point.interval) == (
            cells[kind, metric].value,
            cells[kind, metric].interval,
        )
    assert curves["norm", "steps", "+ equal weights"][0].value == 0
    assert curves["norm", "steps", "+ Euclidean step"][0].value == pytest.approx(0.09, abs=0.03)


def test_on_a_guided_model_the_sweeps_thresholds_are_unguided_as_its_images_are(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(sweeps, "SWEEPS", {"eta": [(0.05, 1)], "steps": []})
    monkeypatch.setattr(overshoot, "ANGLES", [0.1])
    study = Study("mini-sd3", tmp_path, "cpu", limit=2)
    assert "at guidance 1," in sweeps.measure(study)["caption"]
    assert np.shape(attention.measure(study)["maps"]) == (2, 10, 8, 8)


def test_the_suppressed_case_follows_its_rule(study):
    lost, restored = suppression.changes([2, 2, 2, 1, 0, 1], [1, 2, 0, 2, 2, 1]).values()
    assert (lost.nonzero()[0].tolist(), restored.nonzero()[0].tolist()) == ([0], [3])
    data = suppression.measure(study)
    assert load_metric("judge").score(data["images"], [data["text"]] * 2).per_image == [100, 0]
    rate = next(iter(data["rates"].values()))
    assert f"{round(rate.value * 24 / 100)} of 24 pairs" in data["caption"]


def test_the_probes_of_the_theory(study, minis):
    data = overshoot.measure(study)
    assert min(row[0] for row in data["gains"]) > 0  # a tiny step always gains
    texts = [prompt.text for prompt in study.prompts(23)]
    with true_objective(minis("mini-turbo"), texts, 0) as (objective, z):
        predicted = threshold(expand(objective, z), lemma_1=True).tolist()
        observed = break_even(objective, z, value_and_gradient(objective, z)[1], overshoot.ANGLES)
    assert [t or np.inf for t in data["predicted"]] == pytest.approx(predicted, rel=1e-3)
    found = [overshoot.first_loss(row) or np.inf for row in data["gains"]]
    assert found == pytest.approx(observed.tolist())
    cosines = np.abs(orthogonality.measure(study)["cosines"])
    assert 1e-4 < cosines.mean() < 4 / 32


def test_the_figures_without_a_model_agree_with_their_laws(study, monkeypatch):
    monkeypatch.setattr(annulus, "SAMPLES", 50)
    monkeypatch.setattr(shift, "SAMPLES", 30)
    for name, radii in annulus.measure(study).items():
        assert (
            stats.kstest(radii * DIMENSIONS[name] ** 0.5, stats.chi(DIMENSIONS[name]).cdf).pvalue
            > 1e-4
        )
    data = shift.measure(study)
    assert data["norms"][1] == pytest.approx(data["norms"][0], rel=1e-5)
    assert np.diff(data["along"], axis=0).mean() == pytest.approx(data["predicted"], abs=0.01)
    data = wasserstein.measure(study)
    assert (abs(np.subtract(data["sampled"], data["bound"])) < 2 * np.array(data["reach"])).all()
    growth = inflation.measure(study)["sdxl"]
    assert np.interp(0.05, inflation.ETAS, growth) == pytest.approx(4.5, abs=0.1)


def test_the_forest_has_every_gain_and_the_papers_only_for_the_same_metric(study):
    gains = forest.measure(study)["gains"]
    claims = [c for n in table_numbers() for c in load_table(n).claims("mini") if c.kind == "gain"]
    assert len({(gain.row, gain.metric) for gain in gains}) == len(gains) == len(claims)
    assert all(g.interval[0] <= g.value <= g.interval[1] for g in gains)
    assert {g.metric for g in gains if g.optimised and "ReNO" in g.row} == {"Small CLIP"}
    beside = {gain.row.split(" (")[0]: gain.paper for gain in gains if gain.paper is not None}
    assert (len(beside), beside["Table 4, mini-sdxl, Oracle, Overall"]) == (7, 3.41)
