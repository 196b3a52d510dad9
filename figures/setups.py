"""What each model's figures are drawn from. The prompts were fixed before any image was seen."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Setup:
    scale: str
    table: int  # whose protocol the figures follow
    sweep_table: int  # the paper's ablations are without guidance
    prompts: str  # for the sweeps and the probes
    count: int
    quality: str
    detector: str  # a metric that finds objects
    two_subjects: str  # a set with prompts of the category two_object
    first_pairs: tuple[str, ...]
    more_pairs: tuple[str, ...]
    example: str
    curvature_side: int | None = None  # second derivatives at full size fit no GPU


MINI = Setup(
    scale="mini",
    table=2,
    sweep_table=1,
    prompts="shapes",
    count=46,
    quality="judge",
    detector="judge",
    two_subjects="shapes",
    first_pairs=(
        "a photo of a ring",
        "a circle and a cross",
        "three triangles",
        "a purple square",
        "a ring left of a square",
        "a red circle and a blue square",
    ),
    more_pairs=(
        "four green circles",
        "two yellow crosses",
        "a white triangle above a red ring",
        "a square below a circle",
        "a green cross and a purple triangle",
        "a yellow ring and a white square",
    ),
    example="a photo of a red circle and a blue square",
)

PAPER = Setup(
    scale="paper",
    table=2,
    sweep_table=1,
    prompts="pick-a-pic",
    count=46,
    quality="hpsv2",
    detector="geneval",
    two_subjects="geneval",
    first_pairs=(
        "an old lighthouse keeper reading a map by candlelight while a storm hits the window",
        "a watercolour painting of a fox in the snow",
        "a teapot to the left of a stack of books",
        "a red backpack and a yellow umbrella",
        "four lemons on a wooden table",
        "a bakery sign that reads OPEN",
    ),
    more_pairs=(
        "a cat eating lasagna",
        "a violin made of glass on a beach",
        "a blue bicycle under a green archway",
        "three paper boats in a puddle",
        "a robot watering sunflowers, as a woodcut",
        "an owl wearing a red scarf beside a lantern",
    ),
    example="a photo of a cat eating lasagna",
    curvature_side=256,
)

SETUPS = {
    "mini-sdxl": MINI,
    "mini-turbo": replace(MINI, table=3, sweep_table=3),
    "mini-sd3": MINI,
    "sdxl": PAPER,
    "sdxl-turbo": replace(PAPER, table=3, sweep_table=3),
    "sd3.5-medium": PAPER,
}
