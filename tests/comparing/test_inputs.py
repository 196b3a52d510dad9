"""Models, prompts and options, the experiment file, and what is refused."""

import json
import shutil
from pathlib import Path

import accelerate
import numpy as np
import PIL.Image
import pytest
import torch

from oracle_repro import InputError, compare, load_pipeline
from oracle_repro.miniature import WEIGHTS
from oracle_repro.models.describing import describe
from oracle_repro.models.traits import MINIATURE_NOTE
from tests.support.commands import python, run
from tests.support.hub import local_hub
from tests.support.pipelines import build


def test_a_name_a_folder_a_pipeline_and_a_function_give_the_same_images(quick):
    shutil.copytree(WEIGHTS / "mini-turbo", "copy")
    Path("a.py").write_text(
        "import oracle_repro\nload = lambda: oracle_repro.load_pipeline('copy')"
    )
    models = ["mini-turbo", "copy", load_pipeline("copy", device="cpu"), "a.py:load"]
    result = quick("oracle(steps=1)", models=models, metrics="mini-clip", limit=2)
    names = ["mini-turbo", "copy", "StableDiffusionXLPipeline", "a.py:load"]
    scores = [[x["mini-clip"] for x in result.samples if x["model"] == name] for name in names]
    assert (scores, len(scores[0]), result.data["note"]) == ([scores[0]] * 4, 4, MINIATURE_NOTE)


@pytest.mark.slow
def test_a_hub_id_is_pinned_to_its_revision(tmp_path):
    command = (
        "-m oracle_repro compare --model=some/turbo --method=gaussian --limit=2 --samples --json"
    )
    with local_hub({"some/turbo": WEIGHTS / "mini-turbo"}) as hub:
        variables = {
            "HF_ENDPOINT": hub.url,
            "HF_HOME": tmp_path,
            "HF_HUB_OFFLINE": 0,
            "HF_TOKEN": "",
        }
        done = python(*command.split(), f"--store={tmp_path}/store", "--device=cpu", **variables)
    sample, _ = json.loads(done.stdout)["samples"]
    record = json.loads(PIL.Image.open(sample["image"]).text["record"])
    assert (record["key"]["model"], sample["num_inference_steps"]) == (f"some/turbo@{'0' * 40}", 1)
    assert {revision for revision, file in hub.fetched if "safetensors" in file} == {"0" * 40}


def test_a_pipeline_is_known_by_what_it_holds():
    pipe = load_pipeline("mini-turbo", device="cpu")
    first = describe(pipe).identity
    pipe("a ring", num_inference_steps=1)
    assert describe(pipe).identity == describe(load_pipeline("mini-turbo")).identity == first
    changes = [
        lambda: pipe.unet.conv_in.bias.data.copy_(pipe.unet.conv_in.bias.flip(0)),
        lambda: pipe.enable_freeu(0.9, 0.2, 1.3, 1.4),
        lambda: pipe.scheduler.register_to_config(timestep_spacing="leading"),
        lambda: pipe.to(torch.bfloat16),
    ]
    assert len({first, *((change(), describe(pipe).identity)[1] for change in changes)}) == 5


def test_offloaded_weights_and_a_schedulers_shift_count_too():
    def identity(change):
        change(pipe := load_pipeline("mini-sd3", device="cpu"))
        accelerate.cpu_offload(pipe.transformer, torch.device("cpu"))
        return describe(pipe).identity

    changes = [bool, bool, lambda pipe: pipe.scheduler.set_shift(0.2)]
    changes.append(lambda pipe: pipe.transformer.proj_out.weight.data.mul_(2))
    assert len(set(map(identity, changes))) == 3


@pytest.mark.slow
def test_a_folder_of_a_true_architecture_is_checked_and_then_run(tmp_path):
    build("sd3.5-medium", sample_size=8).save_pretrained("sd3")
    Path("p.txt").write_text("a cat\na dog\n")
    Path("a.py").write_text("def broken(job):\n    return 1 / 0\n")
    options = ["compare", "--model=sd3", "--prompts=p.txt", "--metric=saturation", "--device=cpu"]
    options += ["--method=oracle", "--method=a.py:broken", "--num-inference-steps=1"]
    assert "no estimate of the time for sd3" in run(*options, "--dry-run").stdout
    checked = run(*options, "--check")
    assert (checked.exit_code, "return 1 / 0" in checked.stdout) == (1, True)
    assert not Path("outputs").exists()
    done = run(*options, "--json")
    data = json.loads(done.stdout)
    assert ("ok      oracle on sd3" in done.stderr, data["note"]) == (True, None)
    assert [cost["runs"] is None for cost in data["costs"]] == [False, False, True, False]
    assert (data["groups"][0]["guidance_scale"], data["costs"][1]["settings"]["steps"]) == (4.5, 2)


