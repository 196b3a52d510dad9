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
def mini():
    from oracle_repro import load_pipeline

    pipe = load_pipeline("mini-sdxl", device="cpu")
    pipe.set_progress_bar_config(disable=True)
    return pipe


@pytest.fixture(scope="session")
def data():
    folder = os.environ.get("ORACLE_REPRO_TEST_DATA")
    if not folder:
        pytest.skip("set ORACLE_REPRO_TEST_DATA to the third-party data (see docs/architecture.md)")
    return Path(folder)
