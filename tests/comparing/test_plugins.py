"""A user's own code: edits to it, and its failures."""

import json
import os
import random
import textwrap
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest
import torch

from oracle_repro import (
    FailureWarning,
    Metric,
    load_method,
    load_metric,
    load_pipeline,
    prepare_noise,
)
from oracle_repro.models.state import state_of
from oracle_repro.plugins.naming import parse_call
from oracle_repro.plugins.recipe import Recipe

SOURCE = """
import torch
import helpers
from oracle_repro import Method

SHIFT = 1
TABLE = {"rare": [1]}

def helper(z):
    return z.roll(SHIFT + helpers.more() + TABLE["rare"][0], -1)

class Mixin:
    def turn(self, z):
        return globals()["hel" + "per"](z) * 1

class Mine(Mixin, Method):
    size: float = 1.0

    def run(self, job):
        return self.turn(job.initial)

@torch.no_grad()
def mine(job):
    return helper(job.initial)

def loss(attention):
    return helper(attention.maps[0]).sum(dim=(1, 2, 3, 4))

def width(images, texts):
    return [SHIFT] * len(images)
"""
NAMES = "a.py:mine", "a.py:Mine", "oracle(objective=a.py:loss)", "best-of-n(scorer=a.py:width)"
EDITS = [
    ("SHIFT = 1", "SHIFT = 2"),
    ("[1]}", "[2]}"),
    ("-1)", "-2)"),
    ("* 1", "* 2"),
    ("1.0", "2.0"),
]


def recipes():
    return [Recipe(*load_method(name).own_parts()).hash for name in NAMES]


def test_any_edit_of_the_file_or_its_helpers_changes_the_key():
    Path("helpers.py").write_text("def more():\n    return 1\n")
    Path("a.py").write_text(SOURCE)
    found = first = recipes()
    for old, new in EDITS:
        Path("a.py").write_text(SOURCE.replace(old, new))
        found = found + recipes()
    assert len(set(found)) == len(NAMES) * (1 + len(EDITS))
    Path("a.py").write_text("# A comment changes nothing.\n\n" + SOURCE)
    assert recipes() == first
    Path("helpers.py").write_text("def more():\n    return 1 + 1\n")
    assert all(a != b for a, b in zip(recipes()[:3], first, strict=False))


def test_a_notebooks_function_is_known_by_all_that_it_reaches():
    def hash_of(helper="1", weights="torch.ones(2000)", other="0"):
        cells = f"""
            import functools, torch
            WEIGHTS, unused = {weights}, {other}
            @functools.cache
            def helper(): return {helper}
            class Box:
                def get(self): return helper() * WEIGHTS
            def mine(job): return [Box().get() for _ in range(2)]
        """
        exec(textwrap.dedent(cells), names := {"__name__": "__main__"})
        return Recipe(names["mine"]).hash

    in_the_middle = (
        "torch.ones(2000).index_fill(0, torch.tensor(1000), 2)"  # where no repr shows it
    )
    assert len({hash_of(), hash_of(helper="2"), hash_of(weights=in_the_middle)}) == 3
    assert hash_of() == hash_of(other="1")


def test_an_object_is_known_by_its_class_and_all_that_it_holds():
    def hash_of(kind, sign=1, k=1):
        source = {
            "dataclass": "@dataclasses.dataclass\nclass Loss:\n  k: int",
            "tuple": "class Loss(typing.NamedTuple):\n  k: int",
            "module": "class Loss(torch.nn.Module):\n"
            "  def __init__(self, k):\n    super().__init__()\n    self._k = k",
        }[kind]
        source = (
            f"import dataclasses, typing, torch\n{source}\n  def __call__(self, x): return {sign}"
        )
        exec(source, names := {"__name__": "__main__"})
        return Recipe(*load_method("oracle", objective=names["Loss"](k)).own_parts()).hash

    for kind in ("dataclass", "tuple", "module"):
        assert len({hash_of(kind), hash_of(kind), hash_of(kind, sign=-1), hash_of(kind, k=2)}) == 3


