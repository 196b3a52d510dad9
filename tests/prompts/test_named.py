"""The named prompt sets."""

import hashlib
import shutil
import zipfile
from collections import Counter

import pytest

from oracle_repro import FileUnavailableError, InputError, load_prompts
from oracle_repro.prompts import published
from tests.support.prompt_sets import use_made_up_sets
from tests.support.scorers import path_of


def test_the_published_drawbench_and_geneval_match_their_pins(data, tmp_path, monkeypatch):
    monkeypatch.setenv("ORACLE_REPRO_FILES", str(tmp_path))
    for name, file in [("drawbench", "drawbench.csv"), ("geneval", "geneval-prompts.jsonl")]:
        (tmp_path / name).mkdir()
        shutil.copyfile(data / file, path_of(tmp_path, name))
    assert len({prompt.text for prompt in load_prompts("DrawBench")}) == 200
    counts = Counter(prompt.category for prompt in load_prompts("geneval"))
    assert list(counts.values()) == [80, 99, 80, 94, 100, 100]


def test_pick_a_pic_has_the_89_rows(tmp_path, monkeypatch):
    use_made_up_sets(monkeypatch, tmp_path)
    rows = [int(prompt.text.split()[1]) for prompt in load_prompts("pick-a-pic")]
    assert len(rows) == 89
    assert set(range(101)) - set(rows) == {11, 20, 34, 42, 43, 46, 51, 61, 64, 74, 87, 93}


def test_coco_has_each_images_first_caption_as_it_was_typed(tmp_path, monkeypatch):
    use_made_up_sets(monkeypatch, tmp_path)
    prompts = load_prompts("coco")
    assert [prompt.text for prompt in prompts] == ["A dog.", "A dog.", " A cat.\n"]
    assert prompts[2].file_name == "000000000009.jpg"

    packed = path_of(tmp_path, "coco-captions")
    captions = zipfile.Path(packed, "annotations/captions_val2017.json").read_bytes()
    packed.unlink()
    packed.with_name("captions_val2017.json").write_bytes(captions)
    with pytest.raises(FileUnavailableError, match="not the published file"):
        load_prompts("coco")
    monkeypatch.setattr(published, "CAPTIONS_SHA256", hashlib.sha256(captions).hexdigest())
    assert load_prompts("coco") == prompts


def test_an_unknown_name_lists_the_sets():
    with pytest.raises(InputError, match="not a file, a folder or one of drawbench, pick-a-pic"):
        load_prompts("drawbnch")
