"""The models that have a name here."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

from oracle_repro.downloads.fetch import own_copy, sha256
from oracle_repro.miniature import WEIGHTS
from oracle_repro.models.base import Model
from oracle_repro.models.flux import DEV, SCHNELL
from oracle_repro.models.pixart import SIGMA
from oracle_repro.models.sd import SD, SD_TURBO
from oracle_repro.models.sd3 import MEDIUM
from oracle_repro.models.sdxl import BASE, TURBO
from oracle_repro.models.state import Lent
from oracle_repro.models.traits import Traits

# Half the peak TFLOP a second in half precision. They have 24 GB and 80 GB.
CARDS = {"RTX 4090": 82, "H100": 495}


@dataclass(frozen=True)
class Listing:
    source: str  # a hub id or a folder
    revision: str | None = None
    traits: Traits | None = None  # None leaves them to be guessed from the loaded pipeline
    has_fp16_files: bool = False  # half the download, for those who run in float16
    # Rough figures for a dry run. A pass is one sample through the denoiser. For the real models
    # it is their TFLOP at half the peak of an RTX 4090, and was never timed; a miniature's is an
    # estimate for two CPU cores.
    megabytes: int = 0
    pass_seconds: float = 0
    sample_bytes: int = 16_000  # in the store: the latent, and the PNG at two bytes a pixel
    side: int = 1024  # of the images that those two figures are for
    card: str = "RTX 4090"  # the smallest of `CARDS` that holds its weights
    # `describe` fills these in.
    family: type[Model] | None = None
    identity: str | None = None  # what names its results in a store
    lent: Lent | None = None  # a pipeline that is loaded already


def miniature(name: str, original: Traits, pass_seconds: float) -> Listing:
    return Listing(
        str(WEIGHTS / name), traits=original.in_miniature(), pass_seconds=pass_seconds, side=64
    )


MODELS = {
    "sdxl": Listing(
        "stabilityai/stable-diffusion-xl-base-1.0",
        revision="462165984030d82259a11f4367a4eed129e94a7b",
        traits=BASE,
        megabytes=7000,
        pass_seconds=6.8 / 82,
        sample_bytes=2_230_000,
        has_fp16_files=True,
    ),
    "sdxl-turbo": Listing(
        "stabilityai/sdxl-turbo",
        revision="71153311d3dbb46851df1931d3ca6e939de83304",
        traits=TURBO,
        megabytes=7000,
        pass_seconds=1.6 / 82,
        sample_bytes=560_000,
        side=512,
        has_fp16_files=True,
    ),
    "sd3.5-medium": Listing(
        "stabilityai/stable-diffusion-3.5-medium",
        revision="b940f670f0eda2d07fbb75229e779da1ad11eb80",
        traits=MEDIUM,
        megabytes=17_000,
        pass_seconds=11.3 / 82,
        sample_bytes=2_620_000,
    ),
    "sd1.5": Listing(
        "stable-diffusion-v1-5/stable-diffusion-v1-5",
        revision="451f4fe16113bff5a5d2269ed5ad43b0592e9a14",
        traits=SD,
        megabytes=2750,
        pass_seconds=0.8 / 82,
        sample_bytes=560_000,
        side=512,
        has_fp16_files=True,
    ),
    "sd-turbo": Listing(
        "stabilityai/sd-turbo",
        revision="b261bac6fd2cf515557d5d0707481eafa0485ec2",
        traits=SD_TURBO,
        megabytes=2600,
        pass_seconds=0.8 / 82,
        sample_bytes=560_000,
        side=512,
        has_fp16_files=True,
    ),
    "flux.1-dev": Listing(
        "black-forest-labs/FLUX.1-dev",
        revision="3de623fc3c33e44ffbe2bad470d0f45bccf2eb21",
        traits=DEV,
        megabytes=34_000,
        pass_seconds=74.4 / 82,
        sample_bytes=2_620_000,
        card="H100",
    ),
    "flux.1-schnell": Listing(
        "black-forest-labs/FLUX.1-schnell",
        revision="741f7c3ce8b383c54771c7003378a50191e9efe9",
        traits=SCHNELL,
        megabytes=34_000,
        pass_seconds=74.4 / 82,
        sample_bytes=2_620_000,
        card="H100",
    ),
    "pixart-sigma": Listing(
        "PixArt-alpha/PixArt-Sigma-XL-2-1024-MS",
        revision="e102b3591cc82e97071b8b4cb90d834d0c487207",
        traits=SIGMA,
        megabytes=22_000,  # its files are in float32
        pass_seconds=6.6 / 82,
        sample_bytes=2_230_000,
    ),
    "mini-sdxl": miniature("mini-sdxl", BASE, 0.003),
    "mini-sdxl-hard": miniature("mini-sdxl-hard", BASE, 0.003),
    "mini-turbo": miniature("mini-turbo", TURBO, 0.004),
    "mini-sd3": miniature("mini-sd3", MEDIUM, 0.007),
}


def hash_of_files(folder: Path) -> str:
    # A clone also has the model as single files at its top, which are large and never read.
    paths = (path for form in ("*.json", "[!.]*/[!.]*") for path in folder.glob(form))
    files = sorted(p for p in paths if p.suffix in (".json", ".safetensors", ".bin", ".txt"))
    return hashlib.sha256(" ".join(map(sha256, files)).encode()).hexdigest()


def model_identity(name: str) -> str:
    """A named model's pinned revision, or else the hash of the files that it is loaded from."""
    model = find_model(name)
    if model.revision:
        return f"{model.source}@{model.revision}"
    return f"{name} (SHA-256 {hash_of_files(Path(model.source))})"


def find_model(name: str | Listing) -> Listing:
    """A named model, by its name or its source. Any other text is a hub id or a folder.

    The user's own copy of a named model comes before the hub's.
    """
    if isinstance(name, Listing):
        return name
    if name in MODELS and MODELS[name].revision and (copy := own_copy(name, "")):
        return replace(MODELS[name], source=str(copy), revision=None)
    by_source = {model.source: model for model in MODELS.values()}
    return (by_source | MODELS).get(
        name, Listing(str(Path(name).expanduser()) if name.startswith("~/") else name)
    )