def test_a_change_that_no_key_holds_also_changes_the_budgets_effort(quick, monkeypatch):
    def mine(job, n=1):
        for _ in range(n * int(os.environ["TIMES"])):
            job.images(job.initial)
        return job.initial.roll(int(os.environ["TIMES"]), -1)

    found = []
    for times in "12":
        monkeypatch.setenv("TIMES", times)
        cost = quick(mine, budget=5, limit=1).costs[1]
        found.append((cost["fitted"]["n"], round(cost["runs"])))
    assert found == [(4, 5), (2, 5)]


def test_a_scorer_cannot_draw_on_the_image_that_is_kept(minis):
    def scribbles(images, texts):
        return [image.paste("white", (0, 0, 64, 64)) or 0 for image in images]

    noise = prepare_noise(minis("mini-turbo"), "a ring", "best-of-n(n=1)", scorer=scribbles)
    assert noise.images[0].getextrema()[0][0] < 255


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_network_costs_what_it_does_in_python(mini):
    def operations(network):
        def method(job):
            network(job.initial.requires_grad_()).sum().backward()
            return job.initial

        return prepare_noise(mini, "a ring", method).cost.operations

    network = torch.nn.Conv2d(4, 8, 3).requires_grad_(False)
    traced = torch.jit.trace(network, torch.zeros(1, 4, 16, 16))
    assert operations(traced) == operations(network) > 0


def test_a_summary_that_fails_costs_only_its_metric(quick):
    class Spread(Metric):
        per_image = False

        def measure_batch(self, images, prompts):
            return [0] * len(images)

        def summarise(self, rows, prompts):
            return 1 // int(rows.sum())

    with pytest.warns(FailureWarning, match="Spread.summarise .* raised ZeroDivisionError"):
        result = quick("gaussian", metrics=["judge", Spread])
    assert {"judge", "Spread"} & {cell["metric"] for cell in result.cells} == {"judge"}


def test_functions_of_one_name_have_keys_of_their_own():
    def scaled(job, by=1):
        return by * job.initial

    def closure(by):
        return lambda job: by * job.initial

    def hashes():
        functions = [scaled, partial(scaled, by=2), partial(scaled, by=3), closure(2), closure(3)]
        functions += [lambda job: job.initial, lambda job: -job.initial, closure(object())]
        return [Recipe(*load_method(function).own_parts()).hash for function in functions]

    assert (len(set(hashes())), hashes()) == (8, hashes())


def test_an_edit_that_no_audit_would_see_is_made_again(quick):
    source = """
        def helper(z, text):
            return z if text == {!r} else -z
        def mine(job):
            import torch
            return torch.stack([helper(*pair) for pair in zip(job.initial, job.texts)])
        def count(images, texts):
            return [{}] * len(images)
    """
    made = []
    for rare, value in [("none", 1), ("none", 1), ("absent", 2)]:
        Path("a.py").write_text(textwrap.dedent(source).format(rare, value))
        result = quick("a.py:mine", metrics="a.py:count")
        made.append((*result.data["made"].values(), result.cells[0]["value"]))
    assert made == [(6, 6, 1), (0, 0, 1), (3, 6, 2)]


def test_a_method_that_uses_torchs_own_generator_repeats(quick):
    def fresh(job):
        return torch.randn_like(job.initial) * (1 + np.random.rand() + random.random())

    state = torch.get_rng_state()
    first, second = (quick(fresh, store=store).noise[1] for store in "ab")
    assert (first["norm"], round(first["angle"], 1)) == (second["norm"], 1.6)
    assert torch.equal(state, torch.get_rng_state())


def raises(job):
    return {}["missing"]


def leaves(job):
    raise SystemExit(3)


def nan(job):
    return job.initial * float("nan")


def flat(job):
    return job.initial.flatten(1)


