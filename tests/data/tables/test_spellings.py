"""One value that two sources spell in two ways."""

import pandas as pd
import pytest

from leakgauge.data.features import ColumnRoles, align_features
from leakgauge.data.input_spec import ColumnSpec, InputSpec
from leakgauge.errors import InputError


def column(cells):
    return "x;y\n" + "".join(f"{cell};a\n" for cell in cells)


ALIKE = [
    (["02139", "10001"], ["2139", "10001"]),
    (["V57", "038", "250.10"], ["V57", "38", "250.1"]),
    (["True", "False"], ["1", "0"]),
    (["yes", "no"], ["TRUE", "FALSE"]),
    (["Y", "N"], ["1.0", "0.0"]),
    (["是", "否"], ["1", "0"]),
    (["Male", "Female"], ["MALE", "FEMALE"]),
    (["Never married", "Not known"], ["Never Married", "Not Known"]),
    (["2024-01-31", "2024-02-01"], ["31/01/2024", "01/02/2024"]),
    (["2024-01-31", "2024-02-01"], ["1/31/2024", "2/1/2024"]),
    (["2024-01-31", "2024-02-01"], ["2024/1/31", "2024/2/1"]),
    (["2024-01-31", "2024-02-01"], ["2024-01-31 00:00:00", "2024-02-01 00:00:00"]),
    (["2024-01-31", "2024-02-01"], ["31JAN2024", "01FEB2024"]),
    (["2024-01-31", "2024-02-01"], ["20240131", "20240201"]),
    (["01/02/2024", "03/04/2024"], ["1/2/2024", "3/4/2024"]),
]


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize("pair", ALIKE, ids=str)
def test_two_files_give_one_value(read, pair, swapped):
    train, holdout = read(*map(column, pair[::-1] if swapped else pair))
    assert train["x"].tolist() == holdout["x"].tolist()
    assert train["x"].nunique() == len(pair[0])


@pytest.mark.parametrize(("known", "cells"), ALIKE[:12], ids=str)
def test_a_file_gets_the_spelling_that_the_model_knows(read, known, cells):
    forms = {"x": ColumnSpec(kind="category", known=tuple(known))}
    assert read(column(cells), forms=forms)["x"].tolist() == known


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["038", "V57"], ["38", "042"]),
        (["38", "V57"], ["38", "038"]),
        (["a", "b"], ["a", "A"]),
        (["F", "M"], ["F", "F"]),
        (["Thanks", "Too slow", "Fine"], ["thanks", "Very good", "Never again"]),
    ],
)
def test_values_that_only_look_alike_stay_apart(read, first, second):
    assert read(column(first), column(second))[1]["x"].tolist() == second
    frames = [pd.DataFrame({"x": cells}) for cells in (first, second)]
    assert (
        align_features(frames, ["train", "holdout"], ColumnRoles(), InputSpec())[1]["x"].tolist()
        == second
    )


@pytest.mark.parametrize("dates", [["01/02/2024", "03/04/2024"], ["31/01/24", "03/04/24"]])
def test_dates_with_two_readings_are_refused(refusal, dates):
    assert "is not certain" in refusal(column(["2024-01-02", "2024-03-04"]), column(dates))


def test_codes_in_one_file_and_words_in_the_other(refusal):
    assert "holds numbers" in refusal(column([1, 2] * 10), column(["male", "female"] * 10))


def test_one_file_whose_encoding_was_misjudged(refusal):
    cities = column(["Málaga", "Cádiz", "A Coruña"])
    assert "misjudged" in refusal(cities, cities.encode("cp1252"))


@pytest.mark.parametrize(
    ("first", "second"),
    [(["02139", "10001"], [2139, 10001]), ([True, False], ["1", "0"]), *ALIKE[6:9]],
)
def test_data_frames_are_not_changed_but_refused(first, second):
    frames = [pd.DataFrame({"x": cells}) for cells in (first, second)]
    with pytest.raises(InputError, match=r"holdout, column 'x' has .* where train has"):
        align_features(frames, ["train", "holdout"], ColumnRoles(), InputSpec())
