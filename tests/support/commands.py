"""Runs the command in this process, or Python in one of its own."""

import os
import subprocess
import sys
from pathlib import Path

from typer.testing import CliRunner

from oracle_repro.cli import app

ROOT = Path(__file__).parents[2]


def python(*arguments, **variables):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | {name: str(value) for name, value in variables.items()},
        capture_output=True,
        text=True,
        check=False,
    )


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))
