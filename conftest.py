"""Command-line options. pytest only takes them from the root, and only once."""


def pytest_addoption(parser):
    group = parser.getgroup("oracle-repro")
    group.addoption("--table", type=int, action="append", help="only this table of the paper")
    group.addoption("--record", action="store_true", help="store this run as the expected numbers")
    group.addoption("--full-size", action="store_true", help="run the full-size models (22 GB)")
