import json
import runpy
from pathlib import Path

import pandas as pd
import pytest

FOLDER = Path(__file__).parents[2] / "examples" / "travel"


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return runpy.run_path(str(FOLDER / "run.py"))


@pytest.mark.slow
def test_one_command_reports_every_stage(example, tmp_path, capsys):
    example["main"](["--travellers", "800", "--out", str(tmp_path)])
    assert "travellers are generated data" in capsys.readouterr().err
    stages = pd.read_csv(tmp_path / "gains.csv", index_col="stage")
    assert {name.split()[0] for name in stages.index} == {"horizontal", "vertical", "transfer"}
    assert stages.eval("travellers == 200 and auc > 0.6 and gain_low <= gain <= gain_high").all()
    assert stages.auc_before["vertical"] == stages.auc["horizontal at the large airline"]
    airlines, joined = (
        json.loads((tmp_path / name / "report.json").read_bytes())["findings"]
        for name in ("airlines", "airline-and-railway")
    )
    assert joined["label_leakage"]["metrics"]["accuracy"]["high"] < 0.95
    assert "only ciphertext" in airlines["aggregation"]["summary"]


def test_long_and_wide_files_give_the_same_travellers(example, tmp_path):
    travellers = example["travellers"]
    offers = {"air": (150, 50, 90, 9), "train": (60, 200, 70, 4), "car": (70, 220, 0, 0)}
    long, wide = [], []
    for case in range(1000):
        modes = list(offers)[case % 10 == 0 :]
        person = {"case": case, "dist": 100 + case, "income": 45, "urban": case % 3}
        chosen = modes[case % len(modes)]
        wide.append(person | {"choice": chosen})
        for mode in modes:
            offer = dict(zip(("cost", "ivt", "ovt", "freq"), offers[mode], strict=True))
            long.append(person | offer | {"alt": mode, "choice": int(mode == chosen)})
            wide[-1] |= {f"{mode}_{name}": value for name, value in offer.items()}
    tables = []
    for rows in (long, wide):
        pd.DataFrame(rows).to_csv(tmp_path / "m.csv", index=False)
        tables.append(travellers.modecanada(tmp_path / "m.csv"))
    pd.testing.assert_frame_equal(*tables, check_dtype=False)
    assert (len(tables[0]), tables[0].flew.sum()) == (900, 300)
    assert (tables[0].flew == (tables[0].paid == 150)).all()

    (tmp_path / "m.csv").write_text("a,b\n1,2\n")
    with pytest.raises(SystemExit, match="2"):
        example["main"]([str(tmp_path / "m.csv")])
