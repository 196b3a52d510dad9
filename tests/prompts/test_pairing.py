"""Each image gets its own prompt, or the folder is refused. None is opened, so all are empty."""

import json
import random
import re
import unicodedata
import uuid
from pathlib import Path

import pytest

from oracle_repro import InputError, load_prompts
from oracle_repro.prompts.pairing.rules import Pairer, pair_folders
from oracle_repro.prompts.prompt import Prompt

TEXTS = [
    "The dog's 2 toys, on a café table.",
    "a red circle",
    "a red circle and a blue square",
    "Zebra",
    "雪の中の赤い猫",
    "an astronaut riding a horse on the far side of the moon, oil on canvas",
]
IDS = ["0907-12", "0031-05", "coco_7", "coco_71", "0868-30", "A9"]
NUMBERS = [3, 0, 5, 1, 4, 2]  # ids that a numbering could be taken for


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text=""):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def lines(*records):
    return "\n".join(map(json.dumps, records))


def paired(names, prompts, folder="images", **options):
    for name in names:
        write(f"{folder}/{name}")
    found = Pairer(**options).pair(Path(folder), prompts)
    pairs = zip(found.files, found.prompts, strict=True)
    return {file.relative_to(folder).as_posix(): prompt.text for file, prompt in pairs}, found.rule


def prompts_with(ids=None, texts=TEXTS):
    return [Prompt(text, id=ids and str(ids[n])) for n, text in enumerate(texts)]


def slug(text, gap="_"):
    return re.sub(r"\W+", gap, text.lower().replace("'", "")).strip(gap)


def hashed(*parts):
    return uuid.uuid5(uuid.NAMESPACE_OID, repr(parts))


# From a prompt's place, its text and the number of its image, to that image's name.
BY_WORDS = {
    "seed": lambda n, text, k: f"{slug(text)}_seed{42 + k}.png",
    "as typed": lambda n, text, k: f"{text}_{2 * n + k:06}.png",
    "as macOS saves it": lambda n, text, k: unicodedata.normalize("NFD", f"{text} ({k}).PNG"),
    "prefix and hash": lambda n, text, k: f"me_{slug(text, '-')}_{hashed(n, k)}.webp",
    "no spaces": lambda n, text, k: f"{k}-{slug(text, '')}.png",
    "cut short": lambda n, text, k: f"{slug(text)[:24]}_{k}.png",
    "first words": lambda n, text, k: f"{'_'.join(text.split()[:5])}-{k}.jpg",
    "subfolders": lambda n, text, k: f"{slug(text)}/{k}.png",
    "seeds as subfolders": lambda n, text, k: f"seed{k}/{slug(text)}.png",
    "counted in another order": lambda n, text, k: f"{11 - 2 * n - k:05}-{slug(text)}.png",
}
BY_NUMBER = {
    "prompt, then seed": lambda n, text, k: f"Image_{n}_{k}.png",
    "from one": lambda n, text, k: f"sd1.5-{n + 1:03}-{1337 * k}.png",
    "seed after the prompt's place": lambda n, text, k: f"{n}_{n + k + 10}.png",
    "run first": lambda n, text, k: f"run{k}/{n}.png",
    "seed first": lambda n, text, k: f"seed{k}_{n}.png",
    "subfolders": lambda n, text, k: f"prompt {n}/{hashed(n, k)}.png",
    "geneval": lambda n, text, k: f"{n:05}/samples/{k:04}.png",
    "seeds as subfolders": lambda n, text, k: f"seed_{k}/{n}.png",
    "cut too short to tell": lambda n, text, k: f"{n}_{slug(text)[:12]}_{k}.png",
}
BY_ID = {
    "first": lambda own, k: f"{own}_{k}.png",
    "last": lambda own, k: f"run-seed{k}-{own}.png",
    "padded": lambda own, k: f"{own:04}_{k}.png" if isinstance(own, int) else f"x {own} {k}.png",
    "subfolders": lambda own, k: f"{own}/{k}.png",
}


def layout(name, texts=TEXTS, each=2):
    return {name(n, text, k): text for n, text in enumerate(texts) for k in range(each)}


