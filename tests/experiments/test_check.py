"""`table --check` and `--fetch`, on narrow copies of the paper's models and scorers."""

import json
import re
import shutil
from collections import namedtuple
from pathlib import Path

import pytest
import torch
import transformers

from oracle_repro.downloads.sources import SOURCES
from oracle_repro.engine.check import timing, trials
from oracle_repro.engine.check.captions import check_captions
from oracle_repro.methods.initno.search import InitNO
from oracle_repro.methods.job import Outcome
from oracle_repro.methods.oracle.method import Oracle
from oracle_repro.metrics import random_weights
from oracle_repro.metrics.geneval_score import ColorNamer
from tests.support.commands import run
from tests.support.scorers import NARROW


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))


@pytest.fixture
def without(world, rehearse, tmp_path, monkeypatch):
    """Makes the user's copies those of the world, less the named ones."""

    def leave_out(*names):
        (files := tmp_path / "files").mkdir()
        for folder in world.iterdir():
            if folder.name not in names:
                (files / folder.name).symlink_to(folder)
        monkeypatch.setenv("ORACLE_REPRO_FILES", str(files))

    return leave_out


def statuses(result):
    return {part["name"]: part["status"] for part in json.loads(result.stdout)["parts"]}


@pytest.mark.slow
def test_each_model_method_and_scorer_has_its_line_and_nothing_is_stored(rehearse, tmp_path):
    result = rehearse(2, "--check", "--json")
    assert result.exit_code == 0, result.output
    methods, models = ("gaussian", "initno", "stable-noise", "oracle"), ("sdxl", "sd3.5-medium")
    scorers = ("hpsv2", "imagereward", "pickscore", "aesthetics", "vendi", "clip", "saturation")
    names = {f"{method} on {model}" for method in methods for model in models}
    names |= {f"scorer {name}" for name in scorers} | {"device", "disk", "prompts drawbench"}
    assert names <= statuses(result).keys()
    assert set(statuses(result).values()) == {"ok"}
    assert result.stderr.index("RTX 4090") < result.stderr.index("On this machine it takes")
    ahead = json.loads(result.stdout)["forecast"]
    assert len(ahead["rows"]) == 16
    assert not list(tmp_path.iterdir())


