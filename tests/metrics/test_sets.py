"""Vendi, the Fréchet distance and COCO's statistics."""

import zipfile

import numpy as np
import pytest
from scipy import linalg

from oracle_repro import FileUnavailableError, load_metric
from oracle_repro.metrics import coco
from oracle_repro.metrics.frechet import Gaussian, frechet_distance
from oracle_repro.metrics.vendi import vendi
from tests.support.photos import assorted
from tests.support.scorers import repin


def distance(a, b):
    return frechet_distance(Gaussian.fit(a), Gaussian.fit(b))


@pytest.mark.parametrize("width", [5, 200])
@pytest.mark.parametrize("kinds", [1, 2, 5])
def test_vendi_counts_equally_common_unrelated_kinds(kinds, width):
    rng = np.random.default_rng(0)
    directions = np.linalg.qr(rng.normal(size=(width, kinds)))[0].T
    features = np.tile(directions, (4, 1)) * rng.uniform(1, 9, (4 * kinds, 1))
    assert vendi(features) == pytest.approx(kinds)


@pytest.mark.parametrize("shape", [(30, 8), (8, 30), (8, 8)])
def test_vendi_is_that_of_its_authors_package(shape):
    from vendi_score.vendi import score_dual

    features = np.random.default_rng(0).normal(1, size=shape)
    features[0] = 0  # a black image can give this
    assert vendi(features) == pytest.approx(score_dual(features), rel=1e-9)


def test_the_frechet_distance_is_the_textbook_one():
    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=(n, 8)) @ rng.normal(size=(8, 8)) + n / 50 for n in (50, 70))
    first, second = np.cov(a.T), np.cov(b.T)
    trace = np.trace(first + second - 2 * linalg.sqrtm(first @ second).real)
    assert distance(a, b) == pytest.approx(((a.mean(0) - b.mean(0)) ** 2).sum() + trace)


def test_it_stays_exact_with_fewer_images_than_features():
    a = np.random.default_rng(0).normal(size=(10, 2048))
    a -= a.mean(0)
    assert distance(a, a) == pytest.approx(0, abs=1e-9)
    assert distance(a, a + 2) == pytest.approx(4 * 2048, rel=1e-12)
    assert distance(a, 3 * a) == pytest.approx(4 * a.var(0, ddof=1).sum(), rel=1e-12)


@pytest.mark.parametrize("packed", [True, False])
def test_cocos_statistics_are_built_once(scorers, tmp_path, monkeypatch, packed):
    (tmp_path / "inception-fid").symlink_to(scorers / "inception-fid")
    folder = tmp_path / "coco-images" / "val2017"
    folder.mkdir(parents=True)
    images = assorted()[:3]
    with zipfile.ZipFile(folder.with_suffix(".zip"), "w") as archive:
        for number, image in enumerate(images):
            image.save(path := folder / f"{number:012}.jpg", format="PNG")  # without loss
            archive.write(path, f"val2017/{path.name}")
    repin(monkeypatch, tmp_path, "coco-images")
    if packed:
        folder.rename(tmp_path / "gone")

    def measure(images):
        return load_metric("fid", device="cpu").score(images, [""] * len(images)).value

    with pytest.raises(FileUnavailableError, match="has 3 images, not COCO's 5000"):
        measure(images[:2])
    monkeypatch.setattr(coco, "COCO_IMAGES", 3)
    apart = measure(images[:2])
    folder.parent.rename(tmp_path / "no longer needed")
    assert measure(images) < 1e-6 * apart

    cached = load_metric("fid").statistics_path
    cached.write_bytes(cached.read_bytes()[:100])
    with pytest.raises(FileUnavailableError, match="damaged; delete it"):
        measure(images[:2])
    repin(monkeypatch, tmp_path, "inception-fid")
    assert load_metric("fid").statistics_path != cached
