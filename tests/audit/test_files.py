"""An audit of files that two programs saved."""

import numpy as np
import pandas as pd
import pytest

from leakgauge import InputError, audit

pytestmark = pytest.mark.usefixtures("against_holdout")

OPTIONS = {"label": "y", "references": 4, "jobs": 1, "quiet": True}


def patients(seed, rows=300):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "性别": rng.choice(["男", "女"], rows),
            "zip": rng.choice(["02139", "01002", "10001"], rows),
            "day": rng.choice(["2024-01-31", "2024-02-01"], rows),
            "smoker": rng.random(rows) < 0.5,
            "bmi": rng.normal(25, 4, rows).round(1),
            "y": rng.choice(["ill", "well"], rows),
        }
    )


def test_a_holdout_that_a_spreadsheet_saved_again_is_the_same_holdout(tmp_path):
    train, clean, saved = (tmp_path / f"{name}.csv" for name in ("train", "clean", "saved"))
    patients(0).to_csv(train, index=False)
    holdout = patients(1)
    holdout.to_csv(clean, index=False)
    days = pd.to_datetime(holdout["day"]).dt.strftime("%d/%m/%Y")
    holdout = holdout.astype({"zip": int, "smoker": int}).assign(day=days)
    holdout.to_csv(saved, index=False, encoding="gbk")
    first, second = (audit("logistic", train, path, **OPTIONS).to_dict() for path in (clean, saved))
    assert first["findings"]["membership"]["metrics"] == second["findings"]["membership"]["metrics"]
    data = second["provenance"]["data"]
    assert data["holdout"]["sha256"] == first["provenance"]["data"]["holdout"]["sha256"]
    assert (data["train"]["encoding"], data["holdout"]["encoding"]) == ("utf-8", "gb18030")


@pytest.mark.parametrize("spelling", ["WELL", "well.", "ｗｅｌｌ"])
def test_a_misspelt_label_in_the_holdout_is_no_new_class(spelling):
    holdout = patients(1)
    holdout.loc[3, "y"] = spelling
    with pytest.raises(InputError, match="look like one class"):
        audit("logistic", patients(0), holdout, **OPTIONS)
