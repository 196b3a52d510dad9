"""An attention loss of your own, in Oracle's loop.

oracle-repro compare --model mini-turbo --method 'oracle(objective=attention.py:peaks, eta=0.02)'
"""

import torch


def peaks(attention):
    """Each subject should have one place in the image that attends to it strongly."""
    middle = attention.maps[1].mean(dim=1)  # (batch, height, width, text positions)
    highest = middle.amax(dim=(1, 2))
    return torch.stack(
        [row[own].sum() for row, own in zip(highest, attention.subjects, strict=True)]
    )
