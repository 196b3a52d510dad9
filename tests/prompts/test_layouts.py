"""The layouts of the field's prompt files: each is read with its labels, or its fault is named."""

import json

import pytest

from oracle_repro import InputError, load_prompts

A, B = "a cat, wet", "a dog"
IDS = [(A, "07-1", None), (B, "02-5", None)]
GROUPS = [(A, None, "easy"), (B, None, "hard")]
BOTH = [(A, "07-1", "easy"), (B, "02-5", "hard")]
BARE = [(A, None, None), (B, None, None)]
TABLE = f"id\tprompt\n07-1\t{A}\n02-5\t{B}\n"


@pytest.fixture
def read(tmp_path):
    def read(name, content, **options):
        text = content if isinstance(content, str) else json.dumps(content, indent=1)
        (tmp_path / name).write_text(text, encoding="utf-8")
        return [(p.text, p.id, p.group) for p in load_prompts(tmp_path / name, **options)]

    return read


OBJECTS = [
    ([{"id": "07-1", "prompt": A}, {"id": "02-5", "prompt": B}], IDS),
    ({"07-1": {"prompt": A, "source": "x"}, "02-5": {"prompt": B, "models": {"a": [1]}}}, IDS),
    ({"info": {"by": "x"}, "version": "1", "07-1": {"text": A}, "02-5": {"text": B}}, IDS),
    ({"07-1": A, "02-5": B}, IDS),
    ({"version": 2, "prompts": {"07-1": A, "02-5": B}}, IDS),
    ({"data": {"07-1": {"prompt": A}, "02-5": {"prompt": B}}}, IDS),
    ({"id": ["07-1", "02-5"], "prompt": [A, B], "style": ["x", "y"]}, IDS),
    ({"id": {"0": "07-1", "1": "02-5"}, "prompt": {"0": A, "1": B}}, IDS),
    ({"columns": ["id", "prompt"], "data": [["07-1", A], ["02-5", B]]}, IDS),
    ({"captions": [A, B], "image_ids": ["1", "2"]}, BARE),
    ({"easy": [A], "hard": [B]}, GROUPS),
    ({"easy": [{"prompt": A}], "hard": [{"prompt": B}]}, GROUPS),
    ({"easy": {"prompts": [A]}, "hard": {"prompts": [B]}}, GROUPS),
    ([{"name": "easy", "prompts": [A]}, {"category": "hard", "prompts": [B]}], GROUPS),
    ({"easy": {"07-1": A}, "hard": {"02-5": B}}, BOTH),
    ({"easy": {"07-1": {"prompt": A}}, "hard": {"02-5": {"prompt": B}}}, BOTH),
    ({"Text": [A], "x": [B, B]}, [(A, None, "Text"), (B, None, "x"), (B, None, "x")]),
    ([{"id": 9, "image_id": 4, "caption": A}], [(A, "4", None)]),
]


@pytest.mark.parametrize("name", ["a.json", "a.txt"])
@pytest.mark.parametrize(("content", "expected"), OBJECTS, ids=lambda x: json.dumps(x)[:40])
def test_json(read, name, content, expected):
    assert read(name, content) == expected
    assert read(name, f"```json\n{json.dumps(content)}\n```\n") == expected


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.txt", json.dumps([A, B]), BARE),
        ("a.txt", f'{{"prompt": "{A}"}}\n{{"prompt": "{B}"}}\n', BARE),
        ("a.txt", TABLE, IDS),
        ("a.txt", "My prompts\n\n" + TABLE, IDS),
        ("a.txt", TABLE.replace("\t", ";"), IDS),
        ("a.txt", f'id, text\n07-1, "{A}"\n02-5, {B}', IDS),
        ("a.txt", f"| ID | Prompt |\n|---|:--|\n| 07-1 | {A} |\n| 02-5 | {B} |", IDS),
        ("a.txt", f"```\n{A}\n{B}\n```", BARE),
        ("a.tsv", f"\n```tsv\n{TABLE}```", IDS),
        ("a.csv", f'Prompt ID,Category,Prompts\n07-1,easy,"{A}"\n02-5,hard,{B}', BOTH),
    ],
)
def test_tables_and_fences(read, name, content, expected):
    assert read(name, content) == expected


