"""Writes images in the layout that GenEval's official evaluator reads."""

import json
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL.Image import Image

from oracle_repro.errors import InputError
from oracle_repro.prompts.prompt import Prompt


def export_geneval(images: Iterable[Image], prompts: Sequence[Prompt], out: Path) -> None:
    """Each prompt gets `00000/metadata.jsonl`, and its images `00000/samples/0000.png` onwards."""
    if bare := next((prompt for prompt in prompts if prompt.spec is None), None):
        raise InputError(f"{bare.text!r} has no GenEval record; use --prompts geneval.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} exists and is not an empty folder; choose another --out.")
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    # Half an export would be scored as if it were whole, so it gets its name only at the end.
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".") as scratch:
        root = Path(scratch, "export")
        folders: dict[str, Path] = {}
        samples: Counter[str] = Counter()
        for image, prompt in zip(images, prompts, strict=True):
            record = json.dumps({**(prompt.spec or {}), "prompt": prompt.text})
            if record not in folders:
                folders[record] = root / f"{len(folders):05}"
                (folders[record] / "samples").mkdir(parents=True)
                (folders[record] / "metadata.jsonl").write_text(record + "\n", encoding="utf-8")
            path = folders[record] / "samples" / f"{samples[record]:04}.png"
            image.save(path, compress_level=1)  # the default takes far longer
            samples[record] += 1
        root.replace(out)
