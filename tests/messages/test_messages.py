import copy
import json
import pickle
import subprocess
import sys
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from manual.keys import texts_without_key

from leakgauge.errors import InputError, listing
from leakgauge.messages import (
    ENGLISH,
    Catalogue,
    Message,
    all_of,
    any_of,
    commas,
    semicolons,
    sentences,
    translate,
)
from leakgauge.report.combining import combine
from leakgauge.report.formatting import described
from leakgauge.report.reading import read_report
from leakgauge.report.schema import Control, Finding, ReportData, Row
from leakgauge.report.translation import translate_report
from leakgauge.stats.estimate import Estimate

TOY = {
    "toy.title": "Leak",
    "toy.sees": "sees/knows",
    "toy.summary": "It finds {rate} of {n:,} in {name}.",
    "toy.rounded": "{share:.1%}, {size:.2g}, {mean:,.0f} or {mean:.2f}",
    "toy.rows": {"one": "One row.", "other": "{count:,} rows."},
    "toy.them": {"one": "Drop it.", "other": "Drop them."},
}
GERMAN = """
title = "Leck"
sees = "sieht"
summary = "In {name} findet er von {n} {rate}."
them = "Ohne {unknown}."
rows = {one = "Eine Zeile.", other = "{count} Zeilen."}
"""
RATE = Estimate(value=0.30123, low=0.27234, high=0.32945, n=1200)


@pytest.fixture(autouse=True)
def toy(monkeypatch):
    monkeypatch.setitem(ENGLISH._files, "toy", dict(TOY))


@pytest.fixture
def german(tmp_path):
    (tmp_path / "toy.toml").write_text(GERMAN)
    (tmp_path / "figure.toml").write_text('estimate = "{value} ({low} bis {high})"')
    (tmp_path / "list.toml").write_text('sentences = "{items: }"')
    return Catalogue(tmp_path)


def summary(name="ward"):
    return Message("toy.summary", rate=described(RATE), n=np.int64(1200), name=name)


def report():
    title, rows = Message("toy.title"), Message("toy.rows", count=3)
    advice = Message("toy.them", count=3)
    finding = Finding(
        status="fail",
        title=title,
        summary=summary(),
        threat_model={Message("toy.sees"): rows},
        metrics={"auc": Estimate.missing(rows)},
        rows=[Row(name="ward", metrics={})],
        controls=[Control(code="few", title=title, outcome="noted", message=rows, remedy=advice)],
    )
    return ReportData.of(title, {"membership": finding}, provenance={})


def reopened(dumped, folder):
    (folder / "report.json").write_text(json.dumps(dumped))
    return read_report(folder / "report.json")


def test_a_message_is_its_english_and_users_text_is_no_template():
    message = summary("{n} {0.__class__}")
    assert message == "It finds 30.1% (27.2% to 32.9%) of 1,200 in {n} {0.__class__}."
    assert (message.key, type(message.values["n"])) == ("toy.summary", int)
    assert summary(Path("a.csv")).values["name"] == "a.csv"


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_it_survives_copying(clone):
    message = clone(summary())
    assert (message, message.key, message.values) == (summary(), "toy.summary", summary().values)
    assert message.values["rate"].key == "figure.estimate"


def test_values_hold_no_more_than_the_text_shows():
    message = Message("toy.rounded", share=0.123456, size=12345, mean=np.float32(7.126), extra="x")
    assert message == "12.3%, 1.2e+04, 7 or 7.13"
    assert message.values == {"share": 0.123, "size": 12000, "mean": 7.13}
    assert translate(message, ENGLISH) == message
    assert Message("toy.them", count=17).values == {"count": 2}
    names = listing(["a" * 70 + "secret", "b", "secret"], most=2)
    assert names.endswith("…', 'b' and 1 more")
    assert "secret" not in repr(names.values)


def test_values_are_strict_json():
    message = Message("toy.rounded", share=np.nan, size=np.inf, mean=1.0)
    json.dumps(dict(message.values), allow_nan=False)
    assert translate(message, ENGLISH) == message == "nan%, inf, 1 or 1.00"


def test_plurals_and_lists():
    rows = [Message("toy.rows", count=count) for count in (0, 1, 1000)]
    assert sentences(rows[0], "", None, *rows[1:]) == "0 rows. One row. 1,000 rows."
    assert sentences(None, rows[1]) is rows[1]
    assert sentences() == all_of([]) == ""
    assert [all_of("abc"[:n]) for n in (1, 2, 3)] == ["a", "a and b", "a, b and c"]
    assert (any_of("abc"), commas([1, 2]), semicolons("ab")) == ("a, b or c", "1, 2", "a; b")


