import csv
import hmac
import json
import os
import re
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from leakgauge import InputError, scan
from leakgauge.anonymity import generalisation
from leakgauge.cli import app
from leakgauge.data.tables import read_table, to_frames


def cells(path, **options):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, **options))


def figures(source, name, **options):
    metrics = scan(source, quiet=True, **options).to_dict()["findings"][name]["metrics"]
    return {key: estimate["value"] for key, estimate in metrics.items()}


def patients(n=300):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "mrn": [f"{i:020}" for i in range(n)],
            "contact": [f"someone{i}@example.org" for i in range(n)],
            "hiv": rng.choice(["reactive", "clear"], n),
            "age": rng.integers(20, 60, n),
            "sex": rng.choice(["F", "M"], n),
            "dose": [f"{x:.2f}" for x in rng.normal(size=n)],
        }
    )


def stands_for(label, domain):
    """The values that a written cell could be."""
    if label == "*":
        return set(domain)
    found = set()
    for part in label.strip("{}").split(" or "):
        if span := re.fullmatch(r"\[(.+) to (.+)\]", part):
            found |= {v for v in domain if v and int(span[1]) <= int(v) <= int(span[2])}
        else:
            found.add("" if part == "missing" else part)
    return found


ROW = st.tuples(
    st.sampled_from(["", *map(str, range(-3, 9))]),
    st.sampled_from(["", *"abcdefg"]),
    st.integers(0, 40),
)


@pytest.mark.slow
@settings(max_examples=20)
@given(st.lists(ROW, min_size=8, max_size=90), st.integers(2, 8), st.booleans())
def test_the_copy_is_true_reaches_k_and_reports_its_loss(tmp_path_factory, rows, k, by_person):
    path = tmp_path_factory.mktemp("copy") / "c.csv"
    frame = pd.DataFrame(rows, columns=["a", "b", "p"]).assign(dose=np.arange(len(rows)) + 0.5)
    by_person = by_person and frame.p.nunique() >= k
    options = {"quasi": "a,b", "k": k, "person": "p" if by_person else None}
    told = figures(frame, "written", write=path, **options)
    copy = cells(path)
    assert len(copy) == told["rows"] == len(rows) - told["rows_suppressed"] >= 0.95 * len(rows)
    people = {(row["a"], row["b"], row["p" if by_person else "dose"]) for row in copy}
    smallest = min(Counter(person[:2] for person in people).values())
    assert smallest == told["k"] == figures(path, "anonymity", **options)["k"] >= k
    loss = 0
    for name in "ab":
        domain = set(frame[name])
        for row in copy:
            could = stands_for(row[name], domain)
            assert frame[name][int(float(row["dose"]))] in could
            loss += (len(could) - 1) / max(len(domain) - 1, 1)
    assert told["information_loss"] == pytest.approx(loss / 2 / len(copy))


def test_many_blocks_reach_k_and_stay_tight(monkeypatch):
    monkeypatch.setattr(generalisation, "_WORK", 1)
    rng = np.random.default_rng(0)
    points, weights = rng.random((3000, 2), np.float32), rng.integers(1, 3, 3000)
    for k in (5, 100):
        found = generalisation.k_member_clusters(points, weights, np.ones(2, np.float32), k)
        assert pd.Series(weights).groupby(found).sum().min() >= k
        sides = pd.DataFrame(points).groupby(found).agg(np.ptp).to_numpy().mean()
        assert sides < 1.5 * np.sqrt(k / weights.sum())


def test_the_command_cleans_and_the_report_shows_no_cell(tmp_path):
    frame = patients()
    pd.concat([frame, frame[:7]]).to_csv(tmp_path / "t.csv", index=False)
    copy, out = tmp_path / "c.csv", tmp_path / "out"
    flags = ["--quasi", "age", "--quasi", "sex,age", "--out", str(out)]
    first = CliRunner().invoke(app, ["scan", str(tmp_path / "t.csv"), "--write", str(copy), *flags])
    assert first.exit_code == 1
    shown = first.output + "".join(path.read_text() for path in out.iterdir())
    assert not [text for text in ("example.org", "reactive", frame.mrn[17]) if text in shown]
    written = json.loads((out / "report.json").read_text())["findings"]["written"]
    assert written["metrics"]["duplicates_removed"]["value"] == 7
    assert list(cells(copy)[0]) == ["age", "sex", "dose"]
    assert [row["dose"] for row in cells(copy)] == list(frame.dose)
    assert copy.stat().st_mode & 0o077 == 0
    assert CliRunner().invoke(app, ["scan", str(copy), *flags]).exit_code == 0
    assert len(to_frames([read_table(copy)], ["age", "sex", "dose"])[0]) == len(frame)


