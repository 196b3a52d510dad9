"""`load_pipeline` on folders, and on the true hub ids against a local stand-in for the hub."""

import json
import shutil

import pytest
import torch

from oracle_repro import (
    InputError,
    ModelUnavailableError,
    UnsupportedPipelineError,
    load_pipeline,
    oracle_noise,
)
from oracle_repro.miniature import WEIGHTS
from tests.support.commands import python
from tests.support.hub import local_hub
from tests.support.measures import PROMPT, SMALL
from tests.support.pipelines import NAMES, build


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp(name) for name in NAMES}
    for name, folder in folders.items():
        pipe = build(name)
        pipe.save_pretrained(folder)
        if "sdxl" in name:
            pipe.to(torch.float16).save_pretrained(folder, variant="fp16")
    return folders


def with_hub(hub, home, *arguments):
    # huggingface_hub reads its address when it is imported, hence another process.
    return python(*arguments, HF_ENDPOINT=hub.url, HF_HOME=home, HF_HUB_OFFLINE=0, HF_TOKEN="")


@pytest.mark.parametrize("name", NAMES)
def test_a_folder_gives_what_the_built_pipeline_gives(narrow, folders, name):
    keywords = {"seed": 0, "steps": 1, **SMALL}
    expected = oracle_noise(narrow(name), PROMPT + "!", **keywords)
    noise = oracle_noise(load_pipeline(folders[name], device="cpu"), PROMPT + "!", **keywords)
    assert noise.sampling == expected.sampling
    torch.testing.assert_close(noise.latents, expected.latents)


@pytest.mark.parametrize(
    ("name", "repository", "revision", "half_files"),
    [
        ("sdxl", "stable-diffusion-xl-base-1.0", "462165984030d82259a11f4367a4eed129e94a7b", True),
        ("sdxl-turbo", "sdxl-turbo", "71153311d3dbb46851df1931d3ca6e939de83304", True),
        (
            "sd3.5-medium",
            "stable-diffusion-3.5-medium",
            "b940f670f0eda2d07fbb75229e779da1ad11eb80",
            False,
        ),
    ],
)
@pytest.mark.slow
def test_a_name_fetches_its_pinned_revision_and_draws(
    folders, tmp_path, name, repository, revision, half_files
):
    options = ["--dtype=float16", "--height=64", "--width=64", "--num-inference-steps=2"]
    command = ["-m", "oracle_repro", "generate", PROMPT, "--model", name, "--steps=1", *options]
    with local_hub({f"stabilityai/{repository}": folders[name]}) as hub:
        run = with_hub(hub, tmp_path / "home", *command, "--out", tmp_path)
    assert run.returncode == 0, run.stderr
    assert {asked for asked, _ in hub.fetched} == {revision}
    assert {".fp16." in file for _, file in hub.fetched if "safetensors" in file} == {half_files}
    (record,) = tmp_path.glob("*/run.json")
    assert json.loads(record.read_text(encoding="utf-8"))["note"] is None


@pytest.mark.slow
def test_random_weights_fetch_the_configuration_alone(folders, tmp_path):
    command = ["-m", "oracle_repro", "bench", "--model=some/sdxl", "--dry-run", "--size=64"]
    with local_hub({"some/sdxl": folders["sdxl"]}) as hub:
        run = with_hub(hub, tmp_path, *command)
    assert run.returncode == 0, run.stderr
    assert {file[-5:] for _, file in hub.fetched} == {".json"}


AHEAD = """
import huggingface_hub.constants
from oracle_repro.models.files import download_pipeline, folder_of
from oracle_repro.models.loading import load_pipeline
before = folder_of("sdxl", "float16")
download_pipeline("sdxl", "float16")
huggingface_hub.constants.HF_HUB_OFFLINE = True
print(before, bool(folder_of("sdxl", "float16")), load_pipeline("sdxl", dtype="float16").unet.dtype)
"""


@pytest.mark.slow
def test_what_a_table_downloads_ahead_is_all_that_loading_needs(folders, tmp_path):
    with local_hub({"stabilityai/stable-diffusion-xl-base-1.0": folders["sdxl"]}) as hub:
        run = with_hub(hub, tmp_path, "-c", AHEAD)
    assert run.stdout == "None True torch.float16\n", run.stderr


