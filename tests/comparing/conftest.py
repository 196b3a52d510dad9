import pytest

from oracle_repro import compare
from tests.support.commands import run


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "nothing")  # so that the path is restored afterwards


@pytest.fixture
def quick():
    """Three prompts on the one-step miniature, without controls."""
    usual = {"models": "mini-turbo", "metrics": "judge", "limit": 3, "controls": False}
    return lambda *methods, **changes: compare(
        **usual | {"methods": methods, "device": "cpu", "progress": False} | changes
    )


@pytest.fixture
def command():
    return lambda *options: run("compare", "--model=mini-turbo", "--limit=3", *options)
