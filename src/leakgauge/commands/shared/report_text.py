"""Pieces of report text that several commands build in the same way."""

from collections.abc import Sequence

from leakgauge.errors import quote
from leakgauge.messages import Message, commas

_THREAT_HEADINGS = {
    "attacker": "report_text.threat.attacker",
    "sees": "report_text.threat.sees",
    "knows": "report_text.threat.knows",
    "wants": "report_text.threat.wants",
    "unit": "report_text.threat.unit",
    "adjacency": "report_text.threat.adjacency",
    "sampling": "report_text.threat.sampling",
    "trusted": "report_text.threat.trusted",
    "public": "report_text.threat.public",
}


def threat_model(**entries: str) -> dict[str, str]:
    """Return a finding's threat model, with each entry's heading taken from the catalogue."""
    return {Message(_THREAT_HEADINGS[name]): text for name, text in entries.items()}


def quoted_texts(texts: Sequence[str], *, most: int = 8) -> Message:
    """List titles or labels as `errors.listing` does, but so that each can still be translated."""
    shown = [_quoted(text) for text in texts[:most]]
    if len(texts) <= most:
        return commas(shown)
    return Message("list.and_more", items=shown, more=len(texts) - most)


def _quoted(text: str) -> str:
    """A text that `quote` has to shorten or escape stays in English."""
    plain = quote(text)
    forms = (
        Message("report_text.quoted.single", text=text),
        Message("report_text.quoted.double", text=text),
    )
    return next((form for form in forms if form == plain), plain)
