"""What a scan makes of files as they are really saved."""

import json

import openpyxl
import pandas as pd
import pyreadstat
import pytest

from leakgauge import InputError, scan

TABLE = pd.DataFrame({"age": [40, 50] * 10, "score": [n / 7 for n in range(20)]})


def scanned(source, **options):
    report = scan(source, quiet=True, **options).to_dict()
    return report, {warning["code"]: warning["message"] for warning in report["warnings"]}


def test_a_gbk_header_above_numbers(tmp_path):
    frame = pd.DataFrame({"age": [40, 50] * 2000, "精神病史": [0, 1] * 2000})
    frame.to_csv(tmp_path / "a.csv", index=False, encoding="gbk")
    report, warnings = scanned(tmp_path / "a.csv")
    assert report["findings"]["fields"]["metrics"]["red_line"]["value"] == 1
    assert report["provenance"]["data"]["encoding"] == "gb18030"
    assert "gb18030" in warnings["encoding_inferred"]
    assert "encoding_inferred" not in scanned(tmp_path / "a.csv", encoding="gbk")[1]


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_rules_out_a_pass(tmp_path, state):
    path, book = tmp_path / "a.xlsx", openpyxl.Workbook()
    for row in [list(TABLE), *TABLE.to_numpy().tolist()]:
        book.active.append(row)
    key = book.create_sheet("key")
    key.sheet_state = state
    book.save(path)
    assert scanned(path)[0]["verdict"] == "pass"

    for row in (["email"], ["ann@example.org"]):
        key.append(row)
    book.save(path)
    report, warnings = scanned(path)
    assert report["verdict"] == "inconclusive"
    assert "hidden sheets ('key')" in warnings["sheets_not_scanned"]
    assert scanned(path, sheet="Sheet")[0]["verdict"] == "pass"
    assert scanned(path, sheet="key")[0]["findings"]["fields"]["status"] == "fail"


@pytest.mark.parametrize(
    ("title", "verdict"),
    [
        ("Patient List", "pass"),
        ("Exported 2024-01-31 09:15", "pass"),
        ("Table 1: Baseline characteristics", "pass"),
        ("2024年住院患者统计表", "pass"),
        ("Questions to ann.lee@example.org", "inconclusive"),
        ("Patients with HIV", "inconclusive"),
    ],
)
def test_title_rows_are_graded_and_never_shown(tmp_path, title, verdict):
    (tmp_path / "a.csv").write_text(f"{title}\n\n{TABLE.to_csv(index=False)}", encoding="utf-8")
    report, warnings = scanned(tmp_path / "a.csv")
    assert (report["verdict"], "title_rows" in warnings) == (verdict, True)
    assert title not in json.dumps(report, ensure_ascii=False)


def test_a_variable_label_counts_as_a_name(tmp_path):
    frame, labels = TABLE.assign(v12=[0, 1] * 10), {"v12": "HIV status"}
    pyreadstat.write_sav(frame, str(tmp_path / "a.sav"), column_labels=labels)
    row = scanned(tmp_path / "a.sav")[0]["findings"]["fields"]["rows"][0]
    assert row["name"] == "v12"
    assert row["note"].startswith("red-line")
    assert row["note"].endswith("from its label")


def test_a_folder_of_parts(tmp_path):
    TABLE.to_parquet(tmp_path, partition_cols=["age"])
    assert scanned(tmp_path)[0]["findings"]["anonymity"]["metrics"]["k"]["value"] == 10


def test_spellings_of_an_id_do_not_pad_a_group(tmp_path):
    ids = ["A07", "a07", "A7", "B1", "b1", "B001"]
    frame = pd.DataFrame({"patient_id": ids, "age": 40, "visit": range(6)})
    assert "repeated_people" in scanned(frame)[1]
    report = scanned(frame, person="patient_id", k=2, write=tmp_path / "copy.csv")[0]
    assert report["findings"]["anonymity"]["metrics"]["k"]["value"] == 2
    assert pd.read_csv(tmp_path / "copy.csv")["patient_id"].nunique() == 2
    with pytest.raises(InputError, match="1 rows name no person"):
        scanned(frame.replace("B1", "Null"), person="patient_id")