@pytest.mark.parametrize("kind", BY_WORDS)
def test_a_prompts_words_in_a_name(kind):
    truth = layout(BY_WORDS[kind])
    assert paired(truth, prompts_with()) == (truth, "by the prompt's words in each name")


@pytest.mark.parametrize("kind", BY_NUMBER)
def test_a_gapless_numbering(kind):
    found, rule = paired(truth := layout(BY_NUMBER[kind]), prompts_with())
    assert (found, rule) == (
        truth,
        f"by the number in each name, from {int(kind == 'from one')}, in the prompts' order",
    )


@pytest.mark.parametrize("ids", [IDS, NUMBERS])
@pytest.mark.parametrize("kind", BY_ID)
def test_an_id_in_a_name(kind, ids):
    truth = layout(lambda n, _, k: BY_ID[kind](ids[n], k))
    assert paired(truth, prompts_with(ids)) == (truth, "by the id in each name")


def test_one_counter_for_all_images_needs_per_prompt():
    truth = layout(lambda n, _, k: f"{2 * n + k}.png")
    with pytest.raises(InputError, match="12 images for 6 prompts; if each has 2 in a row, pass"):
        paired(truth, prompts_with())
    assert paired(truth, prompts_with(), per_prompt=2)[0] == truth


def test_ids_that_only_count_leave_the_numbering_alone():
    truth = layout(lambda n, *_: f"{n}.png", each=1)
    assert paired(truth, prompts_with(range(1, 7)))[0] == truth
    assert paired(truth, prompts_with([1, 139, 285, 632, 724, 776]))[0] == truth


def test_short_prompts_are_no_evidence_against_a_numbering():
    texts = ["2", "a cat", "P", "0"]  # PartiPrompts has such
    truth = layout(lambda n, *_: f"p_{n}.png", texts, each=1)
    assert paired(truth, prompts_with(texts=texts))[0] == truth


@pytest.mark.parametrize("name", [lambda text: text, slug])
def test_prompts_that_differ_by_a_full_stop(name):
    texts = ["a red circle", "a blue square", "a red circle.", "A red circle", "a blue square"]
    truth = layout(lambda n, text, k: f"{name(text)}_{2 * n + k:06}.png", texts)
    assert paired(truth, prompts_with(texts=texts))[0] == truth


@pytest.mark.parametrize(
    "file_name",
    ["{}.png", "{}.jpg", "{}", "./{}.png", "data/images/{}.png", "C:\\run\\images\\{}.png"],
)
def test_a_file_name_from_anywhere(file_name):
    truth = layout(lambda n, *_: f"{NUMBERS[n]}.png", each=1)
    prompts = [
        Prompt(t, file_name=file_name.format(n)) for t, n in zip(TEXTS, NUMBERS, strict=True)
    ]
    assert paired(truth, prompts) == (truth, "by the prompts' file_name")


def test_a_file_name_of_another_subfolder_claims_no_image():
    prompts = [Prompt(part, file_name=f"{part}/0.png") for part in ("train", "val")]
    with pytest.raises(InputError, match=r"no image: 'train/0\.png'"):
        paired(["0.png"], prompts, folder="val")


def captioned(kind):
    """Numbered in another order than the prompts', so only the captions can give the truth."""
    truth, rows = {}, []
    for number, text in zip(NUMBERS, TEXTS, strict=True):
        name = f"{number}/samples/0.png" if "subfolder" in kind else f"{number}.png"
        truth[name] = text
        rows.append({"file_name": "images/" * (kind == "above") + name, "text": text})
        if kind in (".txt", ".caption", ".png.txt"):
            write(f"images/{number}{kind}", text + "\r\n")
        elif kind == "settings":
            write(f"images/{number}.txt", f"{text}\nNegative prompt: blur\nSteps: 20, Seed: 1")
        elif kind == ".json":
            write(f"images/{number}.json", json.dumps({"seed": 1, "prompt": text}))
        elif kind == "subfolder's metadata":
            write(f"images/{number}/metadata.jsonl", lines({"prompt": text}))
        elif kind == "subfolder's prompt":
            write(f"images/{number}/prompt.txt", text)
    if kind in ("above", "beside"):
        write("images/" * (kind == "beside") + "metadata.jsonl", lines(*rows))
    elif kind == "metadata.json":
        write("images/metadata.json", json.dumps(rows))
    elif kind == "ids":
        rows = ({"id": number, "prompt": text} for number, text in zip(NUMBERS, TEXTS, strict=True))
        write("images/metadata.jsonl", lines(*rows))
    elif kind == "csv":
        cells = (f'{row["file_name"]},"{row["text"]}"' for row in rows)
        write("images/metadata.csv", "\n".join(["file_name,caption", *cells]))
    return truth


