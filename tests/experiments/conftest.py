import pytest

from oracle_repro.experiments.engine import run_table
from oracle_repro.experiments.plan import Options


@pytest.fixture
def small(tmp_path):
    """Runs a few prompts of Table 3, whose one-step model is the quickest."""

    def run(number=3, **changes):
        options = {"methods": ["oracle"], "limit": 4, "batch_size": 2, "store": tmp_path / "store"}
        return run_table(number, "mini", Options(**options | {"device": "cpu"} | changes))

    return run