def test_large_groups_are_untouched_and_a_straggler_is_suppressed(tmp_path):
    frame = pd.DataFrame({"age": [30] * 20 + [31] * 20 + [99], "dose": np.arange(41) / 7})
    assert figures(frame, "written", write=tmp_path / "c.csv")["rows_suppressed"] == 1
    assert [row["age"] for row in cells(tmp_path / "c.csv")] == ["30"] * 20 + ["31"] * 20


def test_ranges_in_the_first_row_and_among_numbers_can_be_read(tmp_path):
    ages = [*range(70, 75), *np.repeat(range(20, 50), 5)]
    frame = pd.DataFrame({"age": ages, "height": ages, "t": [f"t {i}" for i in range(len(ages))]})
    scan(frame, write=tmp_path / "c.csv", quiet=True)
    ages = to_frames([read_table(tmp_path / "c.csv")], ["age"])[0].age
    assert list(ages[4:6]) == ["[70 to 74]", "20"]


def test_a_word_among_numbers_leaves_their_order(tmp_path):
    ages = [f"{age}" for age in (*range(10, 16), *range(84, 89))] + ["90+"] + ["unknown"] * 6
    frame = pd.DataFrame({"age": ages, "dose": np.arange(18) / 7})
    scan(frame, k=6, write=tmp_path / "c.csv", quiet=True)
    labels = ["[10 to 15]"] * 6 + ["[84 to 90+]"] * 6 + ["unknown"] * 6
    assert [row["age"] for row in cells(tmp_path / "c.csv")] == labels


def test_missing_values_count_the_same_after_generalising(tmp_path):
    ages = ["", "?", "NA", "-", "", *"12345"]
    frame = pd.DataFrame({"age": ages, "dose": np.arange(10) / 7})
    assert figures(frame, "anonymity")["records_below_k"] == 5
    scan(frame, write=tmp_path / "c.csv", quiet=True)
    assert [row["age"] for row in cells(tmp_path / "c.csv")] == [""] * 5 + ["[1 to 5]"] * 5
    assert figures(tmp_path / "c.csv", "anonymity")["k"] == 5


def test_people_who_look_alike_are_not_duplicates(tmp_path):
    frame = patients(6)[["mrn"]].assign(sex="F")
    told = figures(frame, "written", write=tmp_path / "c.csv")
    assert (told["rows"], told["duplicates_removed"]) == (6, 0)
    assert told["duplicates"] == figures(tmp_path / "c.csv", "anonymity")["duplicates"] == 5
    with pytest.raises(InputError, match="keep_duplicates=True"):
        scan(frame[["sex"]], write=tmp_path / "c.csv", quiet=True)
    kept = figures(frame[["sex"]], "written", write=tmp_path / "c.csv", keep_duplicates=True)
    assert kept["rows"] == 6


def test_hashes_are_keyed_and_join_only_under_a_kept_key(tmp_path):
    frame, key = patients(20), tmp_path / "key.json"
    frame.to_csv(tmp_path / "t.csv", index=False)

    def hashes(**options):
        scan(tmp_path / "t.csv", write=tmp_path / "c.csv", hash="mrn", quiet=True, **options)
        return [row["mrn"] for row in cells(tmp_path / "c.csv")]

    assert not set(hashes()) & set(hashes())
    kept = hashes(key=key)
    secret = bytes.fromhex(json.loads(key.read_text())["hmac_sha256_key"])
    expected = [
        "hmac_" + hmac.new(secret, m.encode(), "sha256").hexdigest()[:32] for m in frame.mrn
    ]
    assert kept == hashes(key=key) == expected
    assert key.stat().st_mode & 0o077 == 0
    assert scan(tmp_path / "c.csv", quiet=True).verdict == "pass"
    key.write_text("mine")
    with pytest.raises(InputError, match="not a key file"):
        hashes(key=key)
    assert key.read_text() == "mine"


