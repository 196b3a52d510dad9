"""The leaderboard: a comparison whose methods, prompts and metric are chosen already."""

from collections.abc import Sequence
from typing import Any

from oracle_repro.errors import InputError, choose
from oracle_repro.models.describing import describe
from oracle_repro.plugins.naming import parse_call

# Each method has its defaults if they cost about two runs or less on a model of many steps, and
# else an effort that does. Best of 4 shows what more would buy.
FIELD = {
    "gaussian": "gaussian",
    "redraw(budget=1.4)": "redraw(budget=1.4)",
    "redraw(budget=2)": "redraw(budget=2)",
    "best-of-n(n=2)": "best-of-n(n=2)",
    "best-of-n(n=4)": "best-of-n(n=4)",
    "seed-pruning(n=2)": "seed-pruning(n=2)",
    "zero-order": "zero-order(rounds=1, neighbours=2)",
    "reno": "reno(iterations=10)",
    "cfg-rejection": "cfg-rejection",
    "attention-selection": "attention-selection",
    "noise-level-guidance": "noise-level-guidance",
    "oracle": "oracle",
    "oracle-adaptive": "oracle-adaptive",
    "oracle-balanced": "oracle-balanced",
    "initno": "initno(rounds=2, iterations=5, final_iterations=10)",
    "stable-noise": "stable-noise(iterations=4, learning_rate=2500, round_trip_steps=3)",
    "stable-noise-selection": "stable-noise-selection(candidates=4, round_trip_steps=3)",
    "golden-noise": "golden-noise",
    "random-rotation": "random-rotation",
}
# More where images are cheap, and on the miniature that is most like SDXL.
SEEDS = {"mini-sdxl-hard": 4, "mini-sd3": 2, "mini-sdxl": 2, "mini-turbo": 4}
OTHER_SEEDS = 2  # the fewest that show diversity


def field_without(names: Sequence[str]) -> dict[str, str]:
    """A name is a row's, its whole call, or a method's for all of its rows."""
    known = {label: (parse_call(label)[0], label, call) for label, call in FIELD.items()}
    if "gaussian" in names:
        raise InputError("Every gain is over gaussian, so it cannot be left out.")
    for name in (name for name in names if name not in FIELD.values()):
        choose("row", name, dict.fromkeys(x for each in known.values() for x in each[:2]))
    return {label: FIELD[label] for label in FIELD if not {*known[label]} & {*names}}


def leaderboard_options(given: dict[str, Any], without: Sequence[str] = ()) -> dict[str, Any]:
    """For `compare`. What is given wins, but for methods, which join the field's."""
    models = given.get("models") or list(SEEDS)
    kinds = {bool((traits := describe(model).traits) and traits.miniature) for model in models}
    if len(kinds) > 1:
        raise InputError("Miniatures and other models read different prompts; run them apart.")
    usual: dict[str, Any] = {"seeds": {model: SEEDS.get(model, OTHER_SEEDS) for model in models}}
    if not kinds.pop():
        usual["prompts"] = "geneval"
    elif {*given.get("prompts", ())} <= {"shapes", "shapes-tuning"}:
        usual["metrics"] = ["judge"]  # the searches pick by the small CLIP
    methods = field_without(without) | {name: name for name in given.get("methods", ())}
    return usual | given | {"models": models, "methods": methods, "controls": False}
