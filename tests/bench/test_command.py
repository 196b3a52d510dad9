"""`oracle-repro bench`. No test here depends on how long anything takes."""

import json

import pytest
import torch

from oracle_repro.bench import run as bench_run
from oracle_repro.bench import timing
from oracle_repro.methods.calls import make_job
from oracle_repro.methods.oracle import maps
from oracle_repro.methods.oracle.method import Oracle
from oracle_repro.methods.oracle.settings import READINGS
from oracle_repro.models.architecture import Architecture, stack_of, weight_bytes
from tests.support import plain
from tests.support.commands import run
from tests.support.measures import PROMPT, SMALL, step_error
from tests.support.pipelines import NAMES, build, save_configuration, text_of


@pytest.fixture(autouse=True)
def once(monkeypatch):
    monkeypatch.setattr(timing, "MOST_RUNS", 1)
    monkeypatch.setattr(timing, "ITERATIONS", 1)


def bench(*options):
    return run("bench", "--device=cpu", "--steps=1", *options)


@pytest.mark.parametrize("reading", READINGS)
@pytest.mark.parametrize("name", [NAMES[0], NAMES[2]])
def test_the_plain_version_is_the_independent_one(narrow, name, reading):
    job = make_job(pipe := narrow(name, torch.float64), PROMPT, 0, **SMALL)
    z, sampling, released = job.initial, job.sampling, reading == "released"
    weights = plain.token_weights(pipe, PROMPT, released)
    objective = plain.make_objective(pipe, PROMPT, z, weights, released, **vars(sampling))
    expected, _ = plain.optimise(objective, z, 0.005, 1)
    assert (
        step_error(
            timing.Plain(job, Oracle(eta=0.005, steps=1, reading=reading)).whole(), expected, z
        )
        < 1e-5
    )


def test_the_prompt_has_twenty_tokens(narrow, mini):
    for pipe in (narrow("sdxl"), mini):
        assert text_of(pipe).lead.tokens(bench_run.PROMPT).valid.sum() == 20


@pytest.mark.parametrize("name", ["sdxl-turbo", "sd3.5-medium"])
@pytest.mark.slow
def test_a_folder_of_configurations_is_enough(narrow, name, tmp_path):
    save_configuration(narrow(name), tmp_path)
    result = bench("--model", tmp_path, "--random-weights", "--size=64", "--json")
    report = json.loads(result.stdout)
    ours, other = report["ours"], report["plain"]
    assert (result.exit_code, report["agreement"]["agree"], report["note"]) == (0, True, None)
    assert (report["size"], report["weights"]) == (64, "random")
    assert report["guidance_scale"] == {"sdxl-turbo": 0, "sd3.5-medium": 4.5}[name]
    assert report["speedup"] == other["iteration_seconds"] / ours["iteration_seconds"]
    assert ours["sampling_steps"] == ours["call_seconds"] / report["sampling_step"]["seconds"]
    assert min(ours["peak_bytes"], other["peak_bytes"]) > 10**8


def test_random_weights_have_the_true_shapes_and_shared_layers_the_true_depth(tmp_path):
    save_configuration(pipe := build("sd3.5-medium"), tmp_path)
    pipe.text_encoder_2.config.dtype = torch.bfloat16  # a file's own dtype must not count
    pipe.text_encoder_2.config.save_pretrained(tmp_path / "text_encoder_2")
    architecture, cpu = Architecture(str(tmp_path)), torch.device("cpu")
    state = torch.get_rng_state()
    whole, shared = (architecture.with_random_weights(torch.float16, cpu, s) for s in (False, True))
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_default_dtype() == torch.float32
    for part in ("transformer", "text_encoder_2", "text_encoder_3"):
        true, built = (getattr(each, part).state_dict() for each in (pipe, whole))
        assert {k: v.shape for k, v in built.items()} == {k: v.shape for k, v in true.items()}
        assert {v.dtype for v in built.values()} == {torch.float16}
    assert len(stack_of(shared.text_encoder_2)) == 3
    assert weight_bytes(shared.text_encoder_2) < weight_bytes(whole.text_encoder_2)


