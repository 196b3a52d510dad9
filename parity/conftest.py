"""Builds the official packages' environment inside this one, sharing its several GB of torch."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

REQUIREMENTS = Path(__file__).with_name("requirements.txt")


@pytest.fixture(scope="session")
def official_python():
    if sys.prefix == sys.base_prefix:
        pytest.fail("Run this as `tox -e parity`, or in a virtual environment.", pytrace=False)
    folder = Path(sys.prefix, "official")
    if not folder.exists():
        venv.create(folder, with_pip=True)
    paths = sysconfig.get_paths("venv", {"base": folder, "platbase": folder})
    # Its own packages come first, so pip installs there only what must differ from ours.
    Path(paths["purelib"], "ours.pth").write_text(sysconfig.get_path("purelib"))
    python = Path(paths["scripts"], "python")
    install = [python, "-m", "pip", "install", "--quiet", "--no-warn-conflicts", "-r", REQUIREMENTS]
    subprocess.run(install, check=True)

    def run(*arguments):
        # On a GPU, hpsv2 would switch itself to half precision.
        subprocess.run(
            [python, *arguments], env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, check=True
        )

    return run