def test_dates_among_the_quasi_identifiers_become_years(tmp_path):
    days = [f"{day}/03/{1980 + day % 2}" for day in range(10, 30)]
    scan(pd.DataFrame({"dob": days}), quasi="dob", write=tmp_path / "c.csv", quiet=True)
    assert [row["dob"] for row in cells(tmp_path / "c.csv")] == ["1980", "1981"] * 10
    assert figures(tmp_path / "c.csv", "fields")["identifiers"] == 0
    serials = pd.DataFrame({"dob": range(29_221, 29_241)})
    with pytest.raises(InputError, match="cannot be cut to years"):
        scan(serials, quasi="dob", write=tmp_path / "c.csv", quiet=True)


def test_no_formula_is_written_and_other_cells_are_as_they_were(tmp_path):
    same = ["-5", "-1.5e3", "007", "1.50", 'a "b", c', "two\nlines", " x ", "", "?", "-", "名"]
    risky = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1"]
    frame = pd.DataFrame({"=x": same + risky, "dose": np.arange(17) / 8})
    frame.to_csv(tmp_path / "t.csv", index=False)
    scan(tmp_path / "t.csv", write=tmp_path / "c.csv", quiet=True)
    assert [row["'=x"] for row in cells(tmp_path / "c.csv")] == same + [f"'{c}" for c in risky]


def test_european_numbers_keep_their_meaning(tmp_path):
    (tmp_path / "t.csv").write_text("a;b\n1.234;0,5\n2.500;1,25\n")
    scan(tmp_path / "t.csv", write=tmp_path / "c.csv.gz", quiet=True)
    frame = to_frames([read_table(tmp_path / "c.csv.gz")], ["a", "b"])[0]
    assert frame.to_numpy().tolist() == [[1234, 0.5], [2500, 1.25]]


def test_the_input_is_never_overwritten(tmp_path):
    table = tmp_path / "t.csv"
    patients(20).to_csv(table, index=False)
    before = table.read_bytes()
    (tmp_path / "soft.csv").symlink_to(table)
    os.link(table, tmp_path / "hard.csv")
    for name in ("t.csv", "soft.csv", "hard.csv", f"../{tmp_path.name}/t.csv", "new/../t.csv"):
        with pytest.raises(InputError, match="not overwritten"):
            scan(table, write=tmp_path / name, quiet=True)
    with pytest.raises(InputError, match="not overwritten"):
        scan(tmp_path / "soft.csv", write=table, quiet=True)
    assert table.read_bytes() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quasi": "agee"}, "Did you mean 'age'"),
        ({"quasi": ""}, "no column ''"),
        ({"k": 0}, "k= must be"),
        ({"k": 21}, "only 20 rows"),
        ({"quasi": "age", "sensitive": "age"}, "both quasi= and sensitive="),
        ({"hash": "hiv"}, "cannot hide"),
        ({"hash": "mrn", "write": None}, "write="),
        ({"write": "c.xlsx"}, "must end in"),
        ({"drop": "age,sex,dose"}, "Every column"),
    ],
)
def test_bad_settings_write_nothing(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        scan(patients(20), quiet=True, **{"write": tmp_path / "c.csv", **options})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "text",
    [
        "Secret,31,7\nb,32,9\nc,30,8\n",
        "secret@example.org,x\nb@example.org,y\n",
        "who,age,n\nsecret,years,kg\na,1,2\nb,3,4\nc,5,6\n",
        "who,age,n\na,1,2\nb,3,4\nc,5,6\nsecret,,\n",
        "age;x\n7.777;a\n1.234;b\n",
    ],
)
def test_errors_show_no_cell(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError) as error:
        scan(tmp_path / "t.csv", quiet=True)
    assert not re.search("(?i)secret|777|234", str(error.value))
