"""A short name for the code and the libraries that compute a result."""

import hashlib
import itertools
import os
import uuid
from collections.abc import Iterable
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

import psutil

from oracle_repro import IMPORTED
from oracle_repro.downloads.fetch import own_copy, sha256
from oracle_repro.downloads.sources import SOURCES

PACKAGE = Path(__file__).parent
# No lower layer imports these, so they cannot change a sample or a score.
ABOVE = ("cli", "bench", "reproduce.py", "comparison.py", "output", "paper", "comparing")
ONCE = "once-"  # begins a fingerprint that will never come again
LIBRARIES = """torch torchvision diffusers transformers tokenizers accelerate numpy scipy pillow
    open-clip-torch timm clean-fid sentencepiece""".split()

_RUNS = itertools.count()


@cache
def library_versions() -> dict[str, str]:
    return {name: found.version for name in LIBRARIES for found in [*distributions(name=name)][:1]}


@cache
def of_code(*paths: Path) -> str:
    """Of the libraries, and the code and configuration at these paths. Keys name the weights."""
    digest = hashlib.sha256(str(library_versions()).encode())
    for file in (file for path in paths for file in [path, *sorted(path.rglob("*"))]):
        if file.suffix in (".py", ".toml", ".json") and file.is_file():
            # After an edit, this process may still be running what the file held before.
            edited = (changed := file.stat().st_mtime) > IMPORTED
            digest.update(f"{file.name} {edited and changed}".encode() + file.read_bytes())
    return digest.hexdigest()


def of_srun(name: str) -> str | None:
    """A variable of a task that srun started among several. A batch script has them too."""
    return os.environ.get(name) if int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1 else None


def once() -> str:
    """For the results of a user's own code, which may depend on anything. It holds for one run, and
    is the same in the workers that torchrun or srun started for that run."""
    if "TORCHELASTIC_RUN_ID" not in os.environ and of_srun("SLURM_STEP_NUM_TASKS"):
        step = [os.environ.get(f"SLURM_{name}") for name in ("JOB_ID", "RESTART_COUNT", "STEP_ID")]
        return ONCE + hashlib.sha256(str([step, next(_RUNS)]).encode()).hexdigest()[:12]
    if (launch := os.environ.get("TORCHELASTIC_RUN_ID")) is None:
        return ONCE + uuid.uuid4().hex[:12]
    parts = [launch, os.environ.get("MASTER_PORT"), next(_RUNS), fingerprint()]
    if os.environ.get("GROUP_WORLD_SIZE") == "1" or launch == "none":  # an id may be used again
        parts.append(psutil.Process(os.getppid()).create_time())
    return ONCE + hashlib.sha256(str(parts).encode()).hexdigest()[:12]


def fingerprint(sources: Iterable[str] = ()) -> str:
    """For the results of this package's code, where it reads these downloads."""
    # A file that has no pinned hash, such as a scorer's configuration, may have been edited.
    loose = [own_copy(s, f) for s in sources for f, pin in SOURCES[s].files.items() if not pin]
    code = of_code(*sorted(path for path in PACKAGE.iterdir() if path.name not in ABOVE))
    parts = [code, *sorted({sha256(path) for path in loose if path})]
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:16]
