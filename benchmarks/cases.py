"""What is timed. Each case is one command, from its start to its exit."""

import random
from dataclasses import dataclass
from pathlib import Path

PER_PROMPT = 50


@dataclass(frozen=True)
class Case:
    words: tuple[str, ...]  # after `python`; {root} is the checkout
    target: float | None = None  # how many times as fast as the first release
    after: str | None = None  # the case that fills its store; without one, each run starts empty
    images: int = 0  # that it needs in a folder
    instead: str | None = None  # the case that an older commit runs in its place
    is_new: bool = False  # the first release has nothing like it


def command(line: str) -> tuple[str, ...]:
    return "-m", "oracle_repro", *line.split()


def scoring(images: int, target: float | None = None) -> Case:
    line = f"score ../images-{images} --prompts ../prompts-{images}.txt --per-prompt {PER_PROMPT}"
    return Case(command(f"{line} --mini"), target, images=images)


def one_call(count: int) -> Case:
    code = (
        "from oracle_repro import *; pipe = load_pipeline('mini-sdxl');"
        f"texts = [p.text for p in load_prompts('shapes')[:{count}]];"
        "noise = oracle_noise(pipe, texts, seed=0);"
        "pipe(texts, latents=noise.latents, **noise.sampling)"
    )
    return Case(("-c", code))


def tests(line: str) -> Case:
    return Case(("-m", "pytest", "-q", "-p", "no:cacheprovider", *line.split()))


COMPARE = "compare --model mini-turbo --method oracle --method redraw --budget 3"
EXPORT = f"export-geneval ../images-5750 --prompts shapes --per-prompt {PER_PROMPT} --out out"
CASES = {
    **{f"table{n}": Case(command(f"table {n} --mini"), 2) for n in range(1, 9)},
    "table4-workers": Case(command("table 4 --mini --workers 2"), 2, instead="table4"),
    "table4-floor": Case(("-m", "benchmarks.floor"), is_new=True),
    "table4-small": Case(command("table 4 --mini --limit 5")),
    **{f"warm{n}": Case(command(f"table {n} --mini"), 3, after=f"table{n}") for n in range(1, 9)},
    "dry-run": Case(command("table 4 --mini --dry-run"), 3, after="table4"),
    "report": Case(command("report"), 3, after="table4"),
    "score": scoring(5000, 2),
    "score-small": scoring(100),
    "generate": Case((*command("generate"), "a red ring above a blue cross")),
    "prompts": Case(command("prompts shapes")),
    "export": Case(command(EXPORT), images=5750),
    "figures": Case(("-m", "figures", "--limit", "4")),
    "train": Case(command("train --steps 2")),
    "python": one_call(32),
    "python-small": one_call(1),
    "pytest-theory": tests("{root}/tests/theory"),
    "pytest-table3": tests("{root}/reproductions -m mini --table 3"),
    "compare": Case(command(COMPARE), is_new=True),
    "compare-warm": Case(command(COMPARE), after="compare", is_new=True),
    "leaderboard": Case(command("leaderboard --model mini-turbo --limit 12"), is_new=True),
    "simulate": Case(command("simulate --runs 50"), is_new=True),
}


def write_images(folder: Path, count: int) -> None:
    """True scenes of the shapes world, and their prompts."""
    from PIL import Image

    from oracle_repro import load_prompts
    from oracle_repro.miniature.language import parse
    from oracle_repro.miniature.scenes import random_scene, render

    texts = [prompt.text for prompt in load_prompts("shapes")[: count // PER_PROMPT]]
    (folder / f"prompts-{count}.txt").write_text("\n".join(texts), encoding="utf-8")
    (images := folder / f"images-{count}").mkdir(exist_ok=True)
    chance = random.Random(0)
    for number in range(count):
        request = parse(texts[number // PER_PROMPT])
        assert request
        Image.fromarray(render(random_scene(request, chance))).save(images / f"{number:05}.png")
