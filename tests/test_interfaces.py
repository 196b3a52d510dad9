"""What a user implements: each interface's own example works, however it is named."""

import doctest
import json
import os
import re
from pathlib import Path

import diffusers
import numpy as np
import pytest
import torch
from pydantic import Field

from oracle_repro import (
    InputError,
    UnsupportedPipelineError,
    compare,
    load_method,
    load_metric,
    load_pipeline,
    load_prompts,
    oracle_noise,
    prepare_noise,
)
from oracle_repro.engine.experiment import Experiment, Row, Setup
from oracle_repro.engine.plan import Plan
from oracle_repro.engine.run import run
from oracle_repro.engine.store import Store
from oracle_repro.fingerprint import PACKAGE
from oracle_repro.methods.base import Gauge, Method
from oracle_repro.methods.calls import make_job
from oracle_repro.methods.job import Outcome
from oracle_repro.metrics.base import Metric, Reward
from oracle_repro.models.base import Model
from oracle_repro.models.traits import Traits
from oracle_repro.models.trajectory import Trajectory
from tests.support import commands
from tests.support.pipelines import aura_flow

INTERFACES = (Model, Trajectory, Method, Gauge, Metric, Reward, Experiment)
NAMES = (*INTERFACES, Field, Outcome, Traits, Row, Setup, Plan, Store, run, load_prompts, torch)
PLUGIN = """
def antithetic(job):
    return -job.initial

def width(images, texts):
    return [image.width + len(text) for image, text in zip(images, texts)]
"""


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """All that the docstrings' examples define."""
    names = {each.__name__: each for each in NAMES}
    names |= {"np": np, "folder": tmp_path_factory.mktemp("example"), "__name__": "examples"}
    for interface in INTERFACES:
        test = doctest.DocTestParser().get_doctest(interface.__doc__, names, "", None, None)
        failed, tried = doctest.DocTestRunner().run(test, clear_globs=False)
        assert (failed, tried > 0) == (0, True), interface
        names = test.globs
    return names


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """A package `theirs` with these entry points."""

    def install(source, **groups):
        name = f"theirs_{tmp_path.name}"
        (tmp_path / f"{name}.py").write_text(source)
        (about := tmp_path / f"{name}-1.dist-info").mkdir()
        (about / "METADATA").write_text(f"Name: {name}\nVersion: 1")
        lines = (f"[oracle_repro.{group}]\ntheirs = {name}:{x}" for group, x in groups.items())
        (about / "entry_points.txt").write_text("\n".join(lines))
        monkeypatch.syspath_prepend(tmp_path)
        return name

    return install


def experiment(tmp_path, methods, **fields):
    rows = {name: Row(label=name, method=method) for name, method in methods.items()}
    fields = {"models": {"mini-turbo": Setup()}, "metrics": ["judge"], "batch_size": 3} | fields
    made = Experiment(prompts={"few": load_prompts("shapes")[:3]}, rows=rows, **fields)
    return run(Plan(made, torch.device("cpu"), Store(tmp_path / "store")))


def test_the_examples_run_as_an_experiment_against_any_row(examples, tmp_path):
    methods = {name: examples[name] for name in ("antithetic", "Blend", "brighter_of_two")}
    methods["reno"] = load_method("reno", iterations=2)
    metrics = [examples[name] for name in ("Width", "brightness", "Redness")]
    choices = {"metrics": metrics, "gauges": [examples["Distance"]()], "reference": "Blend"}
    result = experiment(tmp_path, {"gaussian": "gaussian"} | methods, **choices)
    cells = {(c.kind, c.method, c.metric): c.value for c in result.cells}
    assert result.work.losses == []
    assert cells["level", "antithetic", "width"] == 64
    assert cells["level", "antithetic", "distance"] == pytest.approx(2 * 32, rel=0.05)
    assert cells["gain", "gaussian", "distance"] == -cells["level", "Blend", "distance"]
    assert cells["gain", "brighter_of_two", "brightness"] >= cells["gain", "gaussian", "brightness"]
    assert ("gain", "Blend", "width") not in cells


def test_a_users_code_is_audited_on_every_run(tmp_path, monkeypatch):
    def turned(job):
        return job.initial.roll(int(os.environ["SHIFT"]), dims=-1)

    made = []
    for shift in "1121":
        monkeypatch.setenv("SHIFT", shift)
        made.append(experiment(tmp_path, {"gaussian": "gaussian", "mine": turned}).work.images)
    assert made == [6, 0, 3, 0]


