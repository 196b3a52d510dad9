"""NPNet. The attributes keep the names that the published checkpoint has for them."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from oracle_repro.metrics.checkpoints import State, loading, read_checkpoint

CHANNELS, HEADS = 4, 8
PARTS = ("unet_svd", "unet_embedding", "embeeding")  # so spelled in the file


def two_layers(inputs: int, hidden: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, inputs))


def tile(z: Tensor) -> Tensor:
    """Four channels as one matrix [[z₀, z₁], [z₂, z₃]]."""
    return torch.cat([torch.cat([z[:, 0], z[:, 1]], 2), torch.cat([z[:, 2], z[:, 3]], 2)], 1)


def untile(x: Tensor) -> Tensor:
    return torch.stack([part for half in x.chunk(2, dim=1) for part in half.chunk(2, dim=2)], dim=1)


class SingularValues(nn.Module):
    """Changes the singular values of the tiled noise, and keeps its singular vectors."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.mlp1, self.mlp2 = two_layers(size, size // 4), two_layers(size, size // 4)
        self.mlp3 = nn.Sequential(nn.Linear(size, size))
        self.attention = nn.ModuleDict(
            {"qkv": nn.Linear(size, 3 * size, bias=False), "proj": nn.Linear(size, size)}
        )
        self.mlp4 = two_layers(size, 4 * size)

    def forward(self, z: Tensor) -> Tensor:
        # The vectors' signs feed the network, and each device's solver picks its own.
        u, s, vt = (part.to(z.device) for part in torch.linalg.svd(tile(z).cpu()))
        rows = self.mlp1(u.mT) + self.mlp2(vt) + self.mlp3(s)[:, None]
        q, k, v = self.attention["qkv"](rows).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        summary = self.attention["proj"](attended).mean(dim=1)
        return untile(u * (s + self.mlp4(summary))[:, None] @ vt)


class SwinResidual(nn.Module):
    def __init__(self) -> None:
        import timm

        super().__init__()
        self.downconv, self.upconv = nn.Conv2d(CHANNELS, 3, 1), nn.Conv2d(7, CHANNELS, 1)
        self.swin: Any = timm.create_model("swin_tiny_patch4_window7_224")

    def forward(self, z: Tensor) -> Tensor:
        features = self.swin.forward_features(self.downconv(functional.interpolate(z, 224)))
        # These are (batch, 7, 7, 768). The weights were trained on them as 7 channels of 7×768.
        residual: Tensor = self.upconv(functional.interpolate(features, z.shape[2:]))
        return residual


def small_residual() -> nn.Module:
    """For a latent that is smaller than Swin's own input."""
    layers: list[nn.Module] = [nn.Conv2d(CHANNELS, 32, 3, padding=1)]
    for spacing in (1, 2, 4):
        layers += [nn.SiLU(), nn.Conv2d(32, 32, 3, padding=spacing, dilation=spacing)]
    return nn.Sequential(*layers, nn.SiLU(), nn.Conv2d(32, CHANNELS, 3, padding=1))


class NPNet(nn.Module):
    def __init__(self, side: int, text_size: int, residual: nn.Module) -> None:
        super().__init__()
        self.side, self.text_size = side, text_size
        self.unet_svd, self.unet_embedding = SingularValues(2 * side), residual
        self.embeeding = nn.ModuleDict({"linear": nn.Linear(text_size, 2 * CHANNELS)})
        self.alpha, self.beta = nn.Parameter(torch.zeros(1)), nn.Parameter(torch.zeros(1))

    def forward(self, z: Tensor, states: Tensor) -> Tensor:
        """From unit noise and the prompt's encoding, to noise that is used as it is."""
        scale, shift = self.embeeding["linear"](states.flatten(1))[..., None, None].chunk(2, dim=1)
        text = functional.group_norm(z, 1, eps=1e-6) * (1 + scale) + shift
        residual = (2 * self.alpha.sigmoid() - 1) * text + self.beta * self.unet_embedding(z + text)
        golden: Tensor = self.unet_svd(z) + residual
        return golden


def flatten(published: State) -> State:
    """The published file is a dictionary of three networks' states and two tensors."""
    state = {name: value for name, value in published.items() if name not in PARTS}
    for part in PARTS:
        state |= {f"{part}.{key}": value for key, value in published[part].items()}
    for key in nn.BatchNorm1d(1).state_dict():  # a norm that the network never calls
        del state[f"unet_svd.bn.{key}"]
    return state


def load_npnet(path: Path) -> NPNet:
    """A .pth file has the published layout, with Swin; a .safetensors file has the miniature's."""
    with loading(path):
        state, is_small = read_checkpoint(path), path.suffix == ".safetensors"
        state = state if is_small else flatten(state)
        side = len(state["unet_svd.mlp3.0.weight"]) // 2
        text_size = state["embeeding.linear.weight"].shape[1]
        with torch.random.fork_rng([]):  # the weights that are drawn here are overwritten
            network = NPNet(side, text_size, small_residual() if is_small else SwinResidual())
        network.load_state_dict(state, strict=True)
        return network.eval().requires_grad_(False)