def test_a_report_gives_each_texts_key_and_values_by_pointer():
    dumped = report().model_dump(mode="json")
    jsonschema.validate(dumped, ReportData.model_json_schema())
    assert json.loads(report().model_dump_json()) == dumped
    finding, messages = dumped["findings"]["membership"], dumped["messages"]
    assert {
        type(dumped["title"]),
        type(finding["summary"]),
        *map(type, finding["threat_model"]),
    } == {str}
    rows = {"key": "toy.rows", "values": {"count": 3}}
    assert messages["/findings/membership/metrics/auc/note"] == rows
    assert messages["/findings/membership/threat_model/sees~1knows"] == rows
    assert messages["key:/findings/membership/threat_model/sees~1knows"]["key"] == "toy.sees"
    assert messages["/warnings/0/message"]["values"]["items"][0] == rows | {"text": "3 rows."}
    assert "/findings/membership/rows/0/name" not in messages


def test_the_check_on_the_manuals_reports_finds_text_without_a_key():
    assert texts_without_key(report().model_dump(mode="json")) == []
    literals = {"title": "Leak", "summary": summary("a small ward"), "threat_model": {"sees": ""}}
    finding = report().findings["membership"].model_copy(update=literals)
    dumped = ReportData.of("It leaks.", {"f": finding}, provenance={}).model_dump(mode="json")
    assert dict(texts_without_key(dumped)) == {
        "/title": "It leaks.",
        "/findings/f/title": "Leak",
        "key:/findings/f/threat_model/sees": "Sees",
        "toy.summary": "a small ward",
    }


def test_a_text_that_is_dropped_leaves_no_values_behind(tmp_path):
    stored = reopened(report().model_dump(mode="json"), tmp_path)
    assert "ward" not in stored.model_copy(update={"findings": {}}).model_dump_json()


def test_a_stored_report_keeps_its_english_and_its_messages(tmp_path):
    dumped = report().model_dump(mode="json")
    ENGLISH._files["toy"] = {"toy.title": "Another wording"}
    stored = reopened(dumped, tmp_path)
    assert stored.model_dump(mode="json") == dumped
    joined = combine("Both", {"a": stored, "b": stored}, {}).model_dump(mode="json")
    assert joined["findings"]["membership_2"]["title"] == "Leak (b)"
    assert joined["messages"]["/findings/membership_2/summary"]["key"] == "toy.summary"


def test_a_report_without_messages_opens_unchanged(tmp_path, german):
    dumped = report().model_dump(mode="json")
    del dumped["messages"]
    assert translate_report(reopened(dumped, tmp_path), german).model_dump(mode="json") == dumped


def test_a_stored_report_is_shown_in_another_language(tmp_path, german):
    shown = translate_report(reopened(report().model_dump(mode="json"), tmp_path), german)
    finding = shown.findings["membership"]
    assert finding.summary == "In ward findet er von 1200 30.1% (27.2% bis 32.9%)."
    assert finding.threat_model == {"sieht": "3 Zeilen."}
    assert (shown.title, finding.metrics["auc"].note) == ("Leck", "3 Zeilen.")
    assert shown.warnings[0].message == "3 Zeilen. Drop them."


def test_stored_messages_change_no_status_and_name_no_other_file(tmp_path, german):
    dumped, title = report().model_dump(mode="json"), {"key": "toy.title", "values": {}}
    dumped["messages"] = {
        **dict.fromkeys(("/verdict", "/findings/membership/status", "/nowhere"), title),
        "/title": {"key": f"{tmp_path}/toy.title", "values": {}},
    }
    shown = translate_report(reopened(dumped, tmp_path), german)
    assert (shown.verdict, shown.findings["membership"].status) == ("fail", "fail")
    assert shown.title == "Leak"
    dumped["messages"] = {"/title": {"key": "toy.title", "values": {"n": None}}}
    with pytest.raises(InputError, match="not a leakgauge report"):
        reopened(dumped, tmp_path)


def test_messages_import_nothing_heavy():
    code = (
        "import sys, leakgauge.messages; sys.exit(bool({'numpy', 'pydantic'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
