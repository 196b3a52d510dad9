"""The guide and the folder of examples run as they are written, on fewer prompts."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.support.commands import ROOT, run
from tests.support.pipelines import aura_flow

GUIDE = (ROOT / "docs" / "guide.md").read_text("utf-8")
FILES = {path.name: path.read_text("utf-8") for path in (ROOT / "examples").glob("*.*")}
COMMANDS = [
    found.replace("\\\n", "")
    for text in (GUIDE, *FILES.values())
    for found in re.findall(r"^(?:[$#] )?oracle-repro (compare (?:.*\\\n)*.*)", text, re.M)
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return shutil.copytree(ROOT / "examples", tmp_path_factory.mktemp("examples") / "copy")


def test_the_guide_shows_the_whole_of_its_file_and_every_file_is_run():
    blocks = re.findall(r"```python\n(.*?)```", GUIDE, re.S)
    assert (FILES["mine.py"] in blocks, len(FILES["mine.py"].splitlines()) <= 25) == (True, True)
    assert [name for name in FILES if name not in " ".join(COMMANDS)] == []


@pytest.mark.parametrize("line", dict.fromkeys(COMMANDS))
@pytest.mark.slow
def test_a_command_runs(line, folder, monkeypatch):
    monkeypatch.chdir(folder)
    words = shlex.split(line.replace("steps 20", "steps 2").partition(" > ")[0])
    if "FOLDER" in words:
        aura_flow().save_pretrained("FOLDER")
        words[words.index("drawbench")] = "shapes"
        words += ["--num-inference-steps=2", "--metric=saturation"]
        words[words.index("seed-pruning")] += "(scorer=mini-clip)"
    done = run(*words, "--limit=2", "--device=cpu")
    assert (done.exit_code, "Failed" in done.stdout) == (0, False), done.output
    if "--plot" in words:
        assert Path(words[words.index("--plot") + 1]).stat().st_size > 5000
