"""The paper's tables on narrow copies of every model and scorer, with their budgets cut."""

import shutil
from dataclasses import replace

from oracle_repro.metrics import coco
from oracle_repro.paper import definitions
from tests.support.photos import assorted
from tests.support.pipelines import NAMES, build
from tests.support.prompt_sets import use_made_up_sets

BUDGETS = {
    "initno": {"rounds": 1, "iterations": 1, "final_iterations": 1},
    # At its own rate, one step would change Eq. 12 by no more than float32's last digit.
    "stable-noise": {"iterations": 1, "round_trip_steps": 1, "learning_rate": 10_000},
    "reno": {"iterations": 2},
    "oracle": {"steps": 1},
    "oracle-conditional": {"steps": 1},
}
SHALLOW_UNET = {"transformer_layers_per_block": 1, "layers_per_block": 1}
SHALLOW = {"sd3.5-medium": {"num_layers": 3, "dual_attention_layers": [0]}}


def write_world(root, scorer_files, npnet=None, shallow=False):
    """The folder that `ORACLE_REPRO_FILES` will name."""
    for folder in scorer_files.iterdir():
        (root / folder.name).symlink_to(folder)
    for name in NAMES:
        changes = SHALLOW.get(name, SHALLOW_UNET) if shallow else {}
        build(name, sample_size=8, **changes).save_pretrained(root / name)
    if npnet:
        shutil.copytree(npnet.parent, root / "golden-noise")
    (photos := root / "coco-images" / "val2017").mkdir(parents=True)
    for number, image in enumerate(assorted()[:2]):
        image.save(photos / f"{number}.jpg")


def cut_budgets(patch, root, keeps_half, use_sets=use_made_up_sets):
    """Half precision is slow on a CPU. Unless `keeps_half`, only Table 8, the smallest, has it."""
    use_sets(patch, root)
    patch.setattr(coco, "COCO_IMAGES", 2)
    read_protocol = definitions.read_protocol

    def cut(*arguments):
        protocol = read_protocol(*arguments)
        rows = {
            n: r.model_copy(update={"settings": r.settings | BUDGETS.get(n, {})})
            for n, r in protocol.rows.items()
        }
        dtype = {} if keeps_half or "oracle-conditional" in rows else {"dtype": "float32"}
        models = {
            n: s.model_copy(update={"num_inference_steps": 1} | dtype)
            for n, s in protocol.models.items()
        }
        return replace(protocol, rows=rows, models=models)

    patch.setattr(definitions, "read_protocol", cut)
