"""Under ε, no row changes how another file is read."""

import numpy as np
import pandas as pd
import pytest

import leakgauge
from leakgauge import InputError
from leakgauge.data.input_spec import ColumnSpec
from leakgauge.data.tables import ReadOptions, read_table, to_frames


@pytest.fixture
def files(tmp_path):
    def written(*columns):
        paths = [tmp_path / f"{name}.csv" for name, _ in zip("ab", columns, strict=False)]
        for path, values in zip(paths, columns, strict=True):
            pd.DataFrame({"v": values, "y": np.arange(len(values)) % 2}).to_csv(path, index=False)
        return paths

    return written


def read(paths, form=None, private=True):
    forms, options = form and {"v": form}, ReadOptions(private=private)
    frames = to_frames([*map(read_table, paths)], ["v"], forms=forms, options=options)
    return frames[-1].v.tolist()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["no", "yes"], ["N", "Y"]),
        (["Male", "Female"], ["MALE", "FEMALE"]),
        (["2024-01-31", "2024-02-28"], ["31/01/2024", "28/02/2024"]),
        (["1.0", "V57"], ["1", "V57"]),
        (["7", "V57"], ["7", "8"]),
    ],
)
def test_what_the_first_file_would_change_in_the_second_is_refused(first, second, files):
    assert read(files(first, second), private=False) != read(files(second))
    with pytest.raises(InputError, match=r"b.csv, line 2, column .v.: .* nothing is respelled"):
        read(files(first, second))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["no", "yes", "former"], ["N", "Y"]),
        (["1.5", ""], ["1", "2"]),
        (["True", "False", ""], ["True", "False"]),
    ],
)
def test_otherwise_a_file_is_read_as_it_is_alone(first, second, files):
    assert read(files(first, second)) == read(files(second))


def test_an_empty_column_fits_any_other(files):
    assert pd.isna(read(files(["a", "b"], ["", ""]))).all()
    assert read(files(["", ""], ["a", "b"])) == ["a", "b"]


def test_one_row_does_not_decide_whether_a_file_gets_a_models_spelling(files):
    form = ColumnSpec(kind="category", known=("no", "yes"))
    assert read(files(["N", "Y", "former"]), form) == ["N", "Y", "former"]
    with pytest.raises(InputError, match="nothing is respelled"):
        read(files(["N", "Y"]), form)


def test_private_commands_read_in_this_way(files):
    a, b = files(["no", "yes"] * 100, ["N", "Y"] * 100)
    options = {"label": "y", "epsilon": 1, "quiet": True}
    with pytest.raises(InputError, match="nothing is respelled"):
        leakgauge.train("logistic", a, b, **options)
    with pytest.raises(InputError, match="nothing is respelled"):
        leakgauge.federate("logistic", [a, b], **options)
    with pytest.raises(InputError, match="nothing is respelled"):
        leakgauge.tradeoff("logistic", a, b, label="y", sweep={"epsilon": [1]}, quiet=True)
