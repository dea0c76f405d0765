"""Several reports as the parts of one, and back."""

from collections import Counter
from collections.abc import Mapping

from pydantic import JsonValue

from leakgauge.messages import Message
from leakgauge.report.schema import Finding, FindingOrigin, ReportData, worst
from leakgauge.runtime.versions import environment


def numbered_name(name: str, nth: int) -> str:
    """`name` for the first, then `name_2` and so on."""
    return name if nth == 1 else f"{name}_{nth}"


def combine(
    title: str, sections: Mapping[str, ReportData], provenance: Mapping[str, JsonValue]
) -> ReportData:
    """Join reports under one verdict. A repeated finding is numbered, and titled with its part."""
    total = Counter(kind for part in sections.values() for kind in part.findings)
    seen, findings = Counter[str](), dict[str, Finding]()
    for name, part in sections.items():
        for kind, finding in part.findings.items():
            seen[kind] += 1
            with_part = Message("combined.title", title=finding.title, part=name)
            findings[numbered_name(kind, seen[kind])] = finding.model_copy(
                update={
                    "origin": FindingOrigin(part=name, id=kind),
                    "title": with_part if total[kind] > 1 else finding.title,
                }
            )
    own = {name: dict(part.provenance) for name, part in sections.items()}
    versions: dict[str, JsonValue] = {}
    for each in own.values():
        each.pop("date", None)
        versions |= used if isinstance(used := each.pop("versions", None), dict) else {}
    return ReportData(
        format=1,
        verdict=worst(finding.status for finding in findings.values()),
        title=title,
        findings=findings,
        warnings=list(dict.fromkeys(w for part in sections.values() for w in part.warnings)),
        provenance={
            **environment(),
            **({"versions": versions} if versions else {}),
            **provenance,
            "parts": {**own},
        },
    )


def split_parts(report: ReportData) -> dict[str, ReportData]:
    """Undo `combine`, but for the warnings. Any other report is its own single part."""
    named = report.provenance.get("parts")
    if not isinstance(named, dict):
        return {"": report}
    return {
        name: ReportData.of(
            report.title,
            {
                f.origin.id: f
                for f in report.findings.values()
                if f.origin and f.origin.part == name
            },
            provenance=provenance if isinstance(provenance, dict) else {},
        )
        for name, provenance in named.items()
    }
