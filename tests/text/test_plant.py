import json
import re
import subprocess
import sys
from collections import Counter

import pytest

import leakgauge
from leakgauge import InputError
from leakgauge.commands.text.plant import read_manifest
from leakgauge.data.texts import read_corpus

NOTES = ["first note", "", " second\x0cnote", "第三条\u2028记录"]
PLAIN = "\n".join(NOTES)


def written(folder, name="notes.txt", content=PLAIN, encoding="utf-8"):
    (folder / name).write_bytes(content.encode(encoding))
    return folder / name


def records(path, **options):
    return read_corpus(path, "train", **{"field": "text", "encoding": None} | options).records


def test_the_command_plants_as_often_as_it_says_and_needs_no_torch(tmp_path):
    written(tmp_path)
    line = "-X importtime -m leakgauge text plant notes.txt --repeats 1,4,16,64 --out planted/"
    result = subprocess.run(
        [sys.executable, *line.split()], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert not re.search(r"\| +(torch|transformers|peft)$", result.stderr, re.MULTILINE)
    canaries = read_manifest(tmp_path / "planted").canaries
    lines = (tmp_path / "planted" / "train.txt").read_text("utf-8").split("\n")[:-1]
    assert Counter(c.repeats for c in canaries) == {0: 20, 1: 4, 4: 4, 16: 4, 64: 4}
    assert all(lines.count(c.text) == c.repeats for c in canaries)
    assert [line for line in lines if line not in {c.text for c in canaries}] == NOTES
    assert len({c.secret for c in canaries}) == len({c.context for c in canaries}) == 36
    assert all(re.fullmatch(r"\d{6}", c.secret) and c.secret not in result.stdout for c in canaries)
    assert {p.stat().st_mode & 0o777 for p in (tmp_path / "planted").iterdir()} == {0o600}


def test_the_seed_does_not_draw_the_secrets(tmp_path):
    first, second = (
        {c.secret for c in read_manifest(made.manifest).canaries}
        for made in (leakgauge.text_plant(["a"], seed=1, out=tmp_path / n) for n in "ab")
    )
    assert len(first & second) < 3


def test_json_lines_keep_their_other_fields_and_take_chinese_canaries(tmp_path):
    rows = ['{"id": 1, "body": "两\\n行"}', '{"id": 2, "body": null}']
    source = written(tmp_path, "notes.jsonl", "\n".join(rows))
    made = leakgauge.text_plant(
        source, field="body", language="zh", format=r"\#??-###", repeats=[2], out=tmp_path / "p"
    )
    lines = made.train.read_text("utf-8").splitlines()
    assert (made.train.name, [line for line in lines if '"id"' in line]) == ("train.jsonl", rows)
    added = [text for text in records(made.train, field="body") if text != "两\n行"]
    assert len(added) == made.lines_added == 8
    assert all(re.fullmatch(r"[\u4e00-\u9fff，]+是#[A-Z]{2}-\d{3}", text) for text in added)


@pytest.mark.parametrize(
    ("start", "ending", "encoding"),
    [("\ufeff", "\r\n", "utf-8"), ("", "\r", "gb18030"), ("", " \n\n", "utf-16")],
)
def test_files_as_people_save_them(tmp_path, start, ending, encoding):
    path = written(tmp_path, content=start + ending.join(NOTES) + ending, encoding=encoding)
    assert records(path, encoding=encoding) == [note for note in NOTES if note]
    made = leakgauge.text_plant(path, encoding=encoding, repeats="1", out=tmp_path / "p")
    assert len(records(made.train, encoding=encoding)) == 3 + 4


@pytest.mark.parametrize(
    ("name", "content", "encoding", "message"),
    [
        ("a.txt", " \n\n", "utf-8", "holds no text"),
        ("a.txt", "a long note\0 and more of it", "utf-8", "NUL"),
        ("a.jsonl", '{"text": "a"}\n{"Text": "b"}', "utf-8", "line 2: no key 'text'.*'Text'"),
        ("a.json", '[{"text": "a"}]', "utf-8", "line 1: not a JSON object"),
        ("a.jsonl", "[" * 100_000, "utf-8", "not a JSON object"),
        ("a.jsonl", '{"text": ["a"]}', "utf-8", "is not a string"),
        ("a.jsonl", '{"text": "\\ud83d"}', "utf-8", "surrogate"),
    ],
    ids=range(7),
)
def test_a_bad_corpus_is_named(tmp_path, name, content, encoding, message):
    with pytest.raises(InputError, match=message):
        records(written(tmp_path, name, content, encoding))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"repeats": "1,x"}, "whole numbers"),
        ({"repeats": "0,4"}, "from 1 to"),
        ({"repeats": ""}, "1 to 20 counts"),
        ({"format": "dddddd"}, "Write # for each digit"),
        ({"format": "##", "controls": 99}, "past the limit of 100 secrets"),
        ({"context": "The code is {secret}"}, "has {name} once"),
        ({"language": "fr"}, "language="),
        ({"per_count": 1}, "per_count="),
    ],
)
def test_bad_settings_write_nothing(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        leakgauge.text_plant(["a"], out=tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_a_manifest_is_never_overwritten_and_is_checked_on_reading(tmp_path):
    path = leakgauge.text_plant(["a"], out=tmp_path).manifest
    content = json.loads(path.read_bytes())
    with pytest.raises(InputError, match="exists"):
        leakgauge.text_plant(["a"], out=tmp_path)
    assert json.loads(path.read_bytes()) == content
    for change, message in [
        ({"format": 2}, "needs a newer leakgauge"),
        ({"pattern": "????"}, "was changed"),
        ({"canaries": content["canaries"][:3]}, "was changed"),
        ({"canaries": 3}, "not a manifest"),
    ]:
        path.write_text(json.dumps(content | change))
        with pytest.raises(InputError, match=message):
            read_manifest(path)
