"""A pytest plug-in that runs the reviewer's own command on narrow models, with no download.

    pytest reproductions -m gpu --table 2 -p tests.support.narrow --published FOLDER --store STORE

FOLDER has `drawbench.csv` and `pickscore.csv`. Without it, each set has a few made-up prompts.
"""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

WORLD = "ORACLE_REPRO_NARROW"  # the first process writes the files, and its workers read them
SETS = ("drawbench", "pick-a-pic")
TEXTS = [
    "a red cube",
    "two dogs and a cat",
    "a ring and " * 30 + "a cross",
    "A sign: 'Hi!'",
    "rain",
]


def pytest_addoption(parser):
    parser.addoption("--published", type=Path, help="a folder with the published prompt files")


def write(root, published):
    from tests.support.rehearsal import write_world
    from tests.support.scorers import path_of, use_narrow_scorers, write_all

    with pytest.MonkeyPatch.context() as patch:
        for folder in ("scorers", "files"):
            (root / folder).mkdir()
        use_narrow_scorers(patch, root / "scorers")
        write_all(root / "scorers")
    write_world(root / "files", root / "scorers", shallow=True)
    for name in SETS if published else ():
        (path := path_of(root / "files", name)).parent.mkdir()
        shutil.copy(published / path.name, path)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    # An emulated device must be in place before these import torch.
    from dataclasses import replace

    from oracle_repro.prompts.prompt import Prompt
    from oracle_repro.prompts.registry import PROMPT_SETS
    from tests.support.rehearsal import cut_budgets
    from tests.support.scorers import repin, use_narrow_scorers

    def use_sets(patch, files):
        for name in SETS:
            if published:
                repin(patch, files, name)
            else:
                few = [Prompt(f"{name[0]}. {text}") for text in TEXTS]
                patch.setitem(PROMPT_SETS, name, replace(PROMPT_SETS[name], load=few.copy))

    patch, published = pytest.MonkeyPatch(), config.option.published
    config.add_cleanup(patch.undo)
    if not config.option.store:
        raise pytest.UsageError("Give --store, so that random results stay out of the real one.")
    if WORLD not in os.environ:
        patch.setenv(WORLD, root := tempfile.mkdtemp())
        config.add_cleanup(lambda: shutil.rmtree(root))
        write(Path(root), published)
    use_narrow_scorers(patch, files := Path(os.environ[WORLD], "files"))
    cut_budgets(patch, files, keeps_half=True, use_sets=use_sets)
    if not published:  # or all of so few would be drawn alone
        patch.setattr("oracle_repro.paper.selection.TIMED_ALONE", 2)
