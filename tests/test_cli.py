"""The `oracle-repro` command."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from oracle_repro import oracle_noise
from oracle_repro.methods.registry import METHODS
from oracle_repro.miniature import WEIGHTS
from tests.support.commands import python, run

QUICK = ["--num-inference-steps=2", "--steps=1"]


def generate(*arguments):
    result = run("generate", *arguments)
    assert result.exit_code == 0, result.output
    folder = Path(result.stdout.strip()).parent
    return result, folder, json.loads((folder / "run.json").read_text(encoding="utf-8"))


def test_generate_writes_what_the_python_interface_gives(mini, tmp_path):
    prompt = "a red circle and a blue square"
    result, folder, record = generate(prompt, "--seed=3", "--device=cpu", "--out", tmp_path)
    noise = oracle_noise(mini, prompt, seed=3)
    for name, latents in [("gaussian", noise.initial), ("oracle", noise.latents)]:
        (expected,) = mini(prompt, latents=latents, guidance_scale=7.5).images
        assert np.array_equal(Image.open(folder / f"{name}.png"), expected)
    assert record["tokens"] == prompt.split()
    assert record["token_weights"] == noise.token_weights[0, 1:8].tolist()
    assert record["objective"][:-1] == noise.objective[:, 0].tolist()
    assert "miniature" in record["note"]
    assert "miniature" in result.stderr
    assert Image.open(folder / "comparison.png").width > 1000


def test_each_ablation_gives_a_different_trace_and_overwrites_nothing(tmp_path):
    ablations = [name for name in METHODS if name.startswith("oracle")]
    common = ["a red circle and a ring", "--num-inference-steps=2", "--out", tmp_path]
    runs = [generate(*common, "--method", method) for method in ablations]
    assert len({folder for _, folder, _ in runs}) == len(ablations)
    assert len({tuple(record["objective"]) for _, _, record in runs}) == len(ablations)


@pytest.mark.parametrize(
    ("method", "model", "options", "expected"),
    [
        ("initno", "mini-sd3", "--subject=red --set=rounds=1 --set=final-iterations=1", "denoiser"),
        ("stable-noise", "mini-sdxl", "--set=iterations=1", "denoiser"),
        ("reno", "mini-turbo", "--set=iterations=3", "scorer backward"),
        ("golden-noise", "mini-sdxl", "--num-inference-steps=2", "npnet"),
        ("best-of-n", "mini-turbo", "--set=scorer=judge", "decoder"),
    ],
)
@pytest.mark.slow
def test_each_baseline_draws_offline_and_reports_its_cost(
    tmp_path, method, model, options, expected
):
    choice = ["--method", method, "--model", model, "--out", tmp_path]
    _, folder, record = generate("a red ring", *choice, *options.split())
    assert Image.open(folder / f"{method}.png").size == (64, 64)
    assert record["cost"]["evaluations"][expected] > 0
    assert record.get("subjects") == (["red"] if method == "initno" else None)
    assert record["optimised_metrics"] == {"reno": ["mini-clip"], "best-of-n": ["judge"]}.get(
        method, []
    )


@pytest.mark.filterwarnings("default::oracle_repro.errors.PromptWarning")
@pytest.mark.parametrize(
    "prompt", ["../../$x^$ [/b] <b>!", "猫" * 300, ""], ids=["marks", "long", "empty"]
)
def test_any_prompt_stays_text(tmp_path, prompt):
    result, folder, record = generate(prompt, *QUICK, "--out", tmp_path)
    assert folder.parent == tmp_path
    assert record["prompt"] == prompt
    assert ("Warning: This model never learned" in result.stderr) == bool(prompt)


def test_a_copy_of_the_miniature_is_labelled_too(tmp_path):
    copy = shutil.copytree(WEIGHTS / "mini-sdxl", tmp_path / "copy")
    _, _, record = generate("a ring", *QUICK, "--model", copy, "--out", tmp_path)
    assert "miniature" in record["note"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("table 9 --mini", "no Table 9"),
        ("table 4 --mini --model sdxl", "no model in Table 4 called 'sdxl'"),
        ("table 4 --mini --method reno", "no method in Table 4 called 'reno'"),
        ("table 4 --mini --reading mine", "no reading"),
        ("table 4 --mini --format html", "no format"),
        ("table 4 --mini --store taken", "is a file"),
        ("table 4 --mini --store taken/in", "taken/in"),
        ("table 4 --mini --prompts absent.txt", "is not a file"),
        ("table 4 --mini --limit 0", "limit must be"),
        ("table 4 --mini --seeds -1", "seeds must be"),
        ("generate ring --model sdxl --eta 3", "eta, an angle"),
        ("generate ring --model sdxl --steps -1", "steps must be"),
        ("generate ring --model sdxl --method magic", "no method 'magic'"),
        ("generate ring --model sdxl --method reno --eta 1", "reno has no setting eta"),
        ("generate ring --model sdxl --method initno --set rounds=0", "rounds must be"),
        ("generate ring --model sdxl --set cfg_aware=no", "true or false"),
        ("generate ring --model sdxl --set steps", "NAME=VALUE"),
        ("generate ring --method reno", "draws in one step"),
        ("generate ring --model sd0.5", "not a folder, a hub id"),
        ("generate ring --height 60", "multiple of 8"),
        ("generate ring --out taken", "Cannot write in taken"),
        ("train --steps 0", "steps must be"),
    ],
)
def test_bad_input_gets_one_line_and_a_failing_exit(tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    Path("taken").write_text("a file")
    result = run(*command.split())
    assert (result.exit_code, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    assert message in line


@pytest.mark.parametrize(
    ("arguments", "absent"),
    [
        (["-m", "oracle_repro", "--help"], "torch"),
        (["-c", "from oracle_repro import load_pipeline, oracle_noise"], "diffusers"),
    ],
)
def test_heavy_libraries_load_only_when_needed(arguments, absent):
    result = python("-X", "importtime", *arguments)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0
    assert "oracle_repro" in imported
    assert absent not in imported
