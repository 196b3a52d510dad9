import re

import pytest

from tests.support.commands import ROOT, python


@pytest.mark.slow
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a clone")
def test_the_benchmark_times_both_sides_and_names_a_wrong_case():
    done = python("-m", "benchmarks", "prompts", "--against=HEAD", "--runs=2")
    times = r"[\d.]+ \([\d.]+ to [\d.]+\)"
    assert re.search(rf"`prompts` \| {times} \| {times} \| [\d.]+ ", done.stdout), done.stderr
    assert "There is no case 'table9'" in python("-m", "benchmarks", "table9").stderr
