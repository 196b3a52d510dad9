"""The models and published files that a plan needs, each as a thing that can be fetched."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

from huggingface_hub import constants

from oracle_repro.downloads.fetch import cache_folder, fetch_all, is_here, reach
from oracle_repro.downloads.sources import SOURCES
from oracle_repro.engine.plan import Arm
from oracle_repro.engine.survey import Gaps
from oracle_repro.errors import ModelUnavailableError, OracleError
from oracle_repro.methods.base import Method
from oracle_repro.metrics.base import Metric
from oracle_repro.metrics.frechet import Frechet
from oracle_repro.models.catalogue import Listing
from oracle_repro.models.files import download_pipeline, folder_of, reach_pipeline


@dataclass(frozen=True)
class Supply:
    megabytes: int
    is_here: bool
    cache: Path  # where a download goes
    reach: Callable[[], None]  # raises unless a download could start
    fetch: Callable[[], None]  # downloads what is missing, and checks what is known of it


def users(all_gaps: list[Gaps]) -> Iterator[tuple[Arm, Method | Metric]]:
    """The methods and metrics that these gaps call for, with an arm of each prompt set."""
    yield from ((gaps.arm, gaps.arm.method) for gaps in all_gaps if gaps.draws)
    metrics = {(gaps.arm.prompt_set, name): gaps.arm for gaps in all_gaps for name in gaps.metrics}
    yield from ((arm, arm.plan.metric(name)) for (_, name), arm in metrics.items())


def source_supply(name: str) -> Supply:
    source = SOURCES[name]
    cache = Path(constants.HF_HUB_CACHE) if source.revision else cache_folder()
    actions = partial(reach, name), partial(fetch_all, name)
    return Supply(source.megabytes, is_here(name), cache, *actions)


def model_supply(model: Listing, dtype: str) -> Supply:
    here = folder_of(model, dtype) is not None
    # The figure is for half precision. Where that has files of its own, the others are twice it.
    megabytes = model.megabytes * (2 if model.has_fp16_files and dtype != "float16" else 1)
    if not here:  # a download that was cut short goes on where it stopped
        blobs = Path(constants.HF_HUB_CACHE, f"models--{model.source.replace('/', '--')}", "blobs")
        whole = (blob for blob in blobs.glob("*") if not blob.suffix)
        megabytes = max(1, megabytes - sum(blob.stat().st_size for blob in whole) // 10**6)
    actions = partial(reach_pipeline, model), partial(download_pipeline, model, dtype)
    return Supply(megabytes, here, Path(constants.HF_HUB_CACHE), *actions)


def models_to_load(all_gaps: list[Gaps]) -> dict[str, tuple[Listing, str]]:
    """With their precisions."""
    arms = (gaps.arm for gaps in all_gaps if gaps.needs_model and not gaps.arm.listing.lent)
    return {arm.model: (arm.listing, arm.setup.dtype) for arm in arms}


def supplies_for(all_gaps: list[Gaps]) -> dict[str, Supply]:
    """What filling these gaps would read, by name."""
    models = models_to_load(all_gaps)
    sources = (name for arm, user in users(all_gaps) for name in user.needs(arm.prompts))
    return {name: model_supply(*model) for name, model in models.items()} | {
        name: source_supply(name) for name in dict.fromkeys(sources)
    }


def make_ready(user: Method | Metric, arm: Arm) -> None:
    user.prepare(arm.prompts)
    if isinstance(user, Frechet):
        _ = user.reference  # only building it shows that all of it is there


def fetch_everything(all_gaps: list[Gaps]) -> None:
    """Get every file before the first image is made, and name all that are missing at once."""
    models, needed = list(models_to_load(all_gaps).values()), list(users(all_gaps))
    if any(gaps.arm.plan.crew.is_remote for gaps in all_gaps):
        # The workers fetch their own. The caller needs FID's reference, and what it hashes.
        models = []
        needed = [
            (arm, x)
            for arm, x in needed
            if isinstance(x, Frechet) or (isinstance(x, Method) and not x.scorers)
        ]
    steps = (partial(make_ready, user, arm) for arm, user in needed)
    faults: dict[str, None] = {}
    for step in chain(steps, (partial(download_pipeline, *model) for model in models)):
        try:
            step()
        except OracleError as error:
            faults[str(error)] = None
    if faults:
        raise ModelUnavailableError("\n".join(["No image was made, because:", *faults]))
