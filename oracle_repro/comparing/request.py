"""What `compare` is asked, in Python, on the command line or in an experiment file."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from oracle_repro.checks import Checked
from oracle_repro.engine.experiment import MOST_SEEDS, Setup
from oracle_repro.engine.store import DEFAULT_STORE
from oracle_repro.errors import InputError, check_integer
from oracle_repro.plugins.naming import parse_call

MOST_VALUES = 50  # of a sweep, or budgets
MOST_RUNS = 10_000
PLOTS = (".png", ".pdf", ".svg")
SAMPLING = [name for name in Setup.model_fields if name != "dtype"]


def as_list(given: Any) -> list[Any]:
    """One thing stands for a list of it. A method is iterable, but is one thing."""
    is_one = isinstance(given, str | Checked) or not isinstance(given, Iterable)
    return [x.item() if isinstance(x, np.generic) else x for x in ([given] if is_one else given)]


def as_things(given: Any) -> list[Any] | dict[str, Any]:
    return {str(k): v for k, v in given.items()} if isinstance(given, Mapping) else as_list(given)


def as_budgets(given: Any) -> list[float]:
    budgets = [] if given is None else as_list(given)
    for runs in budgets:
        if type(runs) not in (int, float) or not 1 <= runs <= MOST_RUNS:
            raise InputError(
                f"A budget is a number of runs from 1 to {MOST_RUNS}, where one plain image costs "
                f"1, not {runs!r}."
            )
    if len(budgets) > MOST_VALUES:
        raise InputError(f"Give at most {MOST_VALUES} budgets, not {len(budgets)}.")
    return sorted(set(budgets))


def as_sweep(given: Any) -> dict[str, list[Any]]:
    if not isinstance(given := given or {}, Mapping) or len(given) > 1:
        raise InputError("A sweep is one setting with its values, such as eta = [0.01, 0.1].")
    sweep = {str(name).replace("-", "_"): as_list(values) for name, values in given.items()}
    for name, values in sweep.items():
        if not 1 <= len(values) <= MOST_VALUES:
            raise InputError(f"Sweep {name} over 1 to {MOST_VALUES} values, not {len(values)}.")
    return sweep


def as_seeds(given: Any) -> int | dict[str, int]:
    if isinstance(given, Mapping):
        return {str(name): check_integer("seeds", n, 1, MOST_SEEDS) for name, n in given.items()}
    return check_integer("seeds", given, 1, MOST_SEEDS)


def as_path(given: Any) -> Any:
    return Path(given).expanduser() if isinstance(given, str | os.PathLike) else given


Things = Annotated[list[Any] | dict[str, Any], BeforeValidator(as_things)]  # keys are names


class Request(Checked):
    """`compare` explains each field."""

    models: Things = ["mini-sdxl"]
    prompts: Any = None
    column: str | None = None
    methods: Things = []
    metrics: Annotated[list[Any], BeforeValidator(as_list)] = []
    families: Annotated[list[Any], BeforeValidator(as_list)] = []
    against: Any = "gaussian"
    budget: Annotated[list[float], BeforeValidator(as_budgets)] = []
    sweep: Annotated[dict[str, list[Any]], BeforeValidator(as_sweep)] = {}
    controls: bool = True
    seeds: Annotated[int | dict[str, int], BeforeValidator(as_seeds)] = 1
    limit: int | None = Field(default=None, ge=1, le=10**9)
    num_inference_steps: int | None = None
    guidance_scale: float | None = None
    negative_prompt: str | None = None
    true_cfg_scale: float | None = None
    height: int | None = None
    width: int | None = None
    dtype: Any = None
    device: Any = None
    offload: bool = False
    batch_size: int | None = Field(default=None, ge=1, le=4096)
    cluster: Any = None
    workers: int | None = Field(default=None, ge=1, le=1024)
    store: Annotated[Path, BeforeValidator(as_path)] = DEFAULT_STORE
    plot: Annotated[Path | None, BeforeValidator(as_path)] = None

    @classmethod
    def title(cls) -> str:
        return "compare"

    def model_post_init(self, _: Any) -> None:
        if not self.methods:
            raise InputError("Name one method or more, such as oracle or mine.py:name.")
        if not self.models:
            raise InputError("Name one model or more, such as mini-sdxl.")
        if self.sweep and self.budget[1:]:
            raise InputError("A plot has room for a sweep or for several budgets; give one budget.")
        if self.swept in SAMPLING and getattr(self, self.swept) is not None:
            raise InputError(f"{self.swept} is swept, so do not also give it one value.")
        if self.plot:
            check_plot_name(self.plot)

    @property
    def swept(self) -> str:
        """The name of the setting, or "" without a sweep."""
        return next(iter(self.sweep), "")


def check_plot_name(path: Path) -> None:
    if path.suffix.lower() not in PLOTS or path.is_dir():
        raise InputError(f"A plot must be a file that ends in {', '.join(PLOTS)}, not {path}.")


def read_experiment(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the experiment {path} ({error.strerror}).") from error
    except ValueError as error:
        raise InputError(f"The experiment {path} must be TOML in UTF-8 ({error}).") from error


def seen_from(folder: Path, given: Any) -> Any:
    """If it starts with a path from the working folder, the same from another folder."""
    if isinstance(given, Mapping):
        return {name: seen_from(folder, each) for name, each in given.items()}
    if isinstance(given, list | tuple):
        return [seen_from(folder, each) for each in given]
    if not isinstance(given, str):
        return given.absolute() if isinstance(given, Path) else given
    name = parse_call(given)[0] if ".py:" in given else given
    path = name.rpartition(":")[0] if ".py:" in name else name
    is_relative = path and not os.path.isabs(path) and os.path.exists(path)  # noqa: PTH110, PTH117
    return given.replace(path, os.path.relpath(path, folder), 1) if is_relative else given


def make_request(file: Any, options: Mapping[str, Any]) -> tuple[Request, Path]:
    """The options replace the file's entries. Also the folder from which its paths start."""
    options = {name: value for name, value in options.items() if value is not None}
    if file is None:
        return Request(**options), Path.cwd()
    if not isinstance(file := as_path(file), Path):
        raise InputError("Only an experiment file comes without a keyword; write methods=[...].")
    entries, folder = read_experiment(file), file.resolve().parent
    options = options if "store" in entries else {"store": DEFAULT_STORE} | options
    for name in options.keys() & {"store", "plot"}:
        options[name] = as_path(options[name])
    for name in options.keys() & {
        *"models prompts methods metrics families against store plot".split()
    }:
        options[name] = seen_from(folder, options[name])
    return Request(**entries | options), folder
