"""Compares the results of tables."""


def numbers(result):
    """All that a rerun must repeat: every cell but the times."""
    return {c.place: (c.value, c.interval) for c in result.cells if c.metric != "seconds"}


def numbers_in(report):
    """The same, from the command's JSON."""
    cells = report["cells"] + report["gains"]
    return [(c["method"], c["metric"], c["value"]) for c in cells if c["metric"] != "seconds"]


def made(result):
    return result.work.images, result.work.scores


def image_files(store):
    return sorted(store.glob("rows/*/*/[!.]*.png"))