CAPTIONS = [".txt", ".caption", ".png.txt", "beside", "above", "csv"]
CAPTIONS += [
    "settings",
    ".json",
    "metadata.json",
    "ids",
    "subfolder's metadata",
    "subfolder's prompt",
]


@pytest.mark.parametrize("prompts", [None, prompts_with(IDS)], ids=["alone", "with prompts"])
@pytest.mark.parametrize("kind", CAPTIONS)
def test_a_folders_own_captions(kind, prompts):
    assert paired(truth := captioned(kind), prompts)[0] == truth


def test_captions_keep_the_labels_of_the_prompts():
    paired(captioned(".txt"), None)
    assert [prompt.id for prompt in Pairer().pair(Path("images"), prompts_with(IDS)).prompts] == IDS


@pytest.mark.parametrize(
    ("kind", "file", "text", "message"),
    [
        (".txt", "9.png", "", "have no caption: '9.png'"),
        (".txt", "3.txt", "a cat\na dog", "3.txt: it has 2 lines.*--pair-by"),
        (".txt", "3.txt", "a cat", "not among the prompts: 'a cat'"),
        ("beside", "3.txt", "Zebra", "give '3.png' different captions"),
        (
            "beside",
            "metadata.jsonl",
            lines({"file_name": "x.png", "text": "a"}),
            "missing: 'x.png'",
        ),
        ("beside", "metadata.jsonl", '{"file_name"', "line 1 is not valid JSON"),
    ],
)
def test_faulty_captions_never_fall_back_on_the_numbering(kind, file, text, message):
    truth = captioned(kind)
    write(f"images/{file}", text)
    with pytest.raises(InputError, match=message):
        paired(truth, prompts_with())


def test_contact_sheets_and_other_subfolders_are_left_out_and_named():
    truth = layout(lambda n, _, k: f"{n}/{k}.png")
    strays = ["grid-0001.png", "0/Grid.jpg", "1/old/0.png"]
    assert paired([*truth, *strays], prompts_with())[0] == truth
    said = " ".join(Pairer().pair(Path("images"), prompts_with()).describe())
    assert all(name in said for name in strays)
    grid = {"grid_0.png": "grid", "cat_0.png": "cat"}
    assert paired(grid, prompts_with(texts=["cat", "grid"]), folder="other")[0] == grid


THREE = ["a red circle", "a blue square", "a green ring"]


