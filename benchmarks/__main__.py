"""Times this checkout and an older commit in turns, on one machine."""

import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Annotated

import typer
from typer import Argument, Option

from benchmarks.cases import CASES, write_images
from benchmarks.summary import summary
from oracle_repro.cli.common import plain_messages
from oracle_repro.errors import OracleError, choose

ROOT = Path(__file__).parents[1]


def run_or_explain(words: list[str], folder: Path, variables: dict[str, str]) -> None:
    done = subprocess.run(words, cwd=folder, env=os.environ | variables, capture_output=True)
    if done.returncode:
        output = (done.stdout + done.stderr).decode(errors="replace")[-2000:]
        raise OracleError(f"`{' '.join(words)}` failed:\n{output}")


@dataclass(frozen=True)
class Side:
    root: Path  # of the code
    scratch: Path

    def folder(self, name: str) -> Path:
        return self.scratch / f"{self.root.name}-{name}"

    def seconds(self, name: str) -> float:
        folder = self.folder((case := CASES[name]).after or name)
        if not case.after:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
        elif not folder.exists():
            self.seconds(case.after)
        words = [sys.executable, *(word.replace("{root}", str(self.root)) for word in case.words)]
        variables = {"PYTHONPATH": str(self.root), "ORACLE_REPRO_CACHE": str(folder / "cache")}
        started = time.perf_counter()
        run_or_explain(words, folder, variables)
        return time.perf_counter() - started


def time_case(name: str, then: Side, now: Side, runs: int) -> str:
    case, old, new = CASES[name], list[float](), list[float]()
    if case.images:
        write_images(now.scratch, case.images)
    for _ in range(runs):
        old += [] if case.is_new else [then.seconds(case.instead or name)]
        new.append(now.seconds(name))
    before, ratio = (summary(old), f"{median(old) / median(new):.2f}") if old else ("", "")
    return f"| `{name}` | {before} | {summary(new)} | {ratio} | {case.target or ''} |"


def main(
    cases: Annotated[list[str] | None, Argument(help=f"Any of {', '.join(CASES)}.")] = None,
    against: Annotated[str, Option(help="The commit to compare with.")] = "daef7c5",
    runs: Annotated[int, Option(min=1, help="Of each case, on each side.")] = 3,
) -> None:
    """Print each case's seconds as a median and a range, and the ratio of the medians."""
    with plain_messages(models=False), TemporaryDirectory() as name:
        for case in cases or ():
            choose("case", case, CASES)
        scratch = Path(name)
        archive = str(scratch / "then.tar")
        run_or_explain(["git", "archive", "--output", archive, against], ROOT, {})
        shutil.unpack_archive(archive, old := scratch / "then")
        for root in (old, ROOT):  # or the first run of each would also compile it
            run_or_explain([sys.executable, "-m", "compileall", "-q", "oracle_repro"], root, {})
        print(f"| Case | At {against} | Now | Ratio | Target |\n|---|--:|--:|--:|--:|")
        for case in cases or CASES:
            print(time_case(case, Side(old, scratch), Side(ROOT, scratch), runs), flush=True)


if __name__ == "__main__":
    typer.run(main)
