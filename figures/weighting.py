"""Figure 6(a): token weighting, step by step."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from figures.study import Study
from figures.style import BLUE, GREEN, GREY, ORANGE, sheet
from oracle_repro.methods.calls import make_job
from oracle_repro.methods.oracle.settings import Reading, Settings
from oracle_repro.methods.oracle.weighting import encoder_impact, weigh_tokens
from oracle_repro.models.borrow import borrowed


def lesions(study: Study, text: str) -> dict[str, Any]:
    model = (job := make_job(study.pipe, text, 0)).model
    tokens = list(job.tokens[0].values())
    words = slice(1, 1 + len(tokens))
    with borrowed(model):
        impacts = [
            encoder_impact(c, c.tokens(text), model.device, Reading())[words].tolist()
            for c in job.text.encoders
        ]
        weights = weigh_tokens(job, Settings())[0, words].tolist()
    return {"tokens": tokens, "impacts": impacts, "weights": weights}


def measure(study: Study) -> dict[str, Any]:
    found: dict[str, Any] = study.probe(lesions, text=study.setup.example)
    return found | {"caption": study.caption("1 prompt. Nothing here depends on a seed.")}


def draw(data: dict[str, Any]) -> Figure:
    figure = sheet("Figure 6(a). From lesions to token weights", data["caption"], (8, 6.8))
    first, second, third = figure.subplots(3, sharex=True)
    places = np.arange(len(data["tokens"]))
    first.bar(places - 0.2, data["impacts"][0], 0.4, color=ORANGE, label="First CLIP")
    first.bar(places + 0.2, data["impacts"][1], 0.4, color=GREEN, hatch="//", label="Second CLIP")
    first.set(
        title="1. Pad one token, and see how far each encoder's embedding moves",
        ylabel="1 − cosine",
    )
    first.legend(loc="upper left")
    second.bar(places, np.mean(data["impacts"], axis=0), color=GREY)
    second.set(title="2. Average the encoders (Eq. 4)", ylabel="Impact")
    third.bar_label(third.bar(places, data["weights"], color=BLUE), fmt="%.2f")
    third.set(
        title="3. Map that range to 0.5–3 (Eq. 5)", ylabel="Weight", xlabel="Token", ylim=(0, 3.4)
    )
    third.set_xticks(places, data["tokens"])
    return figure