def test_every_problem_is_named_at_once_and_before_any_image(
    rehearse, without, monkeypatch, tmp_path
):
    without("hps-v2.0", "sd3.5-medium")
    monkeypatch.setattr(InitNO, "run", lambda self, job: 1 / 0)
    usage = namedtuple("usage", "free")(10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    result = rehearse(2, "--prompts=missing.txt", "--prompts=drawbench")
    assert (result.exit_code, result.stdout) == (1, "")
    problems = result.stderr.partition("Error: Found 5 problems:")[2]
    for words in (
        "'missing.txt' is not a file",
        "HPS_v2_compressed.pt",
        "ORACLE_REPRO_FILES to a folder that holds a copy as sd3.5-medium/",
        "1 MB free",
        "initno on sdxl: ZeroDivisionError",
    ):
        assert words in problems, result.stderr
    assert "ok      oracle on sdxl" in result.stderr
    assert not (tmp_path / "outputs").exists()


def test_without_a_gpu_the_other_problems_are_still_named(without, monkeypatch):
    without("golden-noise")
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    result = run("table", 7, "--check")
    assert "no GPU" in result.stderr
    assert "github.com/xie-lab-ml/Golden-Noise-for-Diffusion-Models" in result.stderr


def test_a_model_that_would_not_fit_is_refused_before_it_is_loaded(rehearse, monkeypatch):
    monkeypatch.setattr("oracle_repro.devices.free_bytes", lambda device: 1000)
    monkeypatch.delattr("oracle_repro.engine.check.trials.load_pipeline")
    assert "- model sdxl: The weights take" in rehearse(4, "--check").stderr


@pytest.mark.slow
def test_one_bad_prompt_does_not_fail_the_check_and_a_warm_run_tries_nothing(rehearse, monkeypatch):
    def broken(self, job):
        return 1 / 0 if job.texts == ["A cat."] else original(self, job)

    original, options = Oracle.run, ["--prompts=drawbench", "--method=oracle", "--hours=0"]
    with monkeypatch.context() as patch:
        patch.setattr(Oracle, "run", broken)
        first = rehearse(7, *options)
    assert first.exit_code == 0, first.output
    assert "1 of 4 images" in first.stdout
    assert "ok      oracle on sdxl" in rehearse(7, *options).stderr
    assert " on sdxl: drawn" not in rehearse(7, *options).stderr


def test_an_oracle_that_does_nothing_fails_the_check(rehearse, monkeypatch):
    monkeypatch.setattr(Oracle, "run", lambda self, job: Outcome(job.initial))
    assert "- oracle on sdxl: It left the noise unchanged" in rehearse(4, "--check").stderr


@pytest.mark.parametrize(
    ("number", "readers"),
    [(3, "hpsv2 imagereward pickscore clip hpsv2.1 clip-h"), (4, "geneval")],  # ReNO's too
)
@pytest.mark.slow
def test_every_scorer_that_cannot_read_stops_a_run(
    rehearse, monkeypatch, tmp_path, number, readers
):
    monkeypatch.setattr(trials, "check_captions", check_captions)
    result = rehearse(number)
    failed = re.findall(r"FAILED +scorer (\S+): .* loaded wrongly", result.stderr)
    assert (result.exit_code, sorted(failed)) == (1, sorted(readers.split()))
    assert not (tmp_path / "outputs").exists()


def test_a_scorer_that_cannot_be_had_can_be_left_out(rehearse, without):
    without("hps-v2.0")
    result = rehearse(7, "--limit=1", "--method=oracle", "--metric=clip", "--json")
    report = json.loads(result.stdout)
    assert (report["partial"], list(report["checkpoints"])) == (True, ["clip"])
    assert "hpsv2" in {claim["metric"] for claim in report["not_run"]}


def test_fetch_names_a_copy_that_lacks_its_weights(world, without, tmp_path):
    without("sdxl")
    no_unet = shutil.ignore_patterns("diffusion_pytorch_model.safetensors")
    shutil.copytree(world / "sdxl", tmp_path / "files" / "sdxl", ignore=no_unet)
    assert "files are missing from its unet folder" in run("table", 4, "--fetch").stderr


def test_the_colour_classifier_is_tried_though_the_first_prompt_has_no_colour(
    rehearse, monkeypatch
):
    monkeypatch.setattr(ColorNamer, "__call__", lambda *_: 1 / 0)
    assert statuses(rehearse(4, "--check", "--json"))["scorer geneval"] == "FAILED"


def test_the_forecast_scales_the_passes_to_the_budget_and_the_rest_to_the_pixels(monkeypatch):
    """On a clock that only the denoiser moves, by a second a pass."""
    from diffusers import UNet2DConditionModel

    now, forward = [0.0], UNet2DConditionModel.forward

    def ticking(self, x, *arguments, **keywords):
        now[0] += len(x) * x[0].numel() / (4 * 16 * 16)
        return forward(self, x, *arguments, **keywords)

    monkeypatch.setattr(UNet2DConditionModel, "forward", ticking)
    monkeypatch.setattr(timing.Stopwatch, "clock", lambda self: now[0])
    Path("p.txt").write_text("red\nblue\ngreen")  # which the judge, with its one size, leaves out
    for size in (64, 128):
        options = [
            "--model=mini-sdxl",
            "--method=stable-noise",
            "--prompts=p.txt",
            f"--size={size}",
        ]
        result = run("table", 2, "--mini", "--check", "--json", "--device=cpu", *options)
        rows = json.loads(result.stdout)["forecast"]["rows"]
        # 20 guided steps; 4 round trips of 3 guided and 3 plain steps; Eq. 12 before and after.
        assert [row["seconds"] for row in rows] == pytest.approx([3 * 40, 3 * (40 + 36 + 2)])


@pytest.mark.parametrize("number", [3, 4, 5, 7])  # these have every scorer, and NPNet
@pytest.mark.slow
def test_random_weights_need_no_checkpoint_and_leave_nothing(
    rehearse, without, monkeypatch, tmp_path, number
):
    def narrow(source):
        config = true(source)
        if source == "mask2former":
            config.backbone_config.depths, config.encoder_layers = [1] * 4, 1
            return config
        return transformers.CLIPConfig(text_config=NARROW, vision_config=NARROW)

    true = random_weights.configuration
    monkeypatch.setattr("oracle_repro.metrics.checkpoints.configuration", narrow)
    without(*SOURCES.keys() - {"drawbench", "pick-a-pic", "geneval", "coco-captions"})
    monkeypatch.setenv("ORACLE_REPRO_CACHE", str(tmp_path / "cache"))
    result = rehearse(number, "--check", "--random-weights")
    assert result.exit_code == 0, result.output
    assert "Nothing was stored" in result.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["files"]
    assert not random_weights.weights_are_random()


@pytest.mark.parametrize(
    ("source", "kind"),
    [("pickscore", "CLIPModel"), ("mask2former", "Mask2FormerForUniversalSegmentation")],
)
def test_a_random_scorer_is_as_large_as_the_published_file(source, kind):
    with torch.device("meta"):
        network = getattr(transformers, kind)(random_weights.configuration(source))
    assert 4e-6 * network.num_parameters() == pytest.approx(SOURCES[source].megabytes, rel=0.005)


def test_fetch_needs_no_gpu_and_goes_on_past_what_is_missing(without):
    without("pickscore")
    result = run("table", 3, "--fetch", "--json")
    found = statuses(result)
    assert (result.exit_code, found.pop("files pickscore")) == (1, "FAILED")
    assert set(found.values()) == {"ok"}
    assert {"files sdxl-turbo", "files clip-h", "files hps-v2.1", "files clip-l"} <= found.keys()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--random-weights", "are for --check"),
        ("--check --fetch", "not both"),
        ("--check --format=csv", "as text or with --json"),
        ("--check --size=100", "multiple of 16"),
        ("--check --method=reno", "no method in Table 2"),
    ],
)
def test_options_that_do_not_go_together(options, message):
    result = run("table", 2, *options.split())
    assert (result.exit_code, message in result.stderr) == (1, True)