@pytest.mark.parametrize(
    ("names", "ids", "message"),
    [
        ("0|2|2 copy", None, r"(?s)'1\.png'.*'2 copy\.png'"),
        ("0|1|3", None, r"gaps.*'2\.png'"),
        ("0|1|2 (1)", None, r"not named like '0\.png': '2 \(1\)\.png'"),
        ("0|1|final", None, r"'final\.png'"),
        ("x|y|z", None, "no id or words of a prompt"),
        ("17|301|9000", None, "give the prompts an id"),
        ("seed0|seed1|seed2", None, "no id or words of a prompt"),
        ("0_cat|1_dog|2_hen", None, "not named like"),
        ("|".join(f"{a}_{b}" for a in "012" for b in "012"), None, "order is unclear"),
        ("|".join(f"{a}_{b}" for a in "012" for b in "012"), [2, 0, 1], "could each be the id"),
        ("|".join(f"batch{a}_{b}" for a in "01" for b in "012"), None, "order is unclear"),
        ("0_0|0_1|1_0|1_1|2_0", None, r"not those of '2_0\.png'"),
        ("0|1|2", [2, 1, 7], r"'0\.png'|'2\.png'"),
        ("a_red_circle_0|a_red_circle_1|a_red_circle_2", None, "but for 'a red circle'"),
        ("a_red_circle|a_blue_square", None, "no image: 'a green ring'"),
        ("a_red_circle|a_blue_square|a_green_ring_and_a_cat", None, "'a_green_ring_and_a_cat"),
        ("a_red_circle|a_blue_square|a_green_ring|a_green_ring_grid", None, "'a_green_ring_grid"),
        ("0_a_red_circle|1_a_blue_square|2_a_green_ring", [2, 0, 1], "by the id .* but for"),
        ("p|q|r|r copy", "pqr", r"'r copy\.png'"),
        ("p|q|s", "pqr", r"(?s)'s\.png'.*no image: 'a green ring'"),
        ("|".join(f"prompt{a}_sample{b}" for a in "01" for b in "012"), "012", "order is unclear"),
        ("|".join(f"{a}_{b}" for a in "012" for b in "123"), "123", "order is unclear"),
        ("prompt0_0|prompt0_1|prompt0_2", None, "order is unclear"),
        ("00000/0|00000/1|00000/2", "012", "order is unclear"),
        ("p|q", "ppq", "fits several prompts"),
    ],
)
def test_an_unclear_folder_is_refused_by_name(names, ids, message):
    with pytest.raises(InputError, match=message) as refusal:
        paired([f"{name}.png" for name in names.split("|")], prompts_with(ids, THREE))
    assert "--pair-by order" in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (lambda n, _, k: f"{['sdxl', 'oracle'][k]}/{n}.png", "name each as a folder to score"),
        (lambda n, _, k: f"{42 + k}/{n}.png", "call them seed0, seed1"),
        (lambda n, _, k: f"{6 * k + n:05}-{42 + k}.png", "all prompts for each seed"),
        (lambda n, _, k: f"{n:05}-{42 + n % 2}.png", "may be unfinished"),
        (lambda n, _, k: f"{n}.png" if k else f"x/{n}.png|y/{n}.png", "Most images are in"),
    ],
)
def test_no_advice_leads_to_a_wrong_pairing(name, message):
    names = "|".join(layout(name)).split("|")
    with pytest.raises(InputError, match=message) as refusal:
        paired(names, prompts_with())
    assert not re.search("--pair-by order|--per-prompt", str(refusal.value))
    with pytest.raises(InputError):
        paired(names, prompts_with(), per_prompt=2, rule="order" if "/" in names[0] else None)


def test_a_sheet_that_is_named_as_its_subfolder_is_left_out():
    truth = layout(lambda n, text, k: f"{slug(text)}/{k}.png")
    assert paired([*truth, *(f"{slug(text)}.png" for text in TEXTS)], prompts_with())[0] == truth


@pytest.mark.parametrize("header", ["case_number,prompt", ",prompt", "index,prompt,id"])
def test_any_column_that_fits_the_names_stops_a_guess(header):
    rows = (
        f'{own}.0,"{text}"' + f",{n}" * (header.count(",") - 1)
        for n, (own, text) in enumerate(zip(NUMBERS, TEXTS, strict=True))
    )
    write("p.csv", "\n".join([header, *rows]))
    truth, prompts = layout(lambda n, *_: f"{NUMBERS[n]}.png", each=1), load_prompts("p.csv")
    with pytest.raises(InputError, match=r"but for .* by the column"):
        paired(truth, prompts)
    assert paired(truth, prompts, rule=f"column:{header.split(',')[0]}")[0] == truth


def test_an_unusual_id_column_serves_where_nothing_else_does():
    write("p.jsonl", lines(*({"qid": own, "text": t} for own, t in zip(IDS, TEXTS, strict=True))))
    truth = layout(lambda n, _, k: f"{IDS[n]}_{k}.png")
    assert paired(truth, load_prompts("p.jsonl")) == (truth, "by the column 'qid' in each name")


