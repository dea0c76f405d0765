import csv
import json
from html.parser import HTMLParser
from pathlib import Path

import jsonschema
import pytest
from samples import audit, people

from leakgauge import InputError
from leakgauge.report.page import page as rendered
from leakgauge.report.schema import Finding, ReportData
from leakgauge.runtime.files import write_atomically

pytestmark = pytest.mark.slow

SCHEMA = Path(__file__).parents[2] / "docs" / "report.schema.json"
COLUMN = "<script>alert(1)</script>[bold red]\x1b[2J 科室"


@pytest.fixture(scope="module")
def report():
    frame = people(1200).rename(columns={"ward": COLUMN})
    frame[COLUMN] = frame[COLUMN].replace({"east": '"><img src=x onerror=alert(1)>'})
    frame.y = frame.y.replace({"ill": "=1+1", "well": "@well"})
    options = {"by": COLUMN, "include_records": True, "param": {"n_estimators": 20}}
    return audit("forest", frame, label="y", **options)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += data


def test_json_is_strict_and_follows_the_published_schema(report, tmp_path):
    report.save(tmp_path)
    saved = json.loads((tmp_path / "report.json").read_bytes(), parse_constant=pytest.fail)
    assert saved == report.to_dict()
    jsonschema.validate(saved, json.loads(SCHEMA.read_bytes()))


def test_published_schema_is_current():
    assert json.loads(SCHEMA.read_bytes()) == ReportData.model_json_schema(), "run make schema"


def test_page_is_self_contained_and_users_text_stays_text(report, tmp_path):
    page = Page(report.save(tmp_path).read_text(encoding="utf-8"))
    assert not page.tags & {"script", "img", "link"}
    assert all(value.startswith("#") for name, value in page.attributes if "href" in name)
    assert "<script>alert(1)</script>" in page.text
    order = ["Fail", "people checked", "What to do next", "Threat model", "Outsiders wrongly"]
    order += ["Attacks compared", "Risk by class", "Controls", "What was not tested", "Provenance"]
    assert [page.text.index(part) for part in order] == sorted(map(page.text.index, order))


def test_a_command_is_set_as_code_and_no_verdict_is_not_taken_for_a_pass():
    steps = ["Run `leakgauge <b>` now.", "One ` stays."]
    finding = Finding(status="measured", title="T", summary="S", metrics={}, next_steps=steps)
    html = rendered(ReportData.of("T", {"utility": finding}, warnings=[], provenance={}))
    assert "Run <code>leakgauge &lt;b&gt;</code> now." in html
    assert "One ` stays." in html
    assert "neither a pass nor a fail" in html


def test_notebook_shows_the_same_page_in_a_frame(report, tmp_path):
    frame = dict(Page(report._repr_html_()).attributes)
    assert frame["srcdoc"] == report.save(tmp_path).read_text(encoding="utf-8")


def test_terminal_shows_users_text_as_text():
    frame = people(1000).rename(columns={"age": COLUMN}).sort_values(COLUMN)
    text = str(audit("logistic", frame[:500], frame[500:], label="y"))
    assert "[bold" in text
    assert "\x1b" not in text


def test_records_are_private_and_hold_no_formula(report, tmp_path):
    report.save(tmp_path)
    with (tmp_path / "records.csv").open(encoding="utf-8", newline="") as file:
        assert {row["label"] for row in csv.DictReader(file)} == {"'=1+1", "'@well"}
    assert (tmp_path / "records.csv").stat().st_mode & 0o077 == 0


def test_a_second_report_leaves_nothing_stale(report, tmp_path):
    report.save(tmp_path)
    second = audit("logistic", people(100), label="y", out=tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["report.html", "report.json"]
    assert json.loads((tmp_path / "report.json").read_bytes()) == second.to_dict()


def test_a_users_own_records_file_is_not_overwritten(report, tmp_path):
    (tmp_path / "records.csv").write_text("mine")
    with pytest.raises(InputError, match="not from an earlier report"):
        report.save(tmp_path)
    assert (tmp_path / "records.csv").read_text() == "mine"


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(TypeError):
        write_atomically(tmp_path / "file", "not bytes")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]
