import pandas as pd
import pytest

from leakgauge.data.features import ColumnRoles
from leakgauge.data.input_spec import InputSpec
from leakgauge.data.sources import load_dataset
from leakgauge.data.tables import ReadOptions
from leakgauge.errors import InputError


@pytest.fixture(params=["csv", "parquet", "frame"])
def people(request, tmp_path):
    def people(*ids):
        sources = {}
        for name, pid in zip(("train", "holdout"), ids, strict=True):
            frame = pd.DataFrame({"a": [0.5, 1.5], "y": [0, 1], "pid": pid})
            path = tmp_path / f"{name}.{request.param}"
            if request.param != "frame":
                getattr(frame, f"to_{request.param}")(path, index=False)
            sources[name] = frame if request.param == "frame" else path
        roles = ColumnRoles(label="y", person="pid")
        data = load_dataset(sources, roles=roles, expected=InputSpec(), options=ReadOptions())
        return data.records.person.tolist()

    return people


@pytest.mark.parametrize(
    ("train", "holdout"),
    [
        (["000007", "000120"], [7, 120]),
        (["0007", "0120"], [7.0, 120.0]),
        (["AB-x1", "Cd-2"], ["ab-X1", "CD-2 "]),
        (["P007", "P010"], ["p7", "p10"]),
        (["13800000000", "1234"], [13800000000.0, 1234.0]),
        (["１２", "1,234"], [12, 1234]),
    ],
)
def test_spellings_of_one_id_are_one_person(people, train, holdout):
    assert people(train, holdout) == [0, 1, 0, 1]


def test_other_ids_stay_apart(people):
    assert people(["1.1", "10"], ["1.10", "100"]) == [0, 1, 2, 3]
    assert people([2**53, 2**53 + 1], ["0", "a0"]) == [0, 1, 2, 3]


@pytest.mark.parametrize("nobody", ["NULL", "null", "None", "n/a", "-", "\\N", "unknown", None])
def test_a_placeholder_is_no_person(people, nobody):
    with pytest.raises(InputError, match="'pid': 2 rows name no person"):
        people(["a1", nobody], ["a2", nobody])


def test_ids_that_a_spreadsheet_rounded(people):
    with pytest.raises(InputError, match="rounded"):
        people(["110101199001011234", "7"], ["1.10101E+17", "8"])
