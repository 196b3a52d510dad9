"""The paper's four prompt sets. None is bundled: each is downloaded, or read from a copy."""

import csv
import json
import zipfile
from operator import itemgetter

from oracle_repro.downloads.fetch import check_hash, fetch, own_copy
from oracle_repro.prompts.files import read_prompts
from oracle_repro.prompts.prompt import Prompt

# Rows count from 0. Golden Noise takes rows 0 to 100, of which row 87 is empty.
PICK_A_PIC_ROWS = [row for row in range(101) if row != 87]
PICK_A_PIC_EXCLUDED = {11, 20, 34, 42, 43, 46, 51, 61, 64, 74, 93}

CAPTIONS = "captions_val2017.json"
CAPTIONS_SHA256 = "afe3b30e403dd7f228e2373023abbd60042a6e10ec6874d3652df034d289ebb9"


def drawbench() -> list[Prompt]:
    return read_prompts(fetch("drawbench"), column="Prompts")


def geneval() -> list[Prompt]:
    return read_prompts(fetch("geneval"))


def pick_a_pic() -> list[Prompt]:
    with fetch("pick-a-pic").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)  # unlike DictReader, this counts an empty row
    column = header.index("caption")
    return [Prompt(rows[i][column]) for i in PICK_A_PIC_ROWS if i not in PICK_A_PIC_EXCLUDED]


def coco() -> list[Prompt]:
    """One prompt for each image, in the order of their ids: the caption with the lowest id."""
    if unpacked := own_copy("coco-captions", CAPTIONS):
        data = check_hash(unpacked, CAPTIONS_SHA256).read_bytes()
    else:
        with zipfile.ZipFile(fetch("coco-captions")) as archive:
            data = archive.read(f"annotations/{CAPTIONS}")
    first: dict[int, str] = {}
    for annotation in sorted(json.loads(data)["annotations"], key=itemgetter("image_id", "id")):
        first.setdefault(annotation["image_id"], annotation["caption"])
    return [
        Prompt(text, file_name=f"{image:012}.jpg", id=str(image)) for image, text in first.items()
    ]
