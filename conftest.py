"""Options and plugins. pytest only takes them from the root, and only once."""

import os
from pathlib import Path

import pytest
from hypothesis import settings

from oracle_repro.process import tune
from tests.support.marks import wants_gpu

REPRODUCTIONS = Path(__file__).parent / "reproductions" / "conftest.py"

pytest_plugins = ["pytester", "tests.theory.claims"]

# Both are seeded. Choose the second with --hypothesis-profile=thorough.
settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=1000)
settings.load_profile("quick")

tune()

if "PYTEST_XDIST_WORKER" in os.environ:  # workers that each take every core slow one another down
    os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_addoption(parser):
    group = parser.getgroup("oracle-repro")
    for name, kind, text in [
        ("--table", int, "only this table of the paper"),
        ("--model", str, "only this model of a table"),
        ("--prompts", str, "this prompt set or file instead"),
        ("--method", str, "only this row, and Gaussian noise"),
        ("--metric", str, "only this metric of a table"),
    ]:
        group.addoption(name, type=kind, action="append", default=[], help=text)
    group.addoption("--column", help="the column or key of --prompts that holds the prompts")
    group.addoption("--reading", default="paper", help="of Oracle: paper or released")
    group.addoption("--limit", type=int, help="only the first N prompts")
    group.addoption("--all-prompts", action="store_true", help="even for Stable Noise")
    group.addoption("--seeds", type=int, help="images for each prompt and method, and no more")
    group.addoption("--decide", action="store_true", help="add seeds until decided; no baselines")
    group.addoption("--hours", type=float, help="add seeds for up to so many hours from now")
    group.addoption("--details", action="store_true", help="print every level and gain")
    group.addoption("--store", help="default: outputs/store; for -m mini, a temporary folder")
    group.addoption("--device", help="default: one GPU for each worker, or else the CPU")
    group.addoption("--dtype", help="of the models; default: the table's")
    group.addoption("--offload", action="store_true", help="keep idle networks on the CPU")
    group.addoption("--record", action="store_true", help="store this run as the expected numbers")
    group.addoption("--slow", action="store_true", help="also run the tests that take long")
    group.addoption("--full-size", action="store_true", help="run the full-size models (19 GB)")


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    """The whole suite, and only that, takes several workers by default."""
    given = config.option
    is_whole = not (given.file_or_dir or given.keyword or given.usepdb or given.capture == "no")
    if is_whole and getattr(given, "numprocesses", 0) is None and not wants_gpu(config):
        given.numprocesses = 0 if hasattr(config, "workerinput") else min(4, os.cpu_count() or 1)


def pytest_collection_modifyitems(config, items):
    """Whoever names a file, a keyword or a mark gets its slow tests too."""
    given = config.option
    if not (given.slow or given.file_or_dir or given.keyword or given.markexpr):
        config.hook.pytest_deselected(items=[x for x in items if x.get_closest_marker("slow")])
        items[:] = [x for x in items if not x.get_closest_marker("slow")]


def pytest_configure(config):
    """A run that could check nothing must not end green."""
    given = config.option
    if wants_gpu(config) and not given.collectonly and given.device != "cpu":
        import torch

        if not torch.accelerator.is_available():
            raise pytest.UsageError(
                "There is no GPU here; `pytest reproductions -m mini` needs none."
            )
    if given.table and not config.pluginmanager.has_plugin(str(REPRODUCTIONS)):
        raise pytest.UsageError("--table is for `pytest reproductions`.")
