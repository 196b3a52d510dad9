"""Options and plugins. pytest only takes them from the root, and only once."""

import os

from hypothesis import settings

pytest_plugins = ["pytester", "tests.theory.claims"]

# Both are seeded. Choose the second with --hypothesis-profile=thorough.
settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=1000)
settings.load_profile("quick")

if "PYTEST_XDIST_WORKER" in os.environ:  # workers that each take every core slow one another down
    os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_addoption(parser):
    group = parser.getgroup("oracle-repro")
    group.addoption("--table", type=int, action="append", help="only this table of the paper")
    group.addoption("--record", action="store_true", help="store this run as the expected numbers")
    group.addoption("--full-size", action="store_true", help="run the full-size models (19 GB)")
