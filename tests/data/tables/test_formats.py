"""Stata, SPSS, SAS, JSON Lines and folders of Parquet parts, each written by its own library."""

import json

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from pandas.testing import assert_frame_equal
from PIL import Image

from leakgauge.data.input_spec import ColumnSpec
from leakgauge.data.sources import is_image_folder
from leakgauge.data.tables import ReadOptions, limits, read_table, to_frames
from leakgauge.errors import InputError

FRAME = pd.DataFrame(
    {"age": [31, 42, 53], "bmi": [20.5, np.nan, 31.25], "zip": ["02139", np.nan, "10001"]}
)
WRITERS = {
    "a.dta": lambda frame, path: frame.fillna({"zip": ""}).to_stata(path, write_index=False),
    "new.dta": pyreadstat.write_dta,
    "a.sav": pyreadstat.write_sav,
    "a.zsav": lambda frame, path: pyreadstat.write_sav(frame, path, compress=True),
    "a.xpt": pyreadstat.write_xport,
    "a.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "a.ndjson.gz": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "a.json": lambda frame, path: frame.to_json(path, orient="records", indent=2),
}


def frames(*paths, forms=None, **options):
    tables = [read_table(path, ReadOptions(**options)) for path in paths]
    return to_frames(tables, tables[0].columns, forms=forms)


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_what_csv_gives(tmp_path, save, name):
    WRITERS[name](FRAME, str(tmp_path / name))
    for frame in [*frames(tmp_path / name), *frames(tmp_path / name, save(FRAME.to_csv()))]:
        assert_frame_equal(frame, FRAME)


@pytest.mark.parametrize("name", WRITERS)
def test_the_row_limit(tmp_path, monkeypatch, name):
    WRITERS[name](FRAME, str(tmp_path / name))
    monkeypatch.setattr(limits, "MAX_ROWS", 2)
    with pytest.raises(InputError, match="limit of 2 rows"):
        read_table(tmp_path / name)


@pytest.mark.parametrize("name", ["a.dta", "a.sav", "a.sas7bdat", "a.xpt"])
def test_a_damaged_statistics_file(refusal, name):
    assert "cannot be read as a S" in refusal(b"a,b\n1,2\n" * 100, name=name)


def test_value_labels_or_codes_as_the_model_and_the_other_file_have_them(tmp_path, save):
    path = tmp_path / "a.sav"
    labels = {"sex": {1: "male", 2: "female"}, "age": {99: "99 or more"}}
    data = pd.DataFrame({"sex": [2, 1], "age": [40, 99]})
    pyreadstat.write_sav(data, str(path), variable_value_labels=labels)
    assert frames(path)[0].to_dict("list") == {"sex": ["female", "male"], "age": [40, 99]}
    assert frames(path, save("sex,age\n1,50\n"))[0]["sex"].tolist() == [2, 1]
    for form, expected in [
        (ColumnSpec(kind="number"), [2, 1]),
        (ColumnSpec(kind="category", known=(1.0, 2.0)), [2, 1]),
        (ColumnSpec(kind="category", known=("female", "male")), ["female", "male"]),
    ]:
        assert frames(path, forms={"sex": form})[0]["sex"].tolist() == expected


def test_codes_that_spss_declares_missing(tmp_path):
    path = str(tmp_path / "a.sav")
    pyreadstat.write_sav(pd.DataFrame({"age": [40, -9]}), path, missing_ranges={"age": [-9]})
    assert frames(tmp_path / "a.sav")[0]["age"].isna().tolist() == [False, True]


def test_old_stata_files_are_in_their_authors_code_page(tmp_path):
    cities = ["北京", "上海", "广州"]
    stored = pd.DataFrame({"city": [city.encode("gbk").decode("latin-1") for city in cities]})
    stored.to_stata(tmp_path / "a.dta", write_index=False, version=117)
    assert frames(tmp_path / "a.dta")[0]["city"].tolist() == cities


def test_json_keeps_long_ids_and_flattens_objects(read):
    records = [{"id": 2**70 + 1, "who": {"name": "Ann", "age": 3}}, {"id": 2, "ok": True}]
    frame = read("\n".join(map(json.dumps, records)), name="a.jsonl")
    assert list(frame) == ["id", "who.name", "who.age", "ok"]
    assert frame["id"].tolist() == [str(2**70 + 1), "2"]
    assert frame["who.age"].isna().tolist() == [False, True]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"a": 1}\n\n{"a": }\n', "line 3 is not valid JSON"),
        ('{"a": 1}\n[1]\n', "line 2 is not a JSON object"),
        (FRAME.to_json(), "orient='records'"),
        (FRAME.to_json(orient="table"), "orient='records'"),
        ('{"a": 1}\n' + '{"a":' * 30 + "1" + "}" * 30, "levels of nesting"),
        ('{"a": 1}\n' + "[" * 100_000, "line 2 is not valid JSON"),
        ('{"a": 1}\n{"a.b": 1, "a": {"b": 2}}', "also a nested key"),
        ("[]", "no rows"),
    ],
    ids=range(8),
)
def test_json_that_is_no_table(refusal, text, words):
    assert words in refusal(text, name="a.json")


def test_a_folder_of_parts_in_their_order(tmp_path):
    for at in range(12):
        pd.DataFrame({"n": [at]}).to_parquet(tmp_path / f"part.{at}.parquet")
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / ".part.0.parquet.crc").write_bytes(b"crc")
    assert frames(tmp_path)[0]["n"].tolist() == list(range(12))


def test_partition_folders_become_columns(tmp_path):
    whole = FRAME.assign(site=["a b", "a b", "c/d"], year=[2023, 2024, 2024], area="01")
    whole.to_parquet(tmp_path, partition_cols=["site", "year", "area"])
    assert_frame_equal(frames(tmp_path)[0], whole)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda d: FRAME[["age"]].to_parquet(d / "b.parquet"), "holds one table"),
        (lambda d: FRAME.to_csv(d / "b.csv.gz"), "beside its Parquet parts"),
        (lambda d: (d / "b.parquet").write_bytes(b"PAR1"), "cannot be read as Parquet"),
        (lambda d: (d / "_delta_log").mkdir(), "deleted rows"),
    ],
)
def test_folders_that_are_not_one_table(tmp_path, spoil, words):
    FRAME.to_parquet(tmp_path / "a.parquet")
    spoil(tmp_path)
    with pytest.raises(InputError, match=words):
        read_table(tmp_path)


def test_images_with_a_parquet_file_of_notes_stay_images(tmp_path):
    FRAME.to_parquet(tmp_path / "metadata.parquet")
    assert not is_image_folder(tmp_path)
    (tmp_path / "cat").mkdir()
    Image.new("L", (4, 4)).save(tmp_path / "cat" / "1.png")
    assert is_image_folder(tmp_path)


def test_a_repeated_text_counts_at_its_full_size(refusal, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 200_000)
    texts = ["x" * 1000] * 300
    assert "when unpacked" in refusal(pd.DataFrame({"a": texts}), name="a.parquet")
    assert "when unpacked" in refusal({"s": [[text] for text in texts]}, name="a.xlsx")
