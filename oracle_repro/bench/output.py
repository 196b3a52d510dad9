"""The benchmark's report, for a terminal."""

from collections.abc import Callable, Iterator

from rich import box
from rich.console import Console
from rich.table import Table

from oracle_repro.bench.run import Report


def with_unit(units: dict[str, float]) -> Callable[[float], str]:
    def show(value: float) -> str:
        unit = next((name for name, size in units.items() if value >= size), list(units)[-1])
        number = value / units[unit]
        return f"{number:,.{2 if number < 10 else 1 if number < 100 else 0}f} {unit}"

    return show


operations = with_unit({"TFLOP": 1e12, "GFLOP": 1e9, "MFLOP": 1e6})
size = with_unit({"GB": 1e9, "MB": 1e6})
duration = with_unit({"s": 1, "ms": 1e-3})

ROWS: dict[str, tuple[str, Callable[[float], str]]] = {
    "flop": ("Operations of an iteration (counted)", operations),
    "activation_bytes": ("Activations (counted)", size),
    "needed_bytes": ("With the weights (counted)", size),
    "weighting_seconds": ("Token weighting", duration),
    "iteration_seconds": ("One iteration", duration),
    "call_seconds": ("The whole call", duration),
    "sampling_steps": ("The whole call, in sampling steps", "{:.1f}".format),
    "peak_bytes": ("Peak memory", size),
}


def heading(report: Report) -> str:
    weights = {"none": "a dry run", "random": "random weights", "own": "its own weights"}
    parts = [
        report["model"],
        weights[report["weights"]],
        f"{report['size']}×{report['size']}",
        f"N = {report['steps']}",
        f"guidance {report['guidance_scale']:g}",
        f"{report['reading']} reading",
        report["dtype"],
        *(["offloaded"] if report["offload"] else []),
        *(["ours compiled"] if report["compile"] else []),
    ]
    return ", ".join(parts)


def remarks(report: Report) -> Iterator[str]:
    step = report["sampling_step"]
    took = f" and {duration(step['seconds'])}" if "seconds" in step else ""
    yield f"A step of sampling takes {operations(step['flop'])}{took}."
    for name, label in [("plain", "The plain version"), ("ours", "Ours")]:
        if report["memory_bytes"] is not None and not report[name]["fits"]:
            yield f"{label} does not fit in {size(report['memory_bytes'])}, and was not run."
    if found := report["agreement"]:
        names = (*found["tolerances"], "latents")
        shown = {name: "NaN" if found[name] is None else f"{found[name]:.1g}" for name in names}
        yield (
            f"The two {'agree' if found['agree'] else 'DISAGREE'}. They differ by "
            f"{shown['token_weights']} in the token weights, {shown['objective']} in the objective "
            f"and {shown['gradient']} in its gradient, and in the "
            f"end by {shown['latents']} of the distance moved."
        )
    for name, cosine in (report["precisions"] or {}).items():
        said = "is not finite" if cosine is None else f"has a cosine of {cosine:.5f} with float32's"
        yield f"The step in {name} {said}."
    if report["weights"] != "none":
        yield "Measured on {hardware}, with torch {torch}.".format(**report["environment"])
    if report["note"]:
        yield report["note"]


def print_report(report: Report) -> None:
    table = Table("", box=box.SIMPLE_HEAD)
    for column in ("Plain", "Ours", "Ratio"):
        table.add_column(column, justify="right")
    for key, (label, show) in ROWS.items():
        plain, ours = report["plain"].get(key), report["ours"].get(key)
        if ours is not None:
            both = ("not run", "") if plain is None else (show(plain), f"{plain / ours:.2f}×")
            table.add_row(label, both[0], show(ours), both[1])
    console = Console(markup=False, highlight=False, emoji=False)  # a folder's name is only text
    console.print(heading(report), table, *remarks(report), sep="\n")
