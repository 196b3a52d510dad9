"""Compares the results of tables."""


def numbers(result):
    """All that a rerun must repeat: every cell but the times."""
    return {c.place: (c.value, c.interval) for c in result.cells if c.metric != "seconds"}


def numbers_in(report):
    """The same, from the command's JSON."""
    cells = report["cells"] + report["gains"]
    return [(c["method"], c["metric"], c["value"]) for c in cells if c["metric"] != "seconds"]


def made(result):
    return result.work.latents[0], result.work.images[0], result.work.scores[0]
