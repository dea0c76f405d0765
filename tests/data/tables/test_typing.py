import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_series_equal

from leakgauge.data.input_spec import ColumnSpec

NAN = np.nan


def column(*cells, sep=";"):
    return f"x{sep}y\n" + "".join(f"{cell}{sep}a\n" for cell in cells)


def check(frame, values, dtype=None):
    assert_series_equal(frame["x"], pd.Series(values, dtype=dtype, name="x"), check_exact=True)


def category(*known, **more):
    return {"x": ColumnSpec(kind="category", known=known, **more)}


@pytest.mark.parametrize(
    ("cells", "values", "dtype"),
    [
        (["1", "+2", "-3"], [1, 2, -3], "int64"),
        (["1", "?", "NA", "#N/A", "", "-"], [1, NAN, NAN, NAN, NAN, NAN], "float64"),
        (["0.30000000000000004", "1E-3", ".5"], [0.1 + 0.2, 0.001, 0.5], "float64"),
        (["1.234", "1.5"], [1.234, 1.5], "float64"),
        (["1.234", "1,5"], [1234, 1.5], "float64"),
        (["1,234", "1,234,567"], [1234, 1234567], "int64"),
        (["9007199254740993", "1"], [2**53 + 1, 1], "int64"),
        (["9007199254740993", ""], [2**53 + 1, None], "Int64"),
        (["123456789012345678901", "1"], ["123456789012345678901", "1"], None),
        (["007", "12"], ["007", "12"], None),
        (["True", "FALSE"], [True, False], "bool"),
        (["true", ""], [True, NAN], "object"),
        (["None", "NA", "?", "", " b "], ["None", "NA", "?", NAN, "b"], None),
        (["", ""], [NAN, NAN], "float64"),
        (["e\u0301", "é"], ["é", "é"], None),
        (["250.83", "276", "428", "V57", "?"], ["250.83", "276", "428", "V57", "?"], None),
        (["0", "1", "2", "3+"] * 5, ["0", "1", "2", "3+"] * 5, None),
    ],
)
def test_without_a_form(read, cells, values, dtype):
    check(read(column(*cells)), values, dtype)


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ("4O", "'4O' is not a number"),
        ("about 4", "--text 'x'"),
        ("(4)", "is not a number"),
        ("-inf", "is infinite"),
        ("1e999", "is infinite"),
        ("2,5", "another decimal mark"),
    ],
)
def test_one_bad_cell(refusal, cell, words):
    message = refusal(column(1.5, 2.5, cell, 4.5))
    assert "t0.csv, line 4, column 'x'" in message
    assert words in message


def test_text_flag(read):
    check(read(column(1, "4O", "1.0"), text=("x",)), ["1", "4O", "1.0"])


def test_ambiguous_marks(read, refusal):
    assert "--decimal" in refusal(column("1.234", "5"))
    check(read(column("1.234", "5"), decimal="."), [1.234, 5])
    check(read(column("1.234", "5"), decimal=","), [1234, 5])
    check(read("x;y\n1.234;0,5\n"), [1234])
    check(read(column("1.234", sep=",")), [1.234])
    assert "--decimal" in refusal(column('"1,234"', sep=","), name="a.csv")
    assert "other columns use" in refusal("x;y\n1.234;0,5\n", decimal=".", name="a.csv")


@pytest.mark.parametrize(
    ("train", "holdout", "first", "second"),
    [
        (column(1, 2), column("?", 3), [1.0, 2.0], [NAN, 3.0]),
        (column(1, 2), column("V57", 2), ["1", "2"], ["V57", "2"]),
        (column("a", "1.0"), column("1", "b"), ["a", "1.0"], ["1.0", "b"]),
        (pd.DataFrame({"x": [1.234], "y": "a"}), column("2,5"), [1.234], [2.5]),
        (pd.DataFrame({"x": [" a", "2.5"], "y": "a"}), column("a", "2,5"), *[["a", "2.5"]] * 2),
        (pd.DataFrame({"x": ["12"], "y": "a"}), column(12), ["12"], ["12"]),
        (pd.DataFrame({"x": [True], "y": "a"}), column("FALSE"), [True], [False]),
        ({"s": [["x", "y"], [7, "a"]]}, column("007", "010"), ["007"], ["007", "010"]),
    ],
)
def test_tables_are_typed_together(read, train, holdout, first, second):
    frames = read(train, holdout)
    check(frames[0], first)
    check(frames[1], second)