def test_the_table_names_its_case_and_compares_precisions():
    result = bench("--model=mini-turbo", "--precisions")
    text = " ".join(result.stdout.split())
    for words in ("mini-turbo, its own weights, 64×64", "The two agree", "This is a miniature"):
        assert words in text
    assert text.count("has a cosine of 0.9") == 2


@pytest.mark.parametrize(("dtype", "error"), [("float32", 1.01), ("bfloat16", 1.15)])
@pytest.mark.slow
def test_a_wrong_saving_fails_the_command(monkeypatch, dtype, error):
    assert bench("--model=mini-sd3", "--dtype", dtype).exit_code == 0
    right = maps.guided_factors
    monkeypatch.setattr(maps, "guided_factors", lambda q, k, s, b: right(q, k, error * s, b))
    result = bench("--model=mini-sd3", "--dtype", dtype)
    assert (result.exit_code, "DISAGREE" in result.stdout) == (1, True)


@pytest.mark.parametrize(("megabytes", "code"), [(12, 0), (5, 1)])
def test_what_does_not_fit_is_not_run(monkeypatch, megabytes, code):
    monkeypatch.setattr(bench_run, "free_bytes", lambda device: megabytes * 10**6)
    result = bench("--json")
    assert result.exit_code == code
    if code:
        assert "lower --size" in result.stderr
        assert "Loading" not in result.stderr
    else:
        report = json.loads(result.stdout)
        assert (report["speedup"], report["agreement"], report["plain"]["fits"]) == (
            None,
            None,
            False,
        )
        assert report["ours"]["iteration_seconds"] > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--size=60", "multiple of 8"),
        ("--size=0", "from 8 to 8192"),
        ("--steps=0", "steps must be"),
        ("--reading=mine", "paper, released"),
        ("--dtype=int8", "no dtype"),
        ("--model=nowhere", "not a folder"),
        ("--offload", "needs a GPU"),
        ("--memory=24", "needs a CUDA device"),
        ("--dry-run --memory=-1", "memory must be"),
        ("--dry-run --offload --compile", "cannot be compiled"),
    ],
)
def test_bad_options(options, message):
    result = bench(*options.split())
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr


def test_a_folder_without_weights_or_with_a_file_missing_says_so(narrow, tmp_path):
    save_configuration(narrow("sdxl"), tmp_path)
    assert "--random-weights" in bench("--model", tmp_path, "--size=64").stderr
    (tmp_path / "unet" / "config.json").unlink()
    result = bench("--model", tmp_path, "--random-weights")
    assert (result.exit_code, "config.json" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("model_index.json", lambda x: x | {"made_by": "me"}, None),
        ("model_index.json", lambda x: {k: v for k, v in x.items() if "_3" not in k}, None),
        ("model_index.json", lambda x: [], "not an object"),
        ("model_index.json", lambda x: x | {"vae": ["os", "system"]}, "no known class"),
        ("transformer/config.json", lambda x: x | {"joint_attention_dim": 999}, "does not load"),
    ],
)
def test_an_edited_configuration(minis, tmp_path, file, change, message):
    save_configuration(minis("mini-sd3"), tmp_path)
    (tmp_path / file).write_text(json.dumps(change(json.loads((tmp_path / file).read_text()))))
    result = bench("--model", tmp_path, "--dry-run")
    assert result.exit_code == (1 if message else 0)
    assert (message or "Counting") in result.stderr


def test_the_counts_allow_for_compiling_and_for_float32():
    def needed(*options):
        case = ("--model=mini-sd3", "--dtype=bfloat16", "--dry-run", "--memory=0", "--json")
        return json.loads(bench(*case, *options).stdout)["ours"]["needed_bytes"]

    assert needed() < min(needed("--compile"), needed("--precisions"))
