import datetime
import io
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from leakgauge.data.input_spec import ColumnSpec
from leakgauge.data.tables import limits, read_table

DAY = datetime.datetime(2024, 1, 31)


def test_parquet_keeps_its_dtypes(read):
    frame = pd.DataFrame(
        {
            "category": pd.Categorical(["b", None], ["b", "a"], ordered=True),
            "date": pd.to_datetime(["2024-01-31", None], utc=True),
            "nullable": pd.array([1, None], "Int32"),
            "single": np.array([0.1, np.nan], np.float32),
            "text": ["007", "None"],
            "flag": [True, False],
        }
    )
    for result in read(frame, frame):
        assert_frame_equal(result, frame)
    forms = {
        "single": ColumnSpec(kind="number"),
        "category": ColumnSpec(kind="category", known=("a", "b")),
    }
    assert_frame_equal(read(frame, forms=forms), frame)


def test_parquet_files_that_differ(read):
    train, holdout = read(
        pd.DataFrame({"c": pd.Categorical(["b"]), "n": [1], "d": [Decimal("1.234")]}),
        pd.DataFrame({"c": pd.Categorical(["a"]), "n": [0.5], "d": [Decimal("2")]}),
    )
    assert train.dtypes.equals(holdout.dtypes)
    assert list(holdout["c"].cat.categories) == ["b", "a"]
    assert train.to_dict("list") == {"c": ["b"], "n": [1.0], "d": [1.234]}


def test_parquet_index(save, read):
    frame = pd.DataFrame({"a": [1, 2, 3]}, index=[7, 3, 4])
    assert read_table(save(frame)).index_columns == ("Unnamed: 0",)
    assert read_table(save(frame.rename_axis("id"))).index_columns == ("id",)
    assert read(frame).to_dict("list") == {"a": [1, 2, 3], "Unnamed: 0": [7, 3, 4]}


def test_dates_beside_text(read, refusal):
    dates = pd.DataFrame({"d": [DAY]})
    assert "'01/02/2024' is not a date" in refusal(dates, "d\n01/02/2024\n")
    assert_frame_equal(*read(dates, "d\n2024-01-31\n"))
    forms = {"d": ColumnSpec(kind="category", known=(np.datetime64("2024-01-31"),))}
    assert read("d\n2024-01-31\n", forms=forms)["d"].tolist() == [DAY]


@pytest.mark.parametrize(
    ("content", "name", "words"),
    [
        (pd.DataFrame({"a": [1, np.inf]}), None, "row 2, column 'a': 'inf' is infinite"),
        (pd.DataFrame({"a": [[1], [2]]}), None, "--drop"),
        (pd.DataFrame({"a": []}), None, "no rows"),
        (b"PAR1 and no more", "a.parquet", "cannot be read as Parquet"),
        (b"a,b\n1,2\n", "a.xlsx", "cannot be read as a workbook"),
        ({"s": []}, None, "is empty"),
        ({"s": [["a"], [1]], "t": [["b"], [2]]}, None, "--sheet"),
        ({"s": [["T"], [], ["a", "b"], [1, 2], [3, "4x"], [5, 6]]}, None, "row 5, column 'b'"),
    ],
)
def test_refusals(refusal, content, name, words):
    assert words in refusal(content, name=name)


def test_workbook(read):
    rows = [
        ["Patients"],
        [],
        [None, " n ", "x", "code", "ok", "day"],
        [None, 1, 1.234, "007", True, DAY],
        [],
        [None, "2", "#N/A", 12, False, None],
    ]
    expected = {
        "n": [1, 2],
        "x": [1.234, np.nan],
        "code": ["007", "12"],
        "ok": [True, False],
        "day": pd.Series([DAY, None]),
    }
    # A number that the sheet stores as one is never ambiguous, whatever --decimal says.
    assert_frame_equal(read({"s": rows}, decimal=","), pd.DataFrame(expected))


def test_sheet_flag(read, refusal):
    book = {"train": [["a"], [1]], "test": [["a"], [2]]}
    assert "Did you mean 'test'" in refusal(book, sheet="tset")
    assert read(book, sheet="test")["a"].tolist() == [2]


def test_a_stray_cell_in_the_far_corner(refusal):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active["A1"] = book.active["XFD1048576"] = "x"
    book.save(file)
    assert "past the limit" in refusal(file.getvalue(), name="a.xlsx")


def test_limits(refusal, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 1)
    assert "1 rows" in refusal(pd.DataFrame({"a": [1, 2]}))
    monkeypatch.setattr(limits, "MAX_BYTES", 50_000)
    assert "when unpacked" in refusal({"s": [["a"]] * 3000})
