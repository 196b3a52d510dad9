"""Made-up files in the layouts of the four published prompt sets."""

import csv
import json
import zipfile

from tests.support.scorers import path_of, repin

CAPTIONS = [(9, 7, "later"), (9, 3, " A cat.\n"), (2, 8, "A dog."), (5, 1, "A dog.")]


def use_made_up_sets(patch, root):
    names = ("drawbench", "pick-a-pic", "geneval", "coco-captions")
    for name in names:
        (root / name).mkdir(exist_ok=True)
    path_of(root, "drawbench").write_text(
        '"Prompts","Category"\n"A cat.","Text"\n"A dog.","Text"\n'
    )
    with path_of(root, "pick-a-pic").open("w", encoding="utf-8-sig", newline="") as file:
        rows = [
            ["" if i == 87 else f"row {i}", "两\n行" if i % 30 == 0 else ""] for i in range(500)
        ]
        csv.writer(file).writerows([["caption", ""], *rows])
    mouse = {"class": "computer mouse", "count": 1}
    records = [
        {"tag": "single_object", "include": [mouse], "prompt": "a mouse"},
        {"tag": "colors", "include": [mouse | {"color": "red"}], "prompt": "a red mouse"},
        {"tag": "two_object", "include": [mouse, {"class": "cat", "count": 1}], "prompt": "both"},
    ]
    path_of(root, "geneval").write_text("\n".join(map(json.dumps, records)))
    annotations = [dict(zip(("image_id", "id", "caption"), c, strict=True)) for c in CAPTIONS]
    with zipfile.ZipFile(path_of(root, "coco-captions"), "w") as archive:
        archive.writestr(
            "annotations/captions_val2017.json", json.dumps({"annotations": annotations})
        )
    for name in names:
        repin(patch, root, name)
