import pytest
import torch

from oracle_repro import load_pipeline

DEVICES = ["cpu", *([pytest.param("cuda", marks=pytest.mark.gpu)] * torch.cuda.is_available())]


@pytest.fixture(scope="session", params=DEVICES)
def device(request):
    return request.param


@pytest.fixture(scope="session")
def mini_float64(device):
    """In float64, so that what is measured is the network and not its rounding."""
    return load_pipeline("mini-sdxl", device=device, dtype=torch.float64)