def doubles_a_weight(job):
    job.model.denoiser.conv_in.weight.data.mul_(2)
    return job.initial


def permutes_a_weight(job):
    weight = job.model.denoiser.conv_in.weight.data
    weight.copy_(weight.flip(0))
    return job.initial


def samples_in_a_thread(job):
    ThreadPoolExecutor(1).submit(job.images, job.initial).result(timeout=60)


def steps_in_a_thread(job):
    ThreadPoolExecutor(1).submit(lambda: job.of_rows([0]).trajectory()).result(timeout=60)


def leaves_a_hook(job):
    job.model.denoiser.conv_in.register_forward_hook(lambda module, inputs, output: 0 * output)
    raise ValueError("before it could remove the hook")


def swaps_the_scheduler(job):
    old = job.model.pipe.scheduler
    job.model.pipe.scheduler = type(old).from_config(old.config, timestep_spacing="leading")
    return job.initial


def turns_on_freeu(job):
    job.model.pipe.enable_freeu(0.9, 0.2, 1.3, 1.4)
    return job.initial


def patches_the_step(job):
    step = job.model.pipe.scheduler.step
    job.model.pipe.scheduler.step = lambda output, *more, **named: step(0 * output, *more, **named)
    return job.initial


def adds_a_token(job):
    job.model.pipe.tokenizer.add_tokens("circle")
    return job.initial


def sets_an_attribute(job):
    job.model.pipe.scheduler.config.prediction_type = "epsilon"
    return job.initial


def antithetic(job):
    return -job.initial


FAULTS = {
    raises: "raises (test_plugins.py, line",
    leaves: "raised SystemExit: 3",
    nan: "nan returned NaN",
    flat: "flat must return a tensor of job.initial's shape, (1, 4, 16, 16), not (1, 1024)",
    doubles_a_weight: "doubles_a_weight changed the pipeline's unet",
    permutes_a_weight: "permutes_a_weight changed the pipeline's unet",
    samples_in_a_thread: "can only sample in the thread that called the method",
    steps_in_a_thread: "can only sample in the thread that called the method",
    leaves_a_hook: "leaves_a_hook changed the pipeline's unet",
    swaps_the_scheduler: "changed the pipeline's scheduler",
    turns_on_freeu: "changed the pipeline's unet",
    patches_the_step: "changed the pipeline's scheduler",
    sets_an_attribute: "changed the pipeline's scheduler",
    adds_a_token: "changed the pipeline's tokenizer",
}


@pytest.mark.parametrize("is_lent", [False, True])
@pytest.mark.slow
def test_a_faulty_method_is_named_and_the_other_rows_are_as_without_it(quick, is_lent):
    pipe = load_pipeline("mini-turbo", device="cpu", checkpointing=True)
    asked, before = (
        {"metrics": "mini-clip", "limit": 2, "models": pipe if is_lent else "mini-turbo"},
        state_of(pipe),
    )
    with pytest.warns(FailureWarning, match=r'return \{\}\["missing"\]'):
        result = quick(*FAULTS, antithetic, **asked)
    lost = {loss["method"]: loss for loss in result.lost}
    assert [text in lost[fault.__name__]["reason"] for fault, text in FAULTS.items()] == [True] * 14
    assert (len(result.lost), "oracle_repro" in lost["raises"]["traceback"]) == (28, False)
    assert (state_of(pipe), pipe.unet.is_gradient_checkpointing) == (before, True)
    alone = quick(antithetic, store="other", **asked | {"models": "mini-turbo"})
    assert [x["mini-clip"] for x in result.samples] == [x["mini-clip"] for x in alone.samples]