def test_a_gated_model_says_how_to_log_in(tmp_path):
    command = ["-m", "oracle_repro", "generate", PROMPT, "--model=sd3.5-medium", "--out", tmp_path]
    with local_hub({}) as hub:
        run = with_hub(hub, tmp_path / "home", *command)
    assert run.returncode == 1
    (line,) = run.stderr.splitlines()
    assert "hf auth login" in line
    assert "folder" in line


def test_a_model_that_is_out_of_reach(tmp_path):
    with pytest.raises(ModelUnavailableError, match=r"stabilityai/sdxl-turbo.*connection"):
        load_pipeline("sdxl-turbo", local_files_only=True, cache_dir=tmp_path)


@pytest.mark.parametrize("halved", ["*", "text_encoder*"])
def test_a_folder_whose_parts_have_only_the_float16_files(folders, tmp_path, halved):
    folder = shutil.copytree(folders["sdxl"], tmp_path / "half")
    for plain in list(folder.glob(f"{halved}/*model.safetensors")):
        plain.unlink()
    pipe = load_pipeline(str(folder), device="cpu")
    assert {pipe.unet.dtype, pipe.text_encoder_2.dtype} == {torch.float32}


def test_options_reach_from_pretrained(folders):
    pipe = load_pipeline(folders["sd3.5-medium"], dtype="bfloat16", text_encoder_3=None)
    assert (pipe.text_encoder_3, pipe.transformer.dtype) == (None, torch.bfloat16)


def test_an_unsupported_model_is_refused_from_its_index_alone(tmp_path):
    for name in ("FluxImg2ImgPipeline", "WanPipeline", "IFPipeline", "AutoencoderKL", "Absent"):
        (tmp_path / "model_index.json").write_text(f'{{"_class_name": "{name}"}}')
        with pytest.raises(UnsupportedPipelineError, match=f"not a {name}"):
            load_pipeline(tmp_path)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("sdxl-base", "one of sdxl, sdxl-turbo"),
        ("./missing", "not a folder"),
        ("", "not a folder"),
        (WEIGHTS, "no model_index.json"),
        (__file__, "is a file"),
    ],
    ids=["misspelt", "missing", "empty", "parent", "file"],
)
def test_names_that_are_no_model(name, message):
    with pytest.raises(ModelUnavailableError, match=message):
        load_pipeline(name)


@pytest.mark.parametrize(
    "file",
    [
        "model_index.json",
        "unet/diffusion_pytorch_model.safetensors",
        "text_encoder/model.safetensors",
        "tokenizer/tokenizer.json",
    ],
)
def test_a_half_copied_file(tmp_path, file):
    folder = shutil.copytree(WEIGHTS / "mini-sdxl", tmp_path / "copy")
    (folder / file).write_bytes((folder / file).read_bytes()[:200])
    with pytest.raises(ModelUnavailableError, match="does not load"):
        load_pipeline(folder)


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("sdxl", "tokenizer/tokenizer.json"),
        ("sdxl", "tokenizer_2/tokenizer_config.json"),
        ("sdxl", "unet/*.safetensors"),
        ("sd3.5-medium", "tokenizer_3/tokenizer.json"),
    ],
)
def test_a_missing_file(folders, tmp_path, name, files):
    folder = shutil.copytree(folders[name], tmp_path / "copy")
    for file in list(folder.glob(files)):
        file.unlink()
    with pytest.raises(ModelUnavailableError, match="does not load"):
        load_pipeline(folder)


def test_weights_of_another_network(tmp_path):
    folder = shutil.copytree(WEIGHTS / "mini-sdxl", tmp_path / "copy")
    shutil.copy(folder / "text_encoder_2" / "model.safetensors", folder / "text_encoder")
    with pytest.raises(ModelUnavailableError, match="does not load"):
        load_pipeline(folder)


def test_diffusers_older_name_for_dtype():
    assert load_pipeline("mini-sdxl", torch_dtype=torch.float16).unet.dtype == torch.float16


@pytest.mark.parametrize(
    "keywords",
    [{"device": "cuda:99"}, {"device": "gpu"}, {"device": "meta"}, {"dtype": torch.int8}],
)
def test_a_device_or_dtype_that_does_not_exist(keywords):
    with pytest.raises(InputError, match=next(iter(keywords))):
        load_pipeline("mini-sdxl", **keywords)
