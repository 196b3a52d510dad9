"""`python -m figures.future`: three tables in Markdown, and the leaderboard's plot."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from oracle_repro.cli.common import Device, plain_messages, prepare_folder
from oracle_repro.errors import check_integer, choose
from oracle_repro.output.terminal import progress_bar

SEEDS = {"mini-sdxl": 4, "mini-turbo": 12, "mini-sd3": 4}  # one step makes Turbo's images cheap


def main(
    model: Annotated[list[str] | None, Option(help="Default: all but mini-sdxl-hard.")] = None,
    tuning: Annotated[bool, Option("--tuning", help="Use the prompts for choices.")] = False,
    seeds: Annotated[int | None, Option(help="For quality; missing subjects get twice.")] = None,
    limit: Annotated[int | None, Option(help="At most N prompts in a table.")] = None,
    out: Annotated[Path, Option(help="For the PNG and PDF files.")] = Path("build/figures"),
    store: Annotated[Path, Option(help="Shared with the tables.")] = Path("outputs/store"),
    device: Device = None,
) -> None:
    """Compare the adaptive schedule and the balanced objective with every other method."""
    with plain_messages(models=False):
        from figures.future import missing, schedule
        from figures.study import Study
        from figures.text import markdown, show
        from oracle_repro import compare
        from oracle_repro.comparing.leaderboard import leaderboard_options
        from oracle_repro.engine.statistics import Estimate
        from oracle_repro.prompts.registry import load_prompts

        repeats = {name: choose("miniature", name, SEEDS) for name in model or SEEDS}
        if seeds is not None:
            repeats = dict.fromkeys(repeats, check_integer("seeds", seeds, 1, 500))
        prepare_folder(out)
        prompts = load_prompts(split := "shapes-tuning" if tuning else "shapes")
        pairs = [prompt for prompt in prompts if prompt.spec and len(prompt.spec["include"]) == 2]
        schedules, absences = [], []
        for name, count in repeats.items():
            study = Study(name, store, device, limit, progress_bar)
            absent = missing.measure(study, pairs[:limit], 2 * count)
            absences += [[name, *row] for row in missing.rows(absent)]
            texts = [prompt.text for prompt in prompts[:limit]]
            schedules += [[name, *row] for row in schedule.rows(study, texts)]

        given = {"models": list(repeats), "prompts": [split]} | ({"seeds": seeds} if seeds else {})
        board = compare(**leaderboard_options(given), limit=limit, store=store, device=device)
        runs = {(x["model"], x["label"]): f"{x['runs']:.2f}" for x in board.costs}
        gains = []
        for x in (x for x in board.gains if x["metric"] == "judge"):
            row, found = (x["model"], x["label"]), Estimate(x["value"], x["interval"], x["n"])
            gains.append([*row, runs[row], show(found)])
        typer.echo(markdown(["Model", *schedule.HEADER], schedules))
        typer.echo(markdown(["Model", *missing.HEADER], absences))
        typer.echo(markdown(["Model", "Method", "Runs", "Gain in accuracy"], gains))
        for form in ("png", "pdf"):
            board.plot(out / f"future.{form}")
        typer.echo(out / "future.png")


if __name__ == "__main__":
    typer.run(main)
