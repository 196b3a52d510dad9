"""The engine's CUDA branches. .ci/run takes these through an emulated device."""

import json

import pytest
import torch

from oracle_repro import compare
from oracle_repro.engine.experiment import Experiment, Row, Setup
from oracle_repro.engine.plan import Plan
from oracle_repro.engine.run import run
from oracle_repro.engine.store import Store
from oracle_repro.models.state import checksum
from oracle_repro.prompts.registry import load_prompts
from tests.support import commands
from tests.support.marks import needs_cuda

pytestmark = [pytest.mark.gpu, needs_cuda]
QUICK = {"models": "mini-turbo", "metrics": "saturation", "controls": False, "progress": False}


def test_the_timed_samples_are_drawn_alone_and_the_others_together(tmp_path):
    experiment = Experiment(
        models={"mini-turbo": Setup()},
        prompts={"few": load_prompts("shapes")[:7]},
        rows={"gaussian": Row(label="Gaussian", method="gaussian")},
        metrics=["saturation"],
        fits_memory=True,
        timed_alone=2,
    )
    (arm,) = run(Plan(experiment, torch.device("cuda", 0), Store(tmp_path))).arms
    found = {
        (x.prompt.text in arm.timed, x.record["provenance"]["batch_size"]) for x in arm.stored()
    }
    assert found == {(True, "1"), (False, "5")}


def test_stored_work_has_no_tf32_and_says_so(tmp_path):
    def watch(job):
        seen.add(torch.backends.cudnn.allow_tf32)
        return job.initial

    seen = set()
    result = compare(methods=watch, limit=1, store=tmp_path, **QUICK)
    assert (seen, torch.backends.cudnn.allow_tf32) == ({False}, True)
    assert {origin["tf32"] for origin in result.data["provenance"]} == {"off"}


def test_a_checksum_takes_next_to_no_memory():
    weight = torch.ones(2**20 + 1, dtype=torch.float16, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    checksum(weight)
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < weight.nbytes / 10


def test_a_plug_in_that_runs_out_of_memory_gets_both_fallbacks(tmp_path):
    def greedy(job):
        if len(job.seeds) > 1 or not job.model.denoiser.is_gradient_checkpointing:
            held, size = [], torch.cuda.mem_get_info()[0]
            while size:  # it fails with the card full, and its frame still holds all of that
                try:
                    held.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
                except torch.OutOfMemoryError:
                    size //= 2
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return -job.initial

    result = compare(methods=greedy, limit=2, store=tmp_path, **QUICK)
    assert (result.lost, len(result.samples)) == ([], 4)


@pytest.mark.parametrize(
    "command",
    [
        "table 3 --mini --method=oracle --metric=saturation",
        "compare --model=mini-turbo --method=own.py:peek --no-controls",
    ],
    ids=["table", "compare"],
)
def test_offloading_is_recorded_and_passes_the_check(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(
        "def peek(job):\n    job.images(job.initial)\n    return -job.initial"
    )
    words = [*command.split(), "--limit=1", "--offload"]
    done = commands.run(*words, "--json")
    assert done.exit_code == 0, done.output
    report = json.loads(done.stdout)
    assert (report["lost"], {x["offloaded"] for x in report["provenance"]}) == ([], {"yes"})
    done = commands.run(*words, "--check", "--random-weights")
    assert done.exit_code == 0, done.output


def test_the_reviewers_command_reaches_its_verdict_on_every_gpu(tmp_path):
    """One prompt of each set is too long for CLIP. Random weights gain nothing."""
    workers = min(2, torch.cuda.device_count())
    done = commands.python(
        *"-m pytest reproductions -m gpu --table 2 -p tests.support.narrow -rN".split(),
        *["--store", tmp_path, "-n", workers, "--method=oracle", "--metric=hpsv2", "--metric=clip"],
        COLUMNS=200,
    )
    assert "Table 2 is not reproduced: Oracle reaches" in done.stdout, done.stdout + done.stderr
    assert (done.returncode, "images failed" in done.stdout) == (1, False)
    assert len(list(Store(tmp_path).everything())) == 2 * 2 * 10