def test_a_change_that_the_guard_misses_spoils_no_other_row_even_in_an_audit(quick, monkeypatch):
    monkeypatch.setattr("oracle_repro.engine.workshop.state_of", lambda pipe: {})
    asked = {"metrics": "mini-clip", "limit": 1}
    quick(sets_an_attribute, **asked)
    *_, after = quick(sets_an_attribute, "oracle(steps=0)", **asked).samples
    plain, spoiled = quick(sets_an_attribute, **asked).samples
    assert after["mini-clip"] == plain["mini-clip"] != spoiled["mini-clip"]


def test_a_faulty_metric_or_reference_costs_only_itself(command):
    Path("a.py").write_text(
        "def broken(job):\n    return 1 / 0\n"
        "def fails(images, texts):\n    return int('x')\n"
        "def nan(images, texts):\n    return [float('nan')] * len(images)\n"
        "def wide(images, texts):\n    return [[1, 2]] * len(images)\n"
        "def nothing(images, texts):\n    pass\n"
    )
    metrics = [f"--metric=a.py:{name}" for name in ("fails", "nan", "wide", "nothing")]
    options = "--method=gaussian", "--against=a.py:broken", "--metric=judge", *metrics
    done = command(*options, "--json")
    data = json.loads(done.stdout)
    assert (done.exit_code, data["gains"], data["cells"][0]["metric"]) == (1, [], "judge")
    assert ("    return 1 / 0" in done.stderr, "    return int('x')" in done.stderr) == (True, True)
    reasons = {loss["metric"]: loss["reason"] for loss in data["lost"]}
    assert [reasons[name] for name in ("nan", "wide", "nothing")] == [
        "nan gave a value that is not finite: NaN or infinity.",
        "wide must give one number for each image, not 2.",
        "nothing must give numbers, not None.",
    ]
    assert "Failed: 3 images of a.py:broken" in command(*options, "--plot=a.png").stdout


@cache
def small_clip():
    return load_metric("mini-clip", device="cpu")


@torch.no_grad()
def redness(images, texts):
    return [image.getpixel((32, 32))[0] for image in images]


def test_a_metric_is_marked_however_a_method_reaches_it(quick):
    def by_the_job(job):
        return job.initial + 0 * job.score(job.preview(job.initial), "saturation").sum()

    def by_its_own(job):
        small_clip().score(job.images(job.initial), job.texts)
        return job.initial

    def directly(job):
        redness(job.images(job.initial), job.texts)
        return job.initial

    result = quick(by_the_job, by_its_own, directly, metrics=["saturation", "mini-clip", redness])
    assert [(x["method"], x["metric"]) for x in result.cells if x["optimised"]] == [
        ("by_the_job", "saturation"),
        ("by_its_own", "mini-clip"),
        ("directly", "redness"),
    ]


@pytest.mark.parametrize(
    ("text", "name", "settings"),
    [
        ("oracle()", "oracle", {}),
        ("oracle (eta=1e-2, cfg-aware=false,)", "oracle", {"eta": 0.01, "cfg_aware": False}),
        ("x(a=['b, c=d', \"e)\"], f={'g': 1})", "x", {"a": ["b, c=d", "e)"], "f": {"g": 1}}),
        ("oracle(objective=my (2)/a.py:f)", "oracle", {"objective": "my (2)/a.py:f"}),
        ("copy (2)/a.py:f", "copy (2)/a.py:f", {}),
        ("copy (2)/a.py:f(reading=released)", "copy (2)/a.py:f", {"reading": "released"}),
    ],
)
def test_settings_in_a_name(text, name, settings):
    assert parse_call(text) == (name, settings)


def test_the_store_keeps_no_traceback(quick, tmp_path):
    Path("a.py").write_text("def broken(job):\n    return 1 / 0  # a secret\n")
    with pytest.warns(FailureWarning):
        result = quick("a.py:broken", limit=1)
    assert str(tmp_path) in result.lost[0]["traceback"]
    stored = b"".join(path.read_bytes() for path in Path("outputs").rglob("*.*"))
    assert [x.encode() in stored for x in ("ZeroDivision", str(tmp_path), "secret")] == [1, 0, 0]