@pytest.mark.parametrize(
    "texts",
    [
        ["[cat:dog:0.5] on a mat", "{red|blue} car"],
        ["{red|blue} car", "[a]"],
        ['"Hi" in neon', '"Bye"'],
        ["logo, text, red", "poster, blue, big"],
        ["a cat", "logo,text,red", "a dog"],
        ["2 cats", "3 dogs", "1. FC Köln"],
        ["1,000 cats", "2,000 dogs"],
        ["a cat\t", "a dog\t"],
    ],
)
def test_prompts_that_only_look_like_a_layout_stay_as_typed(read, texts):
    assert [text for text, *_ in read("a.txt", "\n".join(texts))] == texts


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", '[\n"a cat",\n"a dog",\n]', "begins as JSON does, but line [34] is not valid"),
        ("a.txt", "prompts = ['a cat',\n'a dog']", "begins as JSON does"),
        ("a.txt", '"a cat",\n"a dog",\n"a hen"', "line 1, like most others, is a quoted item"),
        ("a.txt", "1\ta cat\n2\ta dog", "line 1, like most others, has a tab"),
        ("a.txt", "n,idea\n1,a cat\n2,a dog", "line 2, like most others, starts with an id"),
        ("a.txt", "Ideas:\n1. a cat\n2. a dog", "line 2, like most others, starts with a list's"),
        ("a.txt", "| Idea |\n|---|\n| a cat |", "line 1, like most others, is a row"),
        ("a.txt", "Prompt\na cat", "could be a header.*--column Prompt"),
        ("a.txt", "Here you are:\n```\na cat\n```", "line 2 is a Markdown fence"),
        ("a.csv", "prompt\na cat\n```", "line 3 is a Markdown fence"),
        ("a.csv", "a sign,text\na cat,pet", "line 1 has the cell 'text', but looks like a row"),
        ("a.csv", "STOP sign,Text\nwet cat in snow,Pet", "line 1 has the cell 'Text'"),
        ("a.csv", "1,STOP,text\n2,cat,pet", "line 1 has the cell 'text'"),
        ("a.csv", '"cat, wet",pet\nsign,text\ndog,pet', "line 2 has the cell 'text'"),
        ("a.csv", "a cat\ntext\na dog", "line 2 has the cell 'text'"),
        ("a.json", {"a cat": "pets", "a car": "things"}, "has no prompt or"),
        ("a.json", {"a cat and a dog": ["cat", "dog"]}, "reads as a prompt"),
        ("a.json", {"ideas": ["a cat"], "outputs": ["1.png"]}, "both 'outputs' and 'ideas'"),
        ("a.json", {"sentence": ["a cat"], "style": ["oil"]}, "both 'style' and 'sentence'"),
        ("a.txt", "0.jpg a cat\n1.jpg a dog", "starts with a file's name"),
        ("a.csv", "prompt,text\na sign saying hi,hi", "has both 'prompt' and 'text'"),
        ("a.json", {"title": "Mine", "idea": "a cat"}, "has no prompt or"),
        ("a.json", {"1": {"idea": "a cat"}, "2": {"idea": "a dog"}}, "'1' has no prompt.*--column"),
        ("a.json", {"1": {"prompt": "a cat"}, "2": {"idea": "a dog"}}, "'2' has no prompt"),
        ("a.json", {"1": "a cat", "2": None}, "'2' has null"),
        ("a.json", {"good": ["a cat"], "negative": ["blur"]}, "both 'negative' and 'good'"),
        ("a.json", {"text": ["a sign"], "pets": ["a cat"]}, "both 'text' and 'pets'"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_the_cause_is_named(read, name, content, message):
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        read(name, content)


@pytest.mark.parametrize(
    ("name", "content", "column", "expected"),
    [
        ("a.json", {"07-1": {"idea": A}, "02-5": {"idea": B}}, "idea", IDS),
        ("a.json", {"easy": [{"prompt": A}, {"prompt": B}], "hard": [{"prompt": B}]}, "easy", BARE),
        ("a.json", {"good": [A, B], "negative": ["x", "y"]}, "good", BARE),
        ("a.txt", TABLE.replace("prompt", "idea"), "idea", IDS),
        ("a.txt", f"Prompt\n{A}\n{B}", "Prompt", BARE),
        ("a.csv", f"My title\ntext\n{A}\n{B}", "text", BARE),
    ],
)
def test_the_advice_to_name_a_column_works(read, name, content, column, expected):
    assert read(name, content, column=column) == expected


@pytest.mark.parametrize(
    "content", [{"b 1.png": A}, [{"image": "b 1.png", "text": A}], {"b 1.png": {"caption": A}}]
)
def test_an_images_name_is_kept_under_any_key(read, tmp_path, content):
    read("a.json", content)
    assert load_prompts(tmp_path / "a.json")[0].file_name == "b 1.png"


def test_a_folder_with_a_file_for_each_prompt(tmp_path):
    for name, text in {"easy/07-1.txt": A + "\r\n", "hard/02-5.txt": B, "README.txt": "x"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert [(p.text, p.id, p.group) for p in load_prompts(tmp_path)] == BOTH
    (tmp_path / "hard/02-5.txt").write_text("a dog\na hen")
    with pytest.raises(InputError, match=r"02-5\.txt: it has 2 lines"):
        load_prompts(tmp_path)
