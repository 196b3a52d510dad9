"""Checkpoints load late and strictly, and run no code."""

import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from oracle_repro import FileUnavailableError, InputError, MissingExtraError, errors, load_metric
from oracle_repro.metrics.registry import METRICS
from tests.support.photos import photo
from tests.support.scorers import path_of, repin


@pytest.fixture
def alter(scorers, tmp_path, monkeypatch):
    """Gives the path of a source's weights in a copy of the files, which the scorers then read."""

    def copy(source):
        for folder in scorers.iterdir():
            if folder.name != source:
                (tmp_path / folder.name).symlink_to(folder)
        shutil.copytree(scorers / source, tmp_path / source)
        monkeypatch.setenv("ORACLE_REPRO_FILES", str(tmp_path))
        return path_of(tmp_path, source)

    return copy


def score(name):
    return load_metric(name, device="cpu").score([photo("chelsea", (64, 64))], ["a cat"])


@pytest.mark.parametrize("fault", ["missing", "extra", "misshapen", "cut short"])
@pytest.mark.parametrize("name", ["imagereward", "pickscore", "aesthetics", "clip"])
def test_a_file_that_does_not_fit_is_refused(alter, name, fault):
    path = alter({"clip": "clip-l"}.get(name, name))
    safe = path.suffix == ".safetensors"
    state = {k: v.clone() for k, v in (load_file if safe else torch.load)(path).items()}
    last = max(state)
    if fault == "missing":
        del state[last]
    elif fault == "extra":
        state["stowaway"] = torch.ones(2)
    elif fault == "misshapen":
        state[last] = torch.ones(3, 3)
    (save_file if safe else torch.save)(state, path)
    if fault == "cut short":
        path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(FileUnavailableError, match=path.parent.name):
        score(name)


def test_a_pickle_runs_no_code(alter, tmp_path):
    class Toucher:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    torch.save({"state_dict": Toucher()}, alter("hps-v2.0"))
    with pytest.raises(FileUnavailableError, match="other than tensors"):
        score("hpsv2")
    assert not (tmp_path / "touched").exists()


def test_a_score_names_the_hash_that_was_checked(alter, tmp_path, monkeypatch):
    path = alter("hps-v2.0")
    repin(monkeypatch, tmp_path, "hps-v2.0")
    found = score("hpsv2")
    assert (found.scale, found.unit, found.version, found.n) == (100, "100 × cosine", 1, 1)
    assert "xswu/HPSv2@697403c" in found.checkpoints[0]
    shutil.copy(path_of(tmp_path, "hps-v2.1"), path)
    with pytest.raises(FileUnavailableError, match="not the published file") as refusal:
        score("hpsv2")
    assert found.checkpoints[0][-65:-1] in str(refusal.value)


@pytest.mark.parametrize("name", METRICS)
def test_nothing_is_fetched_before_the_first_image(monkeypatch, name):
    monkeypatch.setenv("ORACLE_REPRO_FILES", "absent")  # any fetch would fail on this
    metric = load_metric(name)
    assert metric.name == name
    with pytest.raises(InputError, match="or more images"):
        metric.score([], [])


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda name: None)
    with pytest.raises(MissingExtraError, match=r"open_clip.*\[metrics\]"):
        score("hpsv2")