def test_an_empty_column_takes_the_type_of_the_other_table(read):
    train, holdout = read(column("a"), column(""))
    assert holdout["x"].dtype == train["x"].dtype
    assert holdout["x"].isna().all()


def test_number_form(read, refusal):
    forms = {"x": ColumnSpec(kind="number")}
    assert "the model needs one" in refusal(column("V57", "V58"), forms=forms)
    check(read(column("007", "?"), forms=forms), [7, NAN])
    check(read(column("True", "False"), forms=forms), [1, 0])
    check(read(pd.DataFrame({"x": ["1.5", None]}), forms=forms), [1.5, NAN])


@pytest.mark.parametrize(
    ("known", "cells", "values", "dtype"),
    [
        (("1.0", "007"), ["1.0", "007", "8", "1"], ["1.0", "007", "8", "1.0"], None),
        (("250.1", "250.10"), ["250.10", "250.1"], ["250.10", "250.1"], None),
        ((np.int64(3), np.int64(4)), ["3", "4.0", "9"], [3, 4, 9], "int64"),
        ((3, 4), ["3", "?"], [3, NAN], "float64"),
        ((0.5, 1.0), ["0,5", "1"], [0.5, 1], "float64"),
        ((np.float32(0.1),), ["0.1"], [float(np.float32(0.1))], "float64"),
        ((2**53 + 1,), ["9007199254740993"], [2**53 + 1], "int64"),
        ((False, True), ["TRUE", "0"], [True, False], "bool"),
        (("False", "True"), ["TRUE", "False"], ["True", "False"], None),
        ((" Private", " ?"), ["Private", " Private", "?"], [" Private", " Private", " ?"], None),
        (("a", " a"), [" a", "a"], [" a", "a"], None),
        (("?", "None", "a"), ["?", "None", "NA", ""], ["?", "None", NAN, NAN], None),
        (("", "a"), ["", "a"], ["", "a"], None),
        (("a", None), ["", "a"], [None, "a"], "object"),
        (("a", 1), ["1", "a", "b"], [1, "a", "b"], "object"),
    ],
)
def test_category_form(read, known, cells, values, dtype):
    frame = read(column(*cells), forms=category(*known))
    check(frame, values, dtype)
    assert (frame["x"][0] is None) == (values[0] is None)


def test_stored_numbers_find_their_code(read):
    check(read(pd.DataFrame({"x": [7, 8]}), forms=category("007")), ["007", "8"])


@pytest.mark.parametrize(("known", "cell"), [((1, 2), "one"), ((True, False), "2")])
def test_a_category_of_another_kind_is_refused(refusal, known, cell):
    assert "line 3, column 'x'" in refusal(column(1, cell), forms=category(*known))


@pytest.mark.parametrize(
    ("known", "train", "holdout", "levels", "codes"),
    [
        (("z", "b", NAN), ["b"], ["a", "", "z"], ["z", "b", "a"], [2, -1, 0]),
        ((3, 1), ["1"], ["3", "", "2"], [3, 1, 2], [0, -1, 2]),
        ((True, False), ["True"], ["False", ""], [True, False], [1, -1]),
        ((), ["b"], ["c", "a"], ["a", "b", "c"], [2, 0]),
    ],
)
def test_pandas_category(read, known, train, holdout, levels, codes):
    frames = read(column(*train), column(*holdout), forms=category(*known, pandas_category=True))
    assert frames[0]["x"].dtype == frames[1]["x"].dtype
    pd.testing.assert_index_equal(frames[1]["x"].cat.categories, pd.Index(levels))
    assert frames[1]["x"].cat.codes.tolist() == codes


def test_form_of_unknown_kind(read):
    forms = {"x": ColumnSpec(known=("?", " a"))}
    check(read(column("?", "None", "a", "b"), forms=forms), ["?", NAN, " a", "b"])
    check(read(column("?", "1"), forms=forms), [NAN, 1])
