"""A short name for the code and the libraries that compute a result."""

import hashlib
import uuid
from collections.abc import Iterable
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

from oracle_repro import IMPORTED
from oracle_repro.downloads.fetch import own_copy, sha256
from oracle_repro.downloads.sources import SOURCES

PACKAGE = Path(__file__).parent
# No lower layer imports these, so they cannot change a sample or a score.
ABOVE = ("cli", "bench", "reproduce.py", "output", "paper")
ONCE = "once-"  # begins a fingerprint that will never come again
LIBRARIES = """torch torchvision diffusers transformers tokenizers accelerate numpy scipy pillow
    open-clip-torch timm clean-fid sentencepiece""".split()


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


def fingerprint(*kinds: type | None, sources: Iterable[str] = ()) -> str:
    """For the results of these classes, which read these downloads.

    What a user's own code depends on cannot be known, so it gets a new fingerprint every time.
    """
    if not all(kind and kind.__module__.startswith("oracle_repro.") for kind in kinds):
        return ONCE + uuid.uuid4().hex[:12]
    # A file that has no pinned hash, such as a scorer's configuration, may have been edited.
    loose = [own_copy(s, f) for s in sources for f, pin in SOURCES[s].files.items() if not pin]
    code = of_code(*sorted(path for path in PACKAGE.iterdir() if path.name not in ABOVE))
    parts = [code, *sorted({sha256(path) for path in loose if path})]
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:16]
