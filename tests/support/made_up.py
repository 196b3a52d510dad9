"""A whole table at the paper's scale, with made-up cells, for what lies above the engine."""

import zlib
from dataclasses import replace

import numpy as np
import torch
from scipy.special import ndtri

from oracle_repro.engine.cells import Cell, finding
from oracle_repro.engine.gathering import Expense
from oracle_repro.engine.run import Result
from oracle_repro.engine.statistics import Estimate
from oracle_repro.engine.work import Work
from oracle_repro.paper.definitions import load_table
from oracle_repro.paper.results import conclude
from oracle_repro.paper.selection import Options, plan_table
from oracle_repro.prompts.prompt import Prompt
from oracle_repro.prompts.registry import PROMPT_SETS

SPEC = {"tag": "single_object", "include": [{"class": "cat", "count": 1}]}
ORIGIN = {"hardware": "a GPU", "batch_size": "1", "dtype": "float16"}


def plan_of(number, **options):
    def read(name):
        return [Prompt(str(i), SPEC) for i in range(PROMPT_SETS[name].size)]

    return plan_table(load_table(number), "paper", Options(**options), torch.device("cpu"), read)


def errors_like(place, prompts, size):
    """Each prompt's part in an error of this size. They are symmetric, so nothing is skewed."""
    half = np.random.default_rng(zlib.crc32(str(place).encode())).normal(size=prompts // 2)
    errors = np.concatenate([half, -half, [0] * (prompts % 2)])
    return size * errors / np.linalg.norm(errors)


def engine_result(plan, share=lambda place: 1, error=lambda place: 0.02, **changes):
    """Each cell is `share` of the paper's number, with `error` of that as its error at one seed."""
    cells, arms = [], {arm.name: arm for arm in plan.arms}
    for place in plan.protocol.places():
        arm, paper = arms[place[1:4]], plan.table.in_paper(place) or 1
        value = share(place) * paper
        size = abs(paper) * error(place) * (0.1 if place.kind == "level" else 1) / arm.seeds**0.5
        plain, strict = (
            (value + size * ndtri(tail), value - size * ndtri(tail)) for tail in plan.tails(place)
        )
        said = finding(Estimate(value, plain, 0), True) if place.kind == "gain" else None
        optimised = plan.protocol.columns[place.metric] in arm.method.optimised()
        cell = Cell(*place, value, plain, arm.size, said, optimised, corrected=strict)
        if place.kind == "gain" and place.metric not in ("fid", "overall"):
            cell = replace(cell, errors=errors_like(place, len(arm.prompts), size))
        cells.append(replace(cell, distinct_prompts=len(arm.prompts), **changes))
    expenses = [Expense(*name, 1.5, 5.0, {}, 0, [ORIGIN]) for name in arms]
    return Result(plan, plan.arms, Work(), cells, expenses)


def table_result(number, share=lambda place: 1, error=lambda place: 0.02, **options):
    return conclude(plan := plan_of(number, **options), engine_result(plan, share, error))
