"""Users' own files of prompts."""

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oracle_repro import InputError, load_prompts
from oracle_repro.prompts import files

TEXTS = ["a cat, sitting; still", ' "Hi" on a café’s sign ', "NA", "007", "=1+1 # \\n 猫\u2028[b]"]


def table(rows, **options):
    csv.writer(text := io.StringIO(), **options).writerows(rows)
    return text.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(name, content, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return [prompt.text for prompt in load_prompts(tmp_path / name, **options)]

    return read


ROWS = [["id", "prompt", "note"], *([i, text, "x"] for i, text in enumerate(TEXTS))]
SAVED = {
    "lines.txt": "\n" + "\n \n".join(TEXTS),
    "plain.csv": table(ROWS),
    "SHOUTED.CSV": table([["ID", " Caption ", "Note"], *ROWS[1:]]),
    "semicolons.csv": "sep=;\n" + table(ROWS, delimiter=";"),
    "quoted.csv": table(ROWS, quoting=csv.QUOTE_ALL),
    "title.csv": 'My "best" prompts, v2\n\n' + table(ROWS, delimiter=";"),
    "title is a name.csv": "Prompts,,\n" + table(ROWS),
    "title holds a name.csv": "Study 2, prompts\n" + table(ROWS),
    "blank rows.csv": table([[], ROWS[0], ["", "", ""], *ROWS[1:], [], ["", "", ""]]),
    "joined.csv": table(ROWS[:3] + ROWS[:1] + ROWS[3:]),
    "spare columns.csv": table([["", *row, "", ""] for row in ROWS]),
    "one column.csv": table([["Text"], *([text] for text in TEXTS)]),
    "one column, semicolon locale.csv": table([["text"], *([t] for t in TEXTS)], delimiter=";"),
    "excel.tsv": table(ROWS, delimiter="\t"),
    "list.json": json.dumps(TEXTS),
    "records.json": json.dumps([{"id": 1, "Prompt": text} for text in TEXTS], indent=1),
    "wrapped.json": json.dumps({"version": 1, "PROMPTS": TEXTS}),
    "coco.json": json.dumps({"images": [{}], "annotations": [{"caption": t} for t in TEXTS]}),
    "records.jsonl": "\n\n".join(json.dumps({"text": t}, ensure_ascii=False) for t in TEXTS),
    "texts.jsonl": "\n".join(map(json.dumps, TEXTS)),
}


@pytest.mark.parametrize(("mark", "ending"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
@pytest.mark.parametrize("name", SAVED)
def test_each_way_of_saving_gives_the_typed_text(read, name, mark, ending):
    assert read(name, mark + SAVED[name].replace("\r\n", "\n").replace("\n", ending)) == TEXTS


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", 'id, prompt\n1, a cat\n2, "a dog, wet"', ["a cat", "a dog, wet"]),
        ("a.csv", 'prompt\r\n"two\r\n\r\nlines"\r\n', ["two\n\nlines"]),
        ("a.csv", "prompt\nlogo, text, red\na cat", ["logo, text, red", "a cat"]),
        ("a.csv", "prompt,kind\na cat,pet\na sign,text", ["a cat", "a sign"]),
        ("a.csv", "\ufeffprompt\na cat\n,,\n\ufeffprompt\na dog", ["a cat", "a dog"]),
        ("a.json", '{"data": ["a cat"], "seeds": [1]}', ["a cat"]),
        ("a.tsv", 'prompt\tn\n"Hi" in neon\t1\n"Bye"\t2', ['"Hi" in neon', '"Bye"']),
        ("a.txt", "a cat\nprompt\na cat", ["a cat", "prompt", "a cat"]),
        ("a.json", '{"prompt": "a cat"}', ["a cat"]),
    ],
)
def test_files_typed_by_hand(read, name, content, expected):
    assert read(name, content) == expected


CHARACTERS = st.characters(codec="utf-8", exclude_characters="\0\r") | st.sampled_from('",;\t\n ')


@given(
    st.lists(st.text(CHARACTERS).filter(lambda t: t.strip() and "\n\ufeff" not in t), min_size=1),
    st.sampled_from(",;\t"),
)
def test_any_text_survives_a_spreadsheet(tmp_path_factory, texts, delimiter):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    rows = [["prompt", "n"], *([text, 1] for text in texts)]
    path.write_bytes(table(rows, delimiter=delimiter).encode("utf-8-sig"))
    assert [prompt.text for prompt in load_prompts(path)] == texts


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "a\nb\ncafé".encode("cp1252"), "line 3 is not UTF-8"),
        ("a.txt", "a cat".encode("utf-16"), "line 1 is not UTF-8"),
        ("a.txt", "a cat".encode("utf-16-le"), "line 1 has a zero byte"),
        ("a.txt", " \n", "no prompts"),
        ("a.csv", "prompt\n", "no prompts"),
        ("a.xlsx", "PK", "must end in one of"),
        ("a.csv", "a cat\na dog", "lines 1 to 2 is a header"),
        ("a.csv", "\nprompt,text\na,b", "line 2 has both 'prompt' and 'text'"),
        ("a.csv", "prompt\nlogo, text\nred, blue", "line 1 and line 2 could each be the header"),
        ("a.csv", "Study,prompts\nPrompts,Kind\na,b", "line 1 and line 2 could each"),
        ("a.csv", "Idea,Kind\na sign,Text\na cat,Pet", "line 1 and line 2 could each"),
        ("a.csv", "Prompts\nid,prompt\n1,a cat\n2,a dog, wet", "line 4 has more cells"),
        ("a.tsv", 'prompt\tn\n"Hi\t1\nb\t2\n12"\t3', "line 2 is not valid CSV"),
        ("a.tsv", 'prompt\tn\n"say ""x"""\t"ok" he said', "line 2 doubles its quotation"),
        ("a.json", '{"text": "Title", "items": ["a"]}', "both 'text' and 'items'"),
        ("a.csv", "Prompts\n\nprompt\na cat", "line 1 and line 3 could each be the header"),
        ("a.csv", 'id,prompt\n1,"a\nb"\n2,a cat, wet', "line 4 has more cells"),
        ("a.csv", "prompt,id\na cat,1\nSaved on Monday", "line 3 has fewer cells"),
        ("a.csv", "id,prompt\n1,a cat\n2,", "line 3 has an empty prompt"),
        ("a.csv", 'prompt\na cat\n"a dog\na hen\n', "line 3 is not valid CSV"),
        ("a.csv", 'prompt\n"Hi" in neon\n', "line 2 is not valid CSV"),
        ("a.json", '["a",\n"b",\n]', "line [23] is not valid JSON"),
        ("a.json", '["a", 7]', "item 2 has 7 where a text"),
        ("a.json", '["\\ud83d"]', "item 1 has half of a surrogate"),
        ("a.json", '{"prompt": "a", "prompt": "b"}', "'prompt' twice"),
        ("a.json", '{"prompts": ["a"], "text": ["b"]}', "both 'prompts' and 'text'"),
        ("a.json", "[" * 100_000, "too deep"),
        ("a.jsonl", '"a"\n\n{"name": "b"}', "line 3 has no prompt"),
        ("a.jsonl", '"a"\n{"prompt": null}', "line 2 has null"),
        ("a.jsonl", '"a"\n{"prompt"', "line 2 is not valid JSON"),
        ("a.jsonl", '{"prompt": "a", "tag": "colors", "include": [{}]}', "line 1 is not a valid"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_the_cause_and_the_line_are_named(read, name, content, message):
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        read(name, content)


def test_a_column_can_be_chosen(read):
    assert read("a.csv", "prompt,Text\na,b", column="text") == ["b"]
    assert read("a.jsonl", '{"prompt": "a", "idea": "b"}', column="Idea") == ["b"]


def test_the_limits(read, tmp_path, monkeypatch):
    with (tmp_path / "big.txt").open("wb") as file:
        file.truncate(10**10)  # sparse, and far too large to read
    with pytest.raises(InputError, match="over the limit of 32"):
        load_prompts(tmp_path / "big.txt")
    monkeypatch.setattr(files, "MOST_PROMPTS", 3)
    assert len(read("a.txt", "a\n" * 3)) == 3
    with pytest.raises(InputError, match="over 3 prompts"):
        read("a.txt", "a\n" * 4)
