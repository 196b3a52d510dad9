"""After `--fetch`, a run makes no network call."""

import shutil

import pytest
import torch

from oracle_repro.downloads.sources import SOURCES
from oracle_repro.models.files import is_whole
from tests.support.commands import python
from tests.support.hub import local_hub
from tests.support.pipelines import build

# huggingface_hub reads its address when it is imported, hence another process.
COMMAND = """
import os, sys, traceback, pytest
from pathlib import Path
from oracle_repro.cli import app
from tests.support.scorers import use_narrow_scorers
use_narrow_scorers(pytest.MonkeyPatch(), Path(os.environ["ORACLE_REPRO_FILES"]))
from oracle_repro.paper import definitions
setup = definitions.Setup
definitions.Setup = lambda **given: setup(**given | {"num_inference_steps": 2})
def refuse(event, _):
    if event == "socket.connect":
        traceback.print_stack()
        os._exit(9)
if "--fetch" not in sys.argv:
    sys.addaudithook(refuse)
app()
"""


@pytest.mark.slow
def test_a_fetch_shows_progress_and_then_a_run_opens_no_connection(world, tmp_path):
    files, home = tmp_path / "files", tmp_path / "home"
    files.mkdir()
    for name in ("imagereward", "bert-vocabulary", "clip-vocabulary", "clip-l", "aesthetics"):
        (files / name).symlink_to(world / name)
    build("sdxl", sample_size=8).to(torch.float16).save_pretrained(
        tmp_path / "sdxl", variant="fp16"
    )
    served = {
        SOURCES[name].origin: world / name for name in ("hps-v2.0", "pickscore", "golden-noise")
    }
    (tmp_path / "prompts.txt").write_text("a cat")
    table = ["-c", COMMAND, "table", 7, "--prompts", tmp_path / "prompts.txt", "--store", tmp_path]
    with local_hub(served | {"stabilityai/stable-diffusion-xl-base-1.0": tmp_path / "sdxl"}) as hub:
        variables = {"HF_ENDPOINT": hub.url, "HF_HOME": home, "HF_HUB_OFFLINE": 0, "HF_TOKEN": ""}
        variables |= {"ORACLE_REPRO_FILES": files, "TQDM_POSITION": -1}  # bars without a terminal
        fetched = python(*table, "--fetch", **variables)
        assert fetched.returncode == 0, fetched.stderr
        assert "Downloading sdxl, about 7.0 GB" in fetched.stdout
        assert "HPS_v2_compressed.pt: 100%" in fetched.stderr
        checked = python(*table, "--device=cpu", **variables)
    assert checked.returncode == 0, checked.stdout + checked.stderr
    assert "ok      golden-noise on sdxl" in checked.stderr
    assert "Made 3 of 3 images" in checked.stderr


@pytest.mark.parametrize(
    "lacking", ["unet/*-00002-*", "unet/config.json", "tokenizer/tokenizer.json", "scheduler/*"]
)
def test_a_download_that_was_cut_short_is_not_whole(narrow, tmp_path, lacking):
    narrow("sdxl").save_pretrained(tmp_path, max_shard_size="1MB")
    part = tmp_path / lacking.partition("/")[0]
    assert is_whole(part, None)
    assert not is_whole(tmp_path / "unet", "fp16")
    shutil.move(next(tmp_path.glob(lacking)), tmp_path / "elsewhere")
    assert not is_whole(part, None)
