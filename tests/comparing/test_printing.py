"""What a plug-in prints stays out of a command's result."""

import json
from pathlib import Path

import pytest

from tests.support.commands import python, run

TALKATIVE = """
import os
print("said on import")
def mine(job):
    print("said by the method")
    os.system("echo said by a program")
    return -job.initial
def breadth(images, texts):
    print("said by the metric")
    return [image.width for image in images]
"""


@pytest.fixture(autouse=True)
def plug_in(own_folder):
    Path("a.py").write_text(TALKATIVE)


@pytest.mark.parametrize("mode", [[], ["--dry-run"], ["--check"]])
def test_in_a_comparison(command, mode):
    done = command("--method=a.py:mine", "--metric=a.py:breadth", "--no-controls", "--json", *mode)
    assert (type(json.loads(done.stdout)), "said on import" in done.stderr) == (dict, True)


def test_in_generate_and_score():
    Path("prompts.txt").write_text("a ring\n")
    drawn = run("generate", "a ring", "--model=mini-turbo", "--method=a.py:mine")
    (folder := Path("images")).mkdir()
    Path(drawn.stdout.strip()).rename(folder / "0.png")
    scored = run("score", folder, "--prompts=prompts.txt", "--metric=a.py:breadth", "--json")
    assert (type(json.loads(scored.stdout)), "by the metric" in scored.stderr) == (dict, True)


@pytest.mark.slow
def test_from_a_program_that_it_starts_on_a_worker(tmp_path):
    options = "--model=mini-turbo --metric=judge --limit=1 --no-controls --json --workers=1"
    own = f"--method={tmp_path}/a.py:mine", f"--store={tmp_path}/store"
    done = python("-m", "oracle_repro", "compare", *options.split(), *own)
    assert (json.loads(done.stdout)["lost"], "said by a program" in done.stderr) == ([], True)
