import gc
import os
from functools import cache
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def narrow():
    """Narrow pipelines by name, shared between tests. A test that alters one calls `build`."""
    from tests.support.pipelines import build

    @cache
    def get(name, dtype=None):
        return build(name).to(dtype=dtype, silence_dtype_warnings=True)

    return get


@pytest.fixture(scope="session")
def minis():
    """The trained miniatures by name, shared between tests."""
    from oracle_repro import load_pipeline

    @cache
    def get(name, dtype=None):
        pipe = load_pipeline(name, device="cpu", dtype=dtype)
        pipe.set_progress_bar_config(disable=True)
        return pipe

    return get


@pytest.fixture(scope="session")
def mini(minis):
    return minis("mini-sdxl")


@pytest.fixture(scope="session")
def data():
    folder = os.environ.get("ORACLE_REPRO_TEST_DATA")
    if not folder:
        pytest.skip("set ORACLE_REPRO_TEST_DATA to the third-party data (see docs/architecture.md)")
    return Path(folder)


@pytest.fixture(scope="session", autouse=True)
def no_helpers():
    """They would not see what a test has patched."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("oracle_repro.engine.helpers.MOST_PROCESSES", 1)
        yield


@pytest.fixture(autouse=True, scope="module")
def quick_collections():
    """A table collects garbage after each network, and would go through all imports each time."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    """No test reads or fills the cache of whoever runs it."""
    monkeypatch.setenv("ORACLE_REPRO_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.delenv("ORACLE_REPRO_FILES", raising=False)


@pytest.fixture(scope="session")
def scorer_files(tmp_path_factory):
    from tests.support.scorers import write_all

    write_all(root := tmp_path_factory.mktemp("scorers"))
    return root


@pytest.fixture
def scorers(scorer_files, monkeypatch):
    """The real scorers load narrow random weights, from the folder that this gives."""
    from tests.support.scorers import use_narrow_scorers

    use_narrow_scorers(monkeypatch, scorer_files)
    return scorer_files


@pytest.fixture(scope="session")
def narrow_npnet(tmp_path_factory):
    """A file in the published layout, for the narrow SDXL at 64×64."""
    import torch

    from tests.support.npnet import published_state

    torch.save(published_state(8, 24), path := tmp_path_factory.mktemp("npnet") / "sdxl.pth")
    return path
