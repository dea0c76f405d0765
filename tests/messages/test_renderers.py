"""A second folder of TOML files is all that the page, its plots and the summary need.

The second language here is the English with every letter replaced by a Cyrillic one, so a Latin
letter on the page is a word that did not come from the catalogue.
"""

import io
import json
import re
from collections import defaultdict
from html.parser import HTMLParser
from string import ascii_lowercase

import pytest
from rich.console import Console

from leakgauge.messages import ENGLISH, Catalogue, Message
from leakgauge.report import page, terminal
from leakgauge.report.schema import (
    Axis,
    Control,
    Curve,
    Finding,
    Legend,
    Plot,
    ReportData,
    Row,
    StatementSection,
)
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.limits import Limit

CYRILLIC = {letter: chr(0x430 + at) for at, letter in enumerate(ascii_lowercase)}
TEXT = Message("stats.missing.members")


def respelt(template):
    return re.sub(r"\{.*?\}|[A-Za-z]", lambda m: CYRILLIC.get(m[0].lower(), m[0]), template)


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    folder, files = tmp_path_factory.mktemp("language"), defaultdict(list)
    for key in ENGLISH:
        (name, _, inner), entry = key.partition("."), ENGLISH.entry(key)
        forms = {"": entry} if isinstance(entry, str) else {f".{k}": v for k, v in entry.items()}
        for form, template in forms.items():
            files[name].append(f"{inner}{form} = {json.dumps(respelt(template))}")
    for name, lines in files.items():
        (folder / f"{name}.toml").write_text("\n".join(lines))
    return Catalogue(folder)


def finding(status):
    metrics = {
        "a": Estimate(value=0.3, low=0.2, high=0.4, n=1200),
        "b": Estimate.missing(TEXT, needed=3688),
    }
    curves = [Curve(name=TEXT, role="headline", x=[0.01, 1], y=[0.1, 1])]
    plot = {"title": TEXT, "x_label": TEXT, "y_label": TEXT, "curves": curves}
    return Finding(
        status=status,
        title=TEXT,
        summary=TEXT,
        next_steps=[TEXT],
        threat_model={Message("report_text.threat.sees"): TEXT},
        metrics=metrics,
        rows=[Row(name=TEXT, metrics=metrics, headline=True, outcome="unclear")],
        plots=[
            Plot(kind="roc", limit=(0.01, 0.05), **plot),
            Plot(kind="line", y=Axis(limit=1), **plot),
        ]
        if status == "fail"
        else [],
        limits=[
            Limit(metric="a", min=None, max=0.05, source="default", status="fail"),
            Limit(metric="b", min=0.5, max=None, source="policy", status="inconclusive"),
        ],
        controls=[
            Control(code="1", title=TEXT, outcome=outcome, message=TEXT)
            for outcome in ("holds", "noted", "raised", "not_tested")
        ],
        not_tested=[TEXT],
        legend=dict.fromkeys(metrics, Legend(label=TEXT, unit="rate")),
    )


@pytest.fixture(
    scope="module", params=[("fail", "pass", "inconclusive"), ("measured", "skipped")], ids="-".join
)
def stored(request):
    """A report as it is read from a file, with no Latin letter that is not the catalogue's."""
    findings = {status: finding(status) for status in request.param}
    report = ReportData.of(TEXT, findings, provenance={"1": True, "2": False}, attachments=["3"])
    if report.verdict:
        statement = {"data": StatementSection(title=TEXT, lines=[TEXT])}
        report = report.model_copy(update={"statement": statement})
    return ReportData.model_validate_json(report.model_dump_json())


class ReadersText(HTMLParser):
    """What a reader sees of a page, or hears from a screen reader."""

    def __init__(self, html):
        super().__init__()
        self.text = ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        spoken = ("aria-label", "data-label", "alt", "title", "lang")
        self.text += " ".join(value for name, value in attrs if name in spoken) + " "

    def handle_data(self, data):
        self.text += "" if self.lasttag == "style" else data


def test_every_word_of_the_page_and_its_plots_is_translated(stored, other):
    text = ReadersText(page.page(stored, other)).text
    assert re.findall("[A-Za-z]+", text) == []
    assert respelt(TEXT) in text
    assert respelt("needs 3,688") in text
    assert (respelt("guessing") in text) == (stored.verdict == "fail")


def test_every_word_of_the_summary_is_translated(stored, other):
    text = io.StringIO()
    Console(file=text, width=200, color_system=None).print(terminal.summary(stored, other))
    assert re.findall("[A-Za-z]+", text.getvalue()) == []
    assert respelt("needs a sample of 3,688") in text.getvalue()


def test_in_english_a_stored_report_keeps_its_wording():
    title = Message.restore("An older wording.", TEXT.key, {})
    html = page.page(ReportData.of(title, {}, provenance={}))
    assert "<h1>An older wording.</h1>" in html


def test_a_catalogue_that_lacks_a_key_falls_back_to_english(tmp_path):
    report = ReportData.of(TEXT, {"f": finding("pass")}, provenance={})
    assert page.page(report, Catalogue(tmp_path)) == page.page(report)