def test_a_family_has_its_own_key_and_its_own_traceback(command):
    source = (
        "from oracle_repro.models.sdxl import SDXL\n"
        "class Mine(SDXL):\n"
        "    def denoise(self, *arguments):\n"
        "        return super().denoise(*arguments) if {} else 1 / 0\n"
    )
    options, found = ["--family=a.py:Mine", "--method=oracle(steps=1)", "--no-controls"], []
    for works in (True, False):
        Path("a.py").write_text(source.format(works))
        found.append(json.loads((done := command(*options, "--json")).stdout))
    assert [(x["made"]["images"], len(x["lost"])) for x in found] == [(6, 0), (6, 3)]
    assert found[1]["lost"][0]["reason"].startswith("Mine.denoise (a.py, line 4) raised ZeroDiv")
    assert "else 1 / 0" in done.stderr


def test_sampling_options_reach_the_pipeline(quick, mini):
    asked = {"num_inference_steps": 2, "guidance_scale": 3, "negative_prompt": "a square"}
    asked |= {"height": 32, "width": 48}
    result = quick("gaussian", models="mini-sdxl", prompts=["a ring"], metrics=[], **asked)
    (sample,) = result.samples
    drawn = mini("a ring", generator=torch.Generator().manual_seed(sample["seed"]), **asked).images
    assert np.array_equal(drawn[0], PIL.Image.open(sample["image"]))


def test_a_comparison_reuses_a_tables_images(command):
    assert run("table", 3, "--mini", "--method=oracle", "--limit=3").exit_code == 0
    data = json.loads(command("--method=oracle", "--no-controls", "--json").stdout)
    assert data["made"] == {"images": 0, "scores": 0}


def test_an_experiments_paths_start_from_its_own_folder():
    (folder := Path("study")).mkdir()
    (folder / "a.py").write_text("def flip(job):\n    return -job.initial\n")
    (folder / "p.txt").write_text("a ring\n")
    Path("mine.txt").write_text("a square\na circle\n")
    text = 'models = "mini-turbo"\nprompts = "p.txt"\nmethods = ["a.py:flip"]\ncontrols = false\n'
    (folder / "e.toml").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    result = compare(folder / "e.toml", progress=False)
    assert [(x["method"], x["prompt"]) for x in result.samples][1] == ("a.py:flip", "a ring")
    done = run("compare", folder / "e.toml", "--prompts=mine.txt", "--plot=a.png", "--json")
    assert json.loads(done.stdout)["groups"][0]["count"] == 2
    assert sorted(path.name for path in Path().iterdir()) == [
        "a.png",
        "mine.txt",
        "outputs",
        "study",
    ]


def seed(images, texts):
    return [0] * len(images)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"methods": []}, "Name one method"),
        ({"methods": "orakle"}, "There is no method 'orakle'"),
        ({"methods": "oracle(0.1)"}, "NAME=VALUE"),
        ({"methods": "oracle(rate=1)"}, "oracle has no setting rate"),
        ({"methods": "oracle(eta=9)"}, "at most π/2"),
        ({"methods": "mine.py"}, "Say which method of that file"),
        ({"methods": lambda: None}, "must take a job"),
        ({"methods": "golden-noise"}, "None of the methods can run.* NPNet was trained"),
        ({"methods": {"gaussian": "oracle"}}, "give your method another"),
        ({"method": "oracle"}, "compare has no setting method"),
        ({"metrics": lambda images: None}, r"must take \(images, prompts\)"),
        ({"metrics": seed}, "a column seed already"),
        ({"prompts": ["the moon"]}, "The judge cannot tell"),
        ({"prompts": ["shapes", "shaeps"]}, "mix 'shapes'"),
        ({"prompts": []}, "one or more texts"),
        ({"prompts": "absent.txt"}, "is not a file"),
        ({"models": 3}, "A model must be"),
        ({"models": "sdxl", "prompts": None}, "Name the prompts"),
        ({"families": seed}, "must be a subclass of Model"),
        ({"budget": 0.5}, "from 1 to"),
        ({"budget": float("nan")}, "from 1 to"),
        ({"sweep": {"rate": [1]}}, "No method leaves a setting rate"),
        ({"sweep": {"eta": [0.1]}, "budget": [2, 3]}, "give one budget"),
        ({"height": 7}, "height must be"),
        ({"plot": "mine.py"}, "ends in"),
    ],
)
def test_bad_input_is_refused_before_any_image(quick, changes, message):
    with pytest.raises(InputError, match=message):
        quick("oracle(steps=1)", **changes)
    assert list(Path().rglob("*.png")) == []


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("a.py", "def mine(job:\n", "Cannot load the method a.py:mine (SyntaxError"),
        ("a.py", "import absent\n", "    import absent"),
        ("a.py", "def other(job): ...\n", "a.py has no mine; it defines other."),
        ("e.toml", "methods = oracle\n", "must be TOML"),
    ],
)
def test_a_bad_file_is_named(command, file, text, message):
    Path(file).write_text(text)
    done = command("--method=a.py:mine", *[file] * file.endswith("toml"))
    assert (done.exit_code, done.stdout, message in done.stderr) == (1, "", True)
