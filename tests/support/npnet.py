"""NPNet's published checkpoint, with random weights, and its forward pass written plainly."""

import timm
import torch
from torch.nn import functional

SWIN = "swin_tiny_patch4_window7_224"


def published_state(side=128, text_width=2048):
    def layers(shapes):
        state = {}
        for name, shape in shapes.items():
            state[f"{name}.weight"] = torch.randn(shape) / shape[1] ** 0.5
            state[f"{name}.bias"] = 0.1 * torch.randn(shape[0])
        return state

    torch.manual_seed(0)
    n = 2 * side
    shapes = {"mlp3.0": (n, n), "attention.proj": (n, n), "attention.qkv": (3 * n, n)}
    for name, hidden in [("mlp1", n // 4), ("mlp2", n // 4), ("mlp4", 4 * n)]:
        shapes |= {f"{name}.0": (hidden, n), f"{name}.2": (n, hidden)}
    svd = layers(shapes) | torch.nn.BatchNorm1d(n).state_dict(prefix="bn.")
    del svd["attention.qkv.bias"]
    embedding = layers({"downconv": (3, 4, 1, 1), "upconv": (4, 7, 1, 1)})
    return {
        "unet_svd": svd,
        "unet_embedding": embedding | timm.create_model(SWIN).state_dict(prefix="swin."),
        "embeeding": layers({"linear": (8, 77 * text_width)}),
        "alpha": torch.tensor([0.3]),
        "beta": torch.tensor([0.2]),
    }


@torch.no_grad()
def plain_forward(state, z, text):
    """For one sample: z is (4, side, side), and text (77, width)."""

    def linear(part, name, x):
        return x @ state[part][f"{name}.weight"].flatten(1).T + state[part].get(f"{name}.bias", 0)

    def mlp(name, x):
        return linear("unet_svd", f"{name}.2", linear("unet_svd", f"{name}.0", x).relu())

    def pointwise(name, x):
        return linear("unet_embedding", name, x.permute(1, 2, 0)).permute(2, 0, 1)

    n = z.shape[-1]
    a, b = linear("embeeding", "linear", text.flatten()).view(2, 4, 1, 1)
    e = (z - z.mean()) / (z.var(correction=0) + 1e-6).sqrt() * (1 + a) + b
    u, s, vt = torch.linalg.svd(z.view(2, 2, n, n).transpose(1, 2).reshape(2 * n, 2 * n))
    h = mlp("mlp1", u.T) + mlp("mlp2", vt) + linear("unet_svd", "mlp3.0", s)
    q, k, v = (x.chunk(8, dim=1) for x in linear("unet_svd", "attention.qkv", h).chunk(3, dim=1))
    heads = [(q[i] @ k[i].T / (n / 4) ** 0.5).softmax(1) @ v[i] for i in range(8)]
    h = linear("unet_svd", "attention.proj", torch.cat(heads, dim=1)).mean(0)
    turned = (
        (u @ (s + mlp("mlp4", h)).diag() @ vt).view(2, n, 2, n).transpose(1, 2).reshape(z.shape)
    )

    swin = timm.create_model(SWIN).eval()
    weights = state["unet_embedding"].items()
    swin.load_state_dict({k.removeprefix("swin."): w for k, w in weights if "swin" in k})
    small = pointwise("downconv", functional.interpolate((z + e)[None], 224)[0])
    r = pointwise("upconv", functional.interpolate(swin.forward_features(small[None]), n)[0])
    return turned + (2 * state["alpha"].sigmoid() - 1) * e + state["beta"] * r
