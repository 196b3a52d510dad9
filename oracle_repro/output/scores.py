"""The scores of users' folders: as a page, as JSON, and as records for CSV."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from oracle_repro.engine.folders.cells import FolderCell
from oracle_repro.engine.folders.run import Comparison
from oracle_repro.engine.names import GAIN, LEVEL
from oracle_repro.images import BACKGROUND
from oracle_repro.metrics.base import Score
from oracle_repro.metrics.registry import METRICS
from oracle_repro.models.traits import MINIATURE_NOTE
from oracle_repro.output.data import Records, records_grid
from oracle_repro.output.legend import LABELS
from oracle_repro.output.pages import FEW, FEW_NOTE, Grid, Page, figure, span
from oracle_repro.prompts.pairing.listing import counted


def metrics_of(result: Comparison) -> dict[str, Score]:
    return {score.metric: score for score in result.scores[result.pairings[0].folder]}


def miniature_note(result: Comparison) -> str | None:
    ours = (METRICS[name] for name in metrics_of(result) if name in METRICS)
    return MINIATURE_NOTE if any(metric.miniature for metric in ours) else None


def numbers(cell: FolderCell) -> list[str]:
    form = "+.3f" if cell.kind == GAIN else ".3f"
    ends = span(cell.interval, form) + FEW * (cell.too_few and bool(cell.interval))
    return [figure(cell.value, form), ends, f"{cell.n:,}"]


def grid_of(result: Comparison, title: str, cells: list[FolderCell]) -> Grid:
    def name(cell: FolderCell) -> str:
        if cell.category:
            return f"  {LABELS[cell.category]}"
        return f"  group {cell.group}" if cell.group else metrics_of(result)[cell.metric].label

    if cells and cells[0].kind == GAIN:
        header = ["Metric", "Difference", "95% interval", "Pairs", "Finding"]
        return Grid(title, header, [[name(c), *numbers(c), c.finding or ""] for c in cells])
    header = ["Metric", "Value", "95% interval", "Images"]
    return Grid(title, header, [[name(cell), *numbers(cell)] for cell in cells])


def notes(result: Comparison) -> Iterator[str]:
    yield from (f"{x.label}: {x.unit}." for x in metrics_of(result).values() if x.unit)
    yield from result.left_out
    if result.transparent:
        yield (
            f"{counted(result.transparent, 'image')} can have transparent pixels, which are "
            f"scored as if on {BACKGROUND}."
        )
    yield from filter(None, [miniature_note(result)])


def scores_page(result: Comparison) -> Page:
    first, *others = folders = [str(pairing.folder) for pairing in result.pairings]
    titles = {(LEVEL, folder): folder for folder in folders}
    titles |= {(GAIN, folder): f"{folder} minus {first}" for folder in others}
    grids = (
        grid_of(result, title, [cell for cell in result.cells if (cell.kind, cell.folder) == key])
        for key, title in titles.items()
    )
    pairings = (line for pairing in result.pairings for line in pairing.describe())
    heading = f"Scores of {', '.join(folders)}"
    legend = ['A difference is paired by prompt; "unclear" means that its interval includes zero.']
    legend = legend * bool(others) + [FEW_NOTE] * any(c.too_few for c in result.cells)
    return [heading, *pairings, *(grid for grid in grids if grid.rows), *legend, *notes(result)]


def image_records(result: Comparison, scored: bool = True) -> Records:
    records = []
    for pairing in result.pairings:
        scores = result.scores[pairing.folder] if scored else []
        for place, (file, prompt) in enumerate(zip(pairing.files, pairing.prompts, strict=True)):
            about = {"folder": str(pairing.folder), "file": str(file), "prompt": prompt.text}
            # A metric of the user's own may be called "file", and must not replace that column.
            record: dict[str, Any] = about | {"id": prompt.id, "group": prompt.group}
            for score in (score for score in scores if score.per_image):
                name = score.metric + " score" * (score.metric in record)
                record[name] = (score.per_image or [])[place]
            records.append(record)
    return records


def images_page(result: Comparison) -> Page:
    records = image_records(result)
    unused = [name for name in ("id", "group") if not any(record[name] for record in records)]
    grid = records_grid("Each image", records, ["folder", *unused], labels=4 - len(unused))
    pairings = (line for pairing in result.pairings for line in pairing.describe())
    return ["Scores of each image", *pairings, grid, *notes(result)]


def score_records(result: Comparison) -> Records:
    records, units = [], {name: score.unit for name, score in metrics_of(result).items()}
    for fields in map(asdict, result.cells):
        low, high = fields.pop("interval") or (None, None)
        records.append(fields | {"low": low, "high": high, "unit": units[fields["metric"]]})
    return records


def scores_json(result: Comparison) -> dict[str, Any]:
    wholes = (c for c in result.cells if c.kind == LEVEL and not (c.category or c.group))
    intervals = {(cell.folder, cell.metric): cell.interval for cell in wholes}
    return {
        "note": miniature_note(result),
        "pairing": "; ".join(dict.fromkeys(pairing.rule for pairing in result.pairings)),
        "folders": [
            {"folder": str(each.folder), "pairing": each.rule, "left_out": each.left_out}
            for each in result.pairings
        ],
        "cells": [asdict(cell) for cell in result.cells if cell.kind == LEVEL],
        "gains": [asdict(cell) for cell in result.cells if cell.kind == GAIN],
        "left_out": result.left_out,
        "made": {"scores": result.made},
        "images": image_records(result, scored=False),
        "scores": [
            {"folder": str(folder), "value": x.value, "interval": intervals[str(folder), x.metric]}
            | vars(x)
            for folder, scores in result.scores.items()
            for x in scores
        ],
    }