def test_an_experiment_refuses_a_metrics_instance_whose_state_it_would_lose(tmp_path):
    with pytest.raises(InputError, match="class nor a function"):
        experiment(tmp_path, {"gaussian": "gaussian"}, metrics=[load_metric("judge")])


def test_a_new_family_is_one_class_and_one_line(examples, installed, tmp_path):
    source = "".join(x.source for x in doctest.DocTestParser().get_examples(Model.__doc__))
    imports = "from oracle_repro.models.base import Model, Traits\n"
    installed(imports + source, family="AuraFlow")
    aura_flow().save_pretrained(tmp_path / "sd")
    pipe = load_pipeline(tmp_path / "sd", device="cpu")

    job = make_job(pipe, "a ring", 0, num_inference_steps=3)
    assert np.array_equal(job.trajectory(job.initial).finish(), job.images(job.initial))
    with pytest.raises(UnsupportedPipelineError, match=r"oracle cannot serve .* gives no layers"):
        oracle_noise(pipe, "a ring")
    asked = {"prompts": ["a ring"], "metrics": "judge", "num_inference_steps": 2, "controls": False}
    methods, store = ["best-of-n(n=2, scorer=judge)", "oracle"], tmp_path / "store"
    result = compare(models=tmp_path / "sd", methods=methods, store=store, **asked)
    assert (result.lost, [round(cost["runs"]) for cost in result.costs]) == ([], [1, 2])
    assert "its family gives no layers" in result.data["left_out"][0]


def test_a_plug_in_has_three_kinds_of_name(installed, mini, tmp_path):
    module = installed(PLUGIN, method="antithetic", metric="width")
    for start in (f"{tmp_path / module}.py:", f"{module}:", None):
        noise = prepare_noise(mini, "a ring", f"{start}antithetic" if start else "theirs")
        assert torch.equal(noise.latents, -noise.initial)
        image = mini("a ring", num_inference_steps=1).images[0]
        assert (
            load_metric(f"{start}width" if start else "theirs").score([image], ["ab"]).value == 66
        )


def test_the_commands_take_plug_ins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(PLUGIN)
    Path("p.txt").write_text("a ring")
    drawn = commands.run("generate", "a ring", "--model=mini-turbo", "--method=mine.py:antithetic")
    (picture := Path(drawn.stdout.strip())).unlink()
    assert (picture.parent / "own-antithetic.png").exists()
    options = ["--prompts=p.txt", "--per-prompt=2", "--metric=mine.py:width", "--json"]
    assert (
        json.loads(commands.run("score", picture.parent, *options).stdout)["scores"][0]["value"]
        == 70
    )


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("absent.py:mine", "Cannot load the method absent.py:mine .FileNotFoundError"),
        ("math:absent", "AttributeError"),
        ("math:pi", "neither a Method nor a function"),
        (Method, "needs a function run"),
        (lambda job: job.initial[0], r"job.initial's shape, \(1, 4, 16, 16\), not \(4,"),
        (lambda job: None, "not NoneType"),
        (lambda job: Outcome(job.initial, details=[{}, {}]), "all samples or none"),
    ],
)
def test_a_faulty_method_is_named(mini, method, message):
    with pytest.raises(InputError, match=message):
        prepare_noise(mini, "a ring", method)


def test_a_named_model_is_what_the_catalogue_says_whatever_its_scheduler():
    pipe = load_pipeline("mini-turbo", device="cpu")
    pipe.scheduler = diffusers.EulerDiscreteScheduler.from_config(pipe.scheduler.config)
    assert oracle_noise(pipe, "a ring", steps=0).sampling["num_inference_steps"] == 1


def test_a_method_that_was_fitted_to_one_model_takes_anothers_defaults(minis):
    method = load_method("oracle", minis("mini-sdxl"), eta=np.float32(0.25))
    used = prepare_noise(minis("mini-sd3"), "a ring", method).method
    assert (method.steps, used.steps, used.eta) == (10, 2, 0.25)


@pytest.mark.parametrize(("layer", "words"), [("engine", "paper|table"), ("models", "eq\\. |§")])
def test_the_lower_layers_name_no_method(layer, words):
    pattern = re.compile(rf"oracle(?![_-]repro|error)|initno|\breno\b|golden|\b({words})\b", re.I)
    found = [
        f"{path.name}: {line.strip()}"
        for path in (PACKAGE / layer).rglob("*.py")
        for line in path.read_text("utf-8").splitlines()
        if pattern.search(line) and not re.search("knows no paper|plus claims", line)
    ]
    assert found == []