@pytest.mark.parametrize("name", ["{group}/{place:05}.jpg", "{n}_{text}.png", "{group}/{n}.png"])
def test_each_image_keeps_its_own_group(name):
    texts = ["a red circle", "a cat", "a red circle", "a dog"]
    prompts = [Prompt(text, group=["easy", "hard"][n // 2]) for n, text in enumerate(texts)]
    names = [
        name.format(group=p.group, place=n % 2, n=n, text=p.text) for n, p in enumerate(prompts)
    ]
    paired(names, prompts)
    found = Pairer().pair(Path("images"), prompts)
    assert (found.files, found.prompts) == ([Path("images", name) for name in names], prompts)


def test_an_image_in_two_formats_is_not_counted_twice():
    with pytest.raises(InputError, match="two formats"):
        paired([f"{n}.{kind}" for n in "012" for kind in ("png", "jpg")], prompts_with(None, THREE))


def test_per_prompt_holds_for_every_rule():
    with pytest.raises(InputError, match="has 2 of the images, but --per-prompt is 3"):
        paired(layout(BY_WORDS["seed"]), prompts_with(), per_prompt=3)


@pytest.mark.parametrize(
    ("rule", "order"), [("id", [1, 2, 0]), ("words", [2, 1, 0]), ("order", [0, 1, 2])]
)
def test_the_user_can_choose_the_rule(rule, order):
    names = ["0_a_green_ring.png", "1_a_blue_square.png", "2_a_red_circle_v2.png"]
    found, _ = paired(names, prompts_with([2, 0, 1], THREE), rule=rule)
    assert [THREE.index(found[name]) for name in names] == order


def test_a_folder_of_prompts_has_ids_but_no_order():
    for own, text in zip("bca", THREE, strict=True):
        write(f"prompts/{own}.txt", text)
        write(f"named/{own}.png")
        write(f"numbered/{THREE.index(text)}.png")
    (found,) = pair_folders([Path("named")], "prompts", None, None, None)
    assert {file.stem: p.text for file, p in zip(found.files, found.prompts, strict=True)} == dict(
        zip("bca", THREE, strict=True)
    )
    with pytest.raises(InputError, match="has no order"):
        pair_folders([Path("numbered")], "prompts", None, None, None)


@pytest.mark.parametrize("seed", range(4))
def test_no_damage_to_a_folder_gives_a_wrong_pair(seed):
    """Files are lost, copied and added at random. A refusal is allowed, and a wrong pair is not."""
    rng, outcomes = random.Random(seed), []
    pool = [prompt.text for prompt in load_prompts("shapes")] + TEXTS
    for trial in range(100):
        texts = rng.sample(pool, rng.randint(2, 6))
        ids = rng.choice([None, IDS, rng.sample(range(len(texts)), len(texts))])
        names = [*BY_WORDS.values()]
        by_id = (lambda n, _, k, f=f, ids=ids: f(ids[n], k) for f in BY_ID.values())
        names += by_id if ids else BY_NUMBER.values()
        truth = layout(rng.choice(names), texts, each := rng.randint(1, 3))
        if len(truth) < each * len(texts):
            continue  # two prompts were cut to one name
        for _ in range(rng.choice([0, 1, 1, 2])):
            name = rng.choice(sorted(truth))
            stem, _, ending = name.rpartition(".")
            if rng.random() < 0.5 and len(truth) > 1:
                del truth[name]
            else:
                truth[f"{stem}{rng.choice([' copy', ' (1)', '_grid', '_old'])}.{ending}"] = truth[
                    name
                ]
        try:
            found, _ = paired(truth, prompts_with(ids, texts), folder=str(trial))
        except InputError:
            found = None
        assert found in (None, truth)
        outcomes.append(bool(found))
    assert 0.25 < sum(outcomes) / len(outcomes) < 0.9


@pytest.mark.parametrize("cut", [30, 60, 200])
def test_the_published_sets_by_their_words(data, cut):
    for file in ("drawbench.csv", "geneval-prompts.jsonl"):
        prompts = load_prompts(data / file)
        truth = layout(lambda n, t, k: f"{n}_{slug(t)[:cut]}_{k}.png", [p.text for p in prompts])
        assert paired(truth, prompts, folder=file)[0] == truth
